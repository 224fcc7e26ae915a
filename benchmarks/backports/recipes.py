"""A base with the older release above its dependencies, and a recipe for each backport."""

import hashlib
import subprocess
import sys
from pathlib import Path

from benchmarks.backports import importing
from benchmarks.backports.material import NEW, OLD, files_of
from benchmarks.dependencies import dependency_layer, python
from tests.support.images import TestLayout, distribution
from tests.support.project import Project
from tests.support.tools import cached

# Those that the older release requires.
_FOR_GPUS = ("torch==2.11.0", "triton==3.6.0")


def base() -> Path:
    def install(site: Path) -> None:
        uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--no-deps"]
        subprocess.run([*uv, f"--target={site}", *_FOR_GPUS], check=True)

    def make(path: Path) -> None:
        sites = [importing.environment()[1], cached(f"backports-gpu-site-{OLD}", install)]
        vllm = distribution("vllm", files_of(OLD), OLD)
        TestLayout(path).image([python(), dependency_layer(sites), vllm])

    return Path(cached(f"backports-whole-base-{OLD}", make))


def backport(folder: Path, path: str) -> Path:
    """The recipe that replaces one file."""
    project, digest = Project(folder), hashlib.sha256(files_of(OLD)[path]).hexdigest()
    project.write("patches/backport/new.py", files_of(NEW)[path])
    patch = project.patch("backport", {"file": path, "add": "new.py", "replaces_sha256": digest})
    return Path(project.recipe(patch, base=f"oci:{base()}:1.0"))
