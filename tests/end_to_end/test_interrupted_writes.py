"""After `kill -9` at any write of a command, the next run ends as an undisturbed one does."""

import itertools
import shutil

import pytest

from tests.support.authoring import captured, change, module, release, work_tree
from tests.support.images import SITE
from tests.support.killing import killed_at
from tests.support.project import topstitch


def bump(project):
    captured(project, "rebased", ("c = 0", "c = 1"))
    captured(project, "dropped", ("j = 0", "j = 1"))
    release(project, "1.1", module(e=5, j=1))
    return ["bump", project.file, "--to", "1.1"]


def capture(project):
    change(work_tree(project, "app/core.py") / "app/core.py", "c = 0", "c = 1")
    return ["capture", project.file, "fix"]


def import_(project):
    release(project, "mine", more={f"{SITE}/app/core.py": module(c=1), "/etc/new": "a"})
    return ["import", "oci:base:mine", "--base", "oci:base:1.0", "-o", "recipes/mine.yaml"]


def pin(project):
    project.run("publish", "--untested")
    for name in ("a", "b"):
        project.write(f"deploy/{name}.yaml", "image: localhost/app:old\n")
    return ["pin", project.file, "deploy", "--as", "localhost/app", "--untested", "--offline"]


def contents(project):
    files = (
        f for top in ("recipes", "patches", "deploy") for f in project.folder.glob(f"{top}/**/*")
    )
    return {f: f.read_bytes() for f in files if f.is_file() and "/.topstitch/" not in str(f)}


@pytest.mark.parametrize("prepare", [bump, capture, import_, pin])
def test_the_next_run_finishes_or_undoes_it(project, prepare, tmp_path, monkeypatch, no_docker):
    release(project, "1.0")
    project.recipe()
    arguments = prepare(project)
    shutil.copytree(project.folder, start := tmp_path / "start")
    monkeypatch.chdir(project.folder)
    topstitch(*arguments)
    expected = contents(project)

    for point in itertools.count():
        shutil.rmtree(project.folder)
        shutil.copytree(start, project.folder)
        monkeypatch.chdir(project.folder)
        if not killed_at(
            point, (str(project.folder), "recipes", "deploy"), lambda: topstitch(*arguments)
        ):
            break
        was_done = contents(project) == expected
        topstitch(*arguments, expect=None if was_done else 0)
        assert contents(project) == expected, f"killed at write {point}"
    assert point > 3
