"""Mistakes in a patch get their place and a remedy."""

import pytest

from tests.support.edits import unified
from tests.support.images import SITE, distribution, symlink
from topstitch.files.view import LARGEST_READ

F = "app/core.py"
APP = distribution("app", {"app/__init__.py": "", F: "a = 1\n"})


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"file": "app/../../x", "delete": True}, "holds `..`"),
        ({"file": "/", "delete": True}, "name a file"),
        ({"file": F, "delete": False}, "delete: true"),
        ({"file": "/x", "add": "../../../private"}, "outside the project"),
        ({"file": "/x", "add": "link"}, "outside the project"),
        ({"file": "/x", "add": "loop"}, "there is no loop"),
        ({"file": "/x", "add": "pointer"}, "git lfs pull"),
        ({"file": "/x", "add": "patch.yaml", "mode": "rwx"}, "in octal"),
        ({"file": "/x", "add": "patch.yaml", "replaces_sha256": "abc"}, "64 hexadecimal"),
        ({"file": "/.wh.etc", "add": "patch.yaml"}, "cannot hold the name"),
        ({"diff": "../../../private"}, "outside the project"),
        ({"diff": "absent.diff"}, "there is no absent.diff"),
        ({"diff": "patch.yaml"}, "no unified diff"),
        ({"diff": "."}, "cannot read it"),
        ({"diff": "patch.yaml", "root": "../x"}, "holds `..`"),
        ({"diff": "patch.yaml", "exlude": "x"}, "Did you mean `exclude`?"),
        ({"file": F, "replace": "(", "with": "x", "regex": True}, "not a regular expression"),
        ({"file": F, "replace": "a", "with": r"\2", "regex": True}, "invalid group"),
        ({"file": F, "replace": "a", "with": "a"}, "the same text"),
        ({"file": F, "replace": "a", "with": None}, 'with: ""'),
        ({"file": F, "rewrite": "f(", "with": "g()"}, "one whole expression"),
        ({"file": F, "rewrite": "f()\ng()", "with": "g()"}, "one whole expression"),
        ({"file": F, "rewrite": "f($A)", "with": "g($B)"}, "does not capture"),
        ({"file": "app/a.jinja", "rewrite": "f()", "with": "g()"}, "use `replace`"),
        ({"file": F, "rewite": "f()", "with": "g()"}, "Did you mean `rewrite`?"),
    ],
)
def test_mistakes(project, tmp_path, edit, words):
    project.base.image([APP])
    project.recipe(project.patch("p", edit))
    (tmp_path / "private").write_text("not for an image")
    (project.folder / "patches/p/link").symlink_to(tmp_path / "private")
    (project.folder / "patches/p/loop").symlink_to("loop")
    project.write("patches/p/pointer", "version https://git-lfs.github.com/spec/v1\n")
    assert words in " ".join(project.run("check", expect=2).stderr.split())


def test_faults_of_all_diffs_are_reported_at_once(project):
    project.base.image([APP])
    project.write("patches/p/one.diff", "")
    project.write("patches/p/two.diff", "")
    project.recipe(project.patch("p", {"diff": "one.diff"}, {"diff": "two.diff"}))
    assert project.run("check", expect=2).stderr.count("no unified diff") == 2


@pytest.mark.parametrize("kind", ["diff", "replace"])
@pytest.mark.parametrize(
    ("make", "words"),
    [(lambda: symlink("core.py"), "loop of symbolic"), (lambda: bytes(LARGEST_READ + 1), "64 MiB")],
)
def test_link_loop_or_huge_target(project, kind, make, words):
    project.base.image([{**APP, f"{SITE}/{F}": make()}])
    project.write("patches/p/a.diff", unified({F: "a = 1\n"}, {F: "a = 2\n"}))
    edit = {"diff": "a.diff"} if kind == "diff" else {"file": F, "replace": "1", "with": "2"}
    project.recipe(project.patch("p", edit))
    assert words in project.run("check", expect=2).stderr


def test_link_that_climbs_stays_inside_the_image(project, tmp_path):
    outside = tmp_path / "outside.py"
    outside.write_text("a = 1\n")
    project.base.image(
        [{**APP, f"{SITE}/{F}": symlink("../" * 20 + str(outside)), str(outside): "a = 1\n"}]
    )
    project.write("patches/a.diff", unified({F: "a = 1\n"}, {F: "a = 2\n"}))
    project.recipe("../patches/a.diff")
    assert project.built_files().read(str(outside)) == b"a = 2\n"
    assert outside.read_text() == "a = 1\n"
