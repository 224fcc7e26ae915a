"""A real upgrade, judged by uv doing the same on disk."""

import hashlib
import subprocess
import sys

import pytest

from tests.support.images import SITE
from tests.support.python_images import debian_python, venv
from tests.support.tools import wheel
from topstitch.bases.reader import BaseReader
from topstitch.files.view import Kind, walk
from topstitch.plan.plan import make_plan
from topstitch.progress import SILENT
from topstitch.recipe.recipe import load_recipe
from topstitch.store.cache import Cache

VERSION = SITE.split("/python")[1].split("/")[0]


def uv_install(requirement, target):
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--offline", "--no-cache"]
    subprocess.run([*uv, "--no-deps", f"--target={target}", wheel(requirement)], check=True)
    files = (file for file in (target / "vllm").rglob("*") if file.is_file())
    return {f"{SITE}/{file.relative_to(target)}": file for file in files}


@pytest.mark.slow
def test_upgrading_vllm_gives_the_files_that_uv_gives(project, tmp_path, no_docker):
    # The old version's content does not matter, only its names and its RECORD.
    old = dict.fromkeys(uv_install("vllm==0.25.1", tmp_path / "site"), "")
    for file in (tmp_path / "site/vllm-0.25.1.dist-info").glob("[MR]*"):
        old[f"{SITE}/{file.parent.name}/{file.name}"] = file.read_bytes()
    project.base.image([debian_python(VERSION) | venv("/opt/venv"), old])
    expected = uv_install("vllm==0.26.0", tmp_path / "site")
    recipe = load_recipe(project.recipe(install=str(wheel("vllm==0.26.0"))))

    (patched,) = make_plan(
        recipe, recipe.bases[0], BaseReader(Cache.default(), SILENT), SILENT
    ).platforms

    files = patched.files
    paths = {path for path, entry in walk(files, f"{SITE}/vllm") if entry.kind is Kind.FILE}
    assert paths == expected.keys()
    assert len(old.keys() - paths) > 10
    for path, file in expected.items():
        with file.open("rb") as stream:
            hashed = hashlib.file_digest(stream, "sha256").digest()
        assert hashlib.sha256(files.read(path)).digest() == hashed, path
    assert files.names(SITE) == ["vllm", "vllm-0.26.0.dist-info"]
