"""Layers with the Python of packages, which is all that findings read of them."""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from tests.support.images import SITE, StoredLayer, distribution, layer
from tests.support.python_images import debian_python, venv
from tests.support.tools import cached

_KEPT = (".py", "/METADATA", "/RECORD")


def python() -> dict:
    return debian_python(SITE.split("/python")[1].split("/")[0]) | venv("/opt/venv")


def dependency_layer(sites: Sequence[Path]) -> StoredLayer:
    """From site folders, without vLLM. A later folder's package replaces an earlier one's."""
    entries = {
        path.name.partition("-")[0] + path.suffix: path for it in sites for path in it.iterdir()
    }
    chosen = sorted(
        path for name, path in entries.items() if name not in ("vllm", "vllm.dist-info")
    )

    def make(file: Path) -> None:
        stored = layer(dict(each for path in chosen for each in _files(path)), "zstd")
        file.write_bytes(stored.diff_id.encode() + stored.blob)

    name = hashlib.sha256(repr(chosen).encode()).hexdigest()[:16]
    saved = cached(f"dependencies-{name}.layer", make).read_bytes()
    return StoredLayer(saved[71:], saved[:71].decode(), "zstd")


@cache
def vllm_layer(version: str, folder: Path) -> StoredLayer | None:
    """From a release's wheel. None if it has none.

    Only the layer is kept, in `folder`: the wheels of all releases take ten gigabytes.
    """
    if not (file := folder / f"vllm-{version}.layer").exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as wheels:
            options = ["--quiet", "--no-deps", "--no-cache-dir", "--only-binary=:all:"]
            pip = [sys.executable, "-m", "pip", "download", *options, "-d", wheels]
            if subprocess.call([*pip, f"vllm=={version}"]):
                print(f"vLLM {version} has no wheel")
                return None
            with zipfile.ZipFile(next(Path(wheels).iterdir())) as wheel:
                names = [it for it in wheel.namelist() if re.match(r"vllm/.*\.(py|so)$", it)]
                files = {it: wheel.read(it) if it.endswith(".py") else b"" for it in names}
        stored = layer(distribution("vllm", files, version), "zstd")
        file.write_bytes(stored.diff_id.encode() + b"\n" + stored.blob)
    diff_id, _, blob = file.read_bytes().partition(b"\n")
    return StoredLayer(blob, diff_id.decode(), "zstd")


def _files(top: Path) -> Iterator[tuple[str, bytes]]:
    """A compiled module is left empty: its name is enough."""
    below = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
    for path in [top] if top.is_file() else sorted(below):
        if str(path).endswith((*_KEPT, ".so")) and path.is_file():
            content = b"" if path.suffix == ".so" else path.read_bytes()
            yield f"{SITE}/{path.relative_to(top.parent)}", content
