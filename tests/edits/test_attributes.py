"""`mkdir`, `chown` and `chmod`."""

import pytest

from tests.support.images import Item, folder, symlink


@pytest.fixture(autouse=True)
def _base(project):
    data = {"/data": folder(), "/data/a": Item("a", mode=0o600), "/data/link": symlink("a")}
    project.base.image([data])


def attributes(files, path):
    entry = files.entry(path)
    return entry.uid, entry.gid, entry.mode


def test_folders_owners_and_modes_are_set_and_contents_stay(project):
    project.write("patches/a/b", "b")
    edits = [
        {"file": "/home/app/.cache", "mkdir": True},
        {"file": "/data/b", "add": "b"},
        {"file": ["/data", "/home/app"], "chown": "7:8", "recursive": True},
        {"file": ["/data/link", "/data/b"], "chmod": "640"},
    ]
    project.recipe(project.patch("a", *edits))

    files = project.built_files()

    assert attributes(files, "/home") == (0, 0, 0o755)
    assert attributes(files, "/home/app/.cache") == (7, 8, 0o755)
    assert attributes(files, "/data/a") == attributes(files, "/data/b") == (7, 8, 0o640)
    assert (files.read("/data/a"), files.read("/data/b")) == (b"a", b"b")


def test_a_later_patch_can_set_the_bases_owner_again(project):
    owners = {"a": "7:7", "b": "0:0"}
    project.recipe(*(project.patch(n, {"file": "/data", "chown": o}) for n, o in owners.items()))

    assert attributes(project.built_files(), "/data") == (0, 0, 0o755)


@pytest.mark.parametrize(
    ("edit", "state"),
    [
        ({"file": "/data", "mkdir": True}, "present"),
        ({"file": "/data/a", "chmod": "600"}, "present"),
        ({"file": "/data/a", "mkdir": True}, "conflict"),
        ({"file": "/data/b", "chown": "1:1"}, "missing"),
    ],
)
def test_states(project, edit, state):
    project.recipe(project.patch("a", edit))

    assert project.run("check", expect=None).states == {"a": state}


def test_an_owner_is_given_by_numbers(project):
    project.recipe(project.patch("a", {"file": "/data", "chown": "app"}))

    assert "such as 1000:1000" in project.run("check", expect=2).stderr
