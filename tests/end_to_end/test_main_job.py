"""The main job, through a real registry and real containers."""

import errno
import json
from pathlib import Path

from tests.support.images import SITE, distribution, python_layer
from tests.support.tools import run

MODULE = """\
import logging

log = logging.getLogger()


def answer():
    log.critical("noise")
    return 42
"""
QUIET = {"file": "app/core.py", "remove_call": "log.critical", "within": "answer"}
REPRODUCER = {
    "run": "python3 -c 'import app.core as c; c.answer()' 2>&1 | grep noise && exit 1 || exit 0",
    "fails_with": "noise",
}


def test_patched_image_is_tested_published_and_locked(project, registry, docker, name):
    package = distribution("app", {"app/__init__.py": f"# {name}\n", "app/core.py": MODULE})
    project.base.image([python_layer(), package])
    project.recipe(
        project.patch("quiet", QUIET, reproducer=REPRODUCER),
        base=registry.push(project.base, f"{name}/base"),
        image=f"{registry.host}/{name}/app",
        smoke={
            "name": "answers",
            "run": "python3 -c 'import app.core as c; print(c.answer())'",
            "stdout": "^42$",
        },
    )

    published = project.run("publish")

    assert published.states == {"quiet": "applied"}
    assert published.outcomes == {
        "patched files are live": "passed",
        "reproducer of quiet": "passed",
        "answers": "passed",
    }
    digest, (tag,) = published.result["digest"], published.result["tags"]
    assert run("crane", "digest", f"{registry.host}/{name}/app:{tag}").strip() == digest
    run("crane", "validate", "--remote", f"{registry.host}/{name}/app@{digest}")
    (record,) = json.loads(project.lock.read_text())["published"]
    assert (record["digest"], record["tested"]) == (digest, True)
    assert b"noise" not in project.built_files().read(f"{SITE}/app/core.py")


def test_no_tag_moves_when_the_disk_cannot_take_the_lock(project, registry, name, monkeypatch):
    project.base.image([{"conf": name}])
    project.recipe(image=f"{registry.host}/{name}", tags="stable")
    write_bytes = Path.write_bytes

    def full_for_the_lock(path, data):
        if project.lock.name in path.name:
            raise OSError(errno.ENOSPC, "No space left on device", str(path))
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", full_for_the_lock)

    assert "No space left" in project.run("publish", "--untested", expect=3).stderr
    assert ("stable" in registry.tags(name), project.lock.exists()) == (False, False)
