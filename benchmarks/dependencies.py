"""A layer with the Python of installed packages, which is all that findings read of them."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from tests.support.images import SITE, StoredLayer, layer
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


def _files(top: Path) -> Iterator[tuple[str, bytes]]:
    """A compiled module is left empty: its name is enough."""
    below = (Path(folder, name) for folder, _, names in os.walk(top) for name in names)
    for path in [top] if top.is_file() else sorted(below):
        if str(path).endswith((*_KEPT, ".so")) and path.is_file():
            content = b"" if path.suffix == ".so" else path.read_bytes()
            yield f"{SITE}/{path.relative_to(top.parent)}", content
