"""`edit` and `capture`: from a changed file to a patch."""

import pytest
import yaml

from tests.support.authoring import (
    LINK_DIFF,
    built,
    captured,
    change,
    git,
    module,
    release,
    users_files,
    work_tree,
)
from tests.support.images import SITE, Item
from tests.support.project import topstitch


@pytest.fixture(autouse=True)
def _started(project, no_docker):
    more = {
        "/etc/app.conf": "level = 1\n",
        f"{SITE}/app/fast.so": b"\x7fELF\0",
        "/bin/serve": Item("exec app\n", mode=0o755),
    }
    release(project, "1.0", more=more, extra="x = 1\n")
    project.write("recipes/app.yaml", "base: oci:../base:1.0  # vendor\nimage: oci:../out\n")


def test_a_change_becomes_a_patch_that_builds(project):
    tree = work_tree(project, "app/core.py")
    change(tree / "app/core.py", "c = 0", "c = 1")
    assert "+c = 1" in git(tree, "diff")

    run = project.run("capture", "fix", "--summary", "Set c: now", "--upstream", "https://x.test/1")

    assert (run.json["created"], run.json["files"]) == (True, [f"{SITE}/app/core.py"])
    assert project.file.read_text().endswith(
        "# vendor\nimage: oci:../out\npatches:\n  - ../patches/fix\n"
    )
    assert yaml.safe_load((project.folder / "patches/fix/patch.yaml").read_text()) == {
        "summary": "Set c: now",
        "upstream": ["https://x.test/1"],
        "edits": [{"diff": "changes.diff"}],
    }
    assert built(project) == module(c=1)
    assert git(tree, "status", "--porcelain") == ""
    assert "nothing to capture" in project.run("capture", "again", expect=2).stderr


def test_files_are_added_deleted_and_changed_inside_and_outside_packages(project):
    tree = work_tree(project, "app", "/etc/app.conf", "/bin/serve")
    assert not (tree / "app/fast.so").exists()
    (tree / "app/extra.py").unlink()
    (tree / "app/sub").mkdir()
    (tree / "app/sub/__init__.py").touch()
    (tree / "app/sub/é x.bin").write_bytes(b"\0\1\r\n")
    (tree / "app/.core.py.swp").write_text("litter")
    change(tree / "image-root/etc/app.conf", "1", "2")
    change(tree / "image-root/bin/serve", "app", "app -v")
    (tree / "image-root/bin/warm").write_text("true")
    (tree / "image-root/bin/warm").chmod(0o755)
    git(tree, "commit", "--all", "--message", "Committing is allowed")

    project.run("capture", "all")

    files = project.built_files()
    assert files.names(f"{SITE}/app") == ["__init__.py", "core.py", "fast.so", "sub"]
    assert files.read(f"{SITE}/app/sub/é x.bin") == b"\0\1\r\n"
    assert files.read("/etc/app.conf") == b"level = 2\n"
    assert [files.entry(f"/bin/{name}").mode for name in ("serve", "warm")] == [0o755, 0o755]


def test_a_path_from_a_traceback_is_named_by_its_package(project):
    assert project.run("edit", f"{SITE}/app/core.py").json["files"] == ["app/core.py"]


@pytest.mark.parametrize("end", ["\r\n", "\r"])
def test_line_ends_and_marks_of_an_editor_are_not_changes(project, end):
    tree = work_tree(project, "app")
    (tree / "app/core.py").write_bytes(module(c=1).replace("\n", end).encode("utf-8-sig"))
    (tree / "app/extra.py").write_bytes(b"x = 1\r\n")

    assert project.run("capture", "fix").json["files"] == [f"{SITE}/app/core.py"]
    assert built(project) == module(c=1)


def test_one_of_many_equal_lines_can_be_changed(project):
    release(project, "1.0", "x = 0\n" * 40)
    wanted = "x = 0\n" * 20 + "x = 1\n" + "x = 0\n" * 19
    (work_tree(project, "app/core.py") / "app/core.py").write_text(wanted)
    project.run("capture", "fix")
    assert built(project) == wanted


def test_the_users_git_settings_change_nothing(project, tmp_path, monkeypatch):
    settings = (
        "[diff]\nnoprefix = true\nexternal = false\n[core]\nautocrlf = true\n[color]\nui = always\n"
    )
    (tmp_path / "gitconfig").write_text(settings)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    git(project.folder, "init")

    captured(project, "fix", ("c = 0", "c = 1"))

    assert (project.folder / "patches/fix/changes.diff").read_text().startswith("diff --git a/app/")
    assert ".topstitch" not in git(project.folder, "status", "--porcelain", "--untracked-files")


def test_capturing_again_refreshes_the_patch_and_keeps_its_notes(project):
    captured(project, "fix", ("a = 0", "a = 1"))
    definition = project.write(
        "patches/fix/patch.yaml", "# Why\nedits:\n  - diff: changes.diff # one\n"
    )
    diff = project.folder / "patches/fix/changes.diff"
    diff.write_text("Because.\n\n" + diff.read_text())
    change(work_tree(project, "app/core.py") / "app/core.py", "j = 0", "j = 1")

    run = project.run("capture", "fix", "--summary", "Both", "--upstream", "https://x.test/2")

    assert not run.json["created"]
    assert definition.read_text() == (
        "# Why\nedits:\n  - diff: changes.diff # one\nsummary: Both\nupstream:\n  - https://x.test/2\n"
    )
    assert diff.read_text().startswith("Because.\n\ndiff --git")
    assert built(project) == module(a=1, j=1)


def test_other_kinds_of_edit_stay_in_a_refreshed_patch(project):
    replace = {"file": "app/core.py", "replace": "a = 0", "with": "a = 1"}
    project.recipe(project.patch("fix", replace))

    captured(project, "fix", ("j = 0", "j = 1"))

    edits = yaml.safe_load((project.folder / "patches/fix/patch.yaml").read_text())["edits"]
    assert edits == [replace, {"diff": "changes.diff"}]
    assert built(project) == module(a=1, j=1)


def test_a_diff_that_makes_a_link_is_not_written_anew(project):
    project.write("patches/fix/link.diff", LINK_DIFF)
    project.recipe(project.patch("fix", {"diff": "link.diff"}))
    captured(project, "fix", ("j = 0", "j = 1"))
    assert project.built_files().entry(f"{SITE}/app/alias.py").link == "core.py"


def test_refreshing_an_early_patch_rebases_the_later_ones(project):
    captured(project, "first", ("a = 0", "a = 1"))
    captured(project, "second", ("e = 0", "e = 2"))

    captured(project, "first", ("c = 0", "c = 1"))

    assert "e = 2" not in (project.folder / "patches/first/changes.diff").read_text()
    assert built(project) == module(a=1, c=1, e=2)


def test_a_later_patch_that_conflicts_with_a_refresh_is_resolved_in_a_work_tree(project):
    captured(project, "first", ("a = 0", "a = 1"))
    captured(project, "second", ("a = 1", "a = 1 + 2"))
    tree = work_tree(project, "--patch", "first")
    assert (tree / "app/core.py").read_text() == module(a=1)
    change(tree / "app/core.py", "a = 1", "a = 7")
    before = users_files(project)

    (problem,) = project.run("capture", "first", expect=1).json["errors"]

    assert users_files(project) == before
    (conflict,) = project.folder.glob("recipes/.topstitch/app/conflicts/second-*")
    assert problem["file"] == str(conflict / "app/core.py")
    (conflict / "app/core.py").write_text(module(a="7 + 2"))
    git(conflict, "add", "-A")
    project.run("capture", "first")
    assert built(project) == module(a="7 + 2")
    assert not conflict.exists()


def test_more_files_can_be_fetched_without_losing_changes(project):
    tree = work_tree(project, "app/core.py")
    change(tree / "app/core.py", "a = 0", "a = 1")
    work_tree(project, "app")
    assert (tree / "app/core.py").read_text() == module(a=1)

    release(project, "1.0", module(j=5))
    assert "--discard" in project.run("edit", "app", expect=2).stderr
    assert (tree / "app/core.py").read_text() == module(a=1)
    work_tree(project, "app", "--discard")
    assert (tree / "app/core.py").read_text() == module(j=5)


def test_changes_made_before_the_base_moved_are_merged(project):
    change(work_tree(project, "app/core.py") / "app/core.py", "a = 0", "a = 1")
    release(project, "1.0", module(j=5))
    project.run("capture", "fix")
    assert built(project) == module(a=1, j=5)


@pytest.mark.parametrize(
    ("path", "text", "name", "code", "said"),
    [
        ("app/core.py", "def (:\n", "fix", 1, "app/core.py"),
        ("app/core.py", "a = 1\n<<<<<<< HEAD\n", "fix", 2, "core.py:2: a conflict marker"),
        ("notes.txt", "remember", "fix", 2, "in no package"),
        ("app/extra.py", "x = 2\n", "fix", 1, "the image has another file"),
        ("app/core.py", "a = 1\n", "../fix", 2, "cannot name a patch"),
        ("app/core.py", "a = 1\n", "taken", 2, "does not use it"),
    ],
)
def test_a_refused_capture_changes_and_loses_nothing(project, path, text, name, code, said):
    project.write("patches/taken/patch.yaml", "mine")
    file = work_tree(project, "app/core.py") / path
    file.write_text(text)
    before = users_files(project)

    assert said in project.run("capture", name, expect=code).stderr
    assert (users_files(project), file.read_text()) == (before, text)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["edit"], "nothing is named"),
        (["edit", "app/cor.py"], "did you mean core.py"),
        (["edit", "other/x.py"], "does not import other"),
        (["edit", "../x"], "not a path in the image"),
        (["edit", "--patch", "x"], "has no patch x"),
        (["edit", "app", "--base", "9"], "Its bases are: oci:../base:1.0"),
        (["capture", "x"], "Run `topstitch edit` first"),
    ],
)
def test_wrong_usage(project, arguments, said):
    assert said in project.run(*arguments, expect=2).stderr


def test_text_tells_the_next_step(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    said = topstitch("edit", "recipes/app.yaml", "app/core.py").stdout
    assert said.startswith("recipes/.topstitch/app/edit holds")
    assert "`topstitch capture recipes/app.yaml NAME`" in said
    change(project.folder / "recipes/.topstitch/app/edit/app/core.py", "0", "1")
    said = topstitch("capture", "recipes/app.yaml", "fix").stdout
    assert said.startswith("Added patches/fix in recipes/app.yaml")
