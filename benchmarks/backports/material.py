"""The files of vLLM's wheels, and those that the newer of two releases changes."""

import zipfile
from functools import cache

from tests.support.tools import wheel

OLD, NEW = "0.25.1", "0.26.0"


@cache
def files_of(version: str) -> dict[str, bytes]:
    """The wheel's package. Nothing reads a compiled file, so those are left empty."""
    with zipfile.ZipFile(wheel(f"vllm=={version}")) as archive:
        return {
            item.filename: archive.read(item) if item.file_size < 4 << 20 else b""
            for item in archive.infolist()
            if item.filename.startswith("vllm/") and not item.is_dir()
        }


def changed_files() -> list[str]:
    old, new = files_of(OLD), files_of(NEW)
    return sorted(p for p in old.keys() & new.keys() if p.endswith(".py") and old[p] != new[p])
