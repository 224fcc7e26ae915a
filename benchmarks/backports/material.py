"""A base with the older wheel, and a recipe for each file that the newer one changes."""

import hashlib
import zipfile
from functools import cache
from pathlib import Path

from tests.support.images import SITE, TestLayout, distribution
from tests.support.project import Project
from tests.support.python_images import debian_python, venv
from tests.support.tools import cached, wheel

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


def base() -> Path:
    def make(path: Path) -> None:
        python = debian_python(SITE.split("/python")[1].split("/")[0]) | venv("/opt/venv")
        TestLayout(path).image([python, distribution("vllm", files_of(OLD), OLD)])

    return Path(cached(f"backports-base-{OLD}", make))


def backport(folder: Path, path: str) -> Path:
    """The recipe that replaces one file."""
    project, digest = Project(folder), hashlib.sha256(files_of(OLD)[path]).hexdigest()
    project.write("patches/backport/new.py", files_of(NEW)[path])
    patch = project.patch("backport", {"file": path, "add": "new.py", "replaces_sha256": digest})
    return Path(project.recipe(patch, base=f"oci:{base()}:1.0"))
