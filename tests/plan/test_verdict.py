"""A recipe gets one verdict on a base, whichever command asks and whatever was published before."""

import json

import pytest

from tests.support.findings import checked, overwriting
from tests.support.images import distribution
from tests.support.project import topstitch

SOUND = {"shop/till.py": ""}
BROKEN = {"shop/till.py": "from shop import Cart\n"}


@pytest.fixture
def published_with_an_error(project):
    checked(project, SOUND, BROKEN, allow="Cart")
    project.run("publish", "--untested")
    overwriting(project, "fix", SOUND, BROKEN)
    return project


def test_an_error_stops_every_command_that_makes_an_image(published_with_an_error):
    project = published_with_an_error
    lock = project.lock.read_text()
    commands = (
        ["check"],
        ["build", "--no-smoke", "--output", project.folder / "built"],
        ["publish", "--untested"],
        ["bump", "--to", "1.0"],
        ["export", "--output", project.folder / "exported"],
    )
    for command, *options in commands:
        run = topstitch(command, project.file, *options, expect=1)
        assert "`shop` has no `Cart`" in run.stdout + run.stderr, command
    assert project.lock.read_text() == lock


def test_diff_lists_the_findings_of_check(published_with_an_error):
    (patch,) = published_with_an_error.run("check", expect=1).result["patches"]

    assert published_with_an_error.run("diff").result["findings"] == patch["findings"]


def test_no_finding_stops_verify(published_with_an_error):
    assert published_with_an_error.run("verify").result["verdict"] == "verified"


def test_a_publication_of_the_first_release_does_not_loosen_edits(project):
    files = {"app/__init__.py": "", "app/a.py": "T = 10_000\n"}
    project.base.image([distribution("app", files)])
    edit = {"file": "app/a.py", "replace": "T = 10_000", "with": "T = 60_000"}
    project.recipe(project.patch("p", edit))
    project.run("publish", "--untested")
    # Release 0.1.0 matched a part of the number, and so gave this edit the same digest.
    project.patch("p", edit | {"replace": "T = 10", "with": "T = 60"})

    assert project.run("check", expect=1).states == {"p": "conflict"}
    assert project.run("verify", expect=1).result["verdict"] == "not compared"


def test_publishing_again_keeps_the_keys_of_other_releases(project):
    checked(project, SOUND, {"shop/till.py": "x = 1\n"})
    project.run("publish", "--untested")
    lock = json.loads(project.lock.read_text())
    lock["published"][0] |= {"tested": True, "gate": 2}
    project.lock.write_text(json.dumps(lock))

    project.run("publish", "--untested")

    assert json.loads(project.lock.read_text()) == lock
