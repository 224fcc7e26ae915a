"""`bump`: patches are kept, dropped, rebased or left in a work tree."""

from pathlib import Path

import pytest
import yaml

from tests.support.authoring import (
    LINK_DIFF,
    actions,
    built,
    captured,
    git,
    module,
    release,
    users_files,
)
from tests.support.images import SITE, python_layer
from tests.support.project import topstitch
from topstitch.errors import InputError
from topstitch.files import transaction
from topstitch.progress import Progress
from topstitch.recipe.sharing import other_users
from topstitch.workflows.bump import bump


@pytest.fixture(autouse=True)
def _patched(project):
    release(project, "1.0", extra=module())
    project.recipe()
    captured(project, "fix", ("c = 0", "c = 1"))


def conflict_tree(project, name="fix"):
    patches = project.run("bump", expect=1).json["patches"]
    return Path(next(patch["work_tree"] for patch in patches if patch["name"] == name))


def test_a_patch_that_applies_is_not_rewritten(project):
    release(project, "1.1", "import os\n" + module())
    diff = (project.folder / "patches/fix/changes.diff").read_bytes()
    assert actions(project.run("bump")) == {"fix": "kept"}
    assert (project.folder / "patches/fix/changes.diff").read_bytes() == diff


@pytest.mark.parametrize("core", [module(c=1), module(c=1, e=5)], ids=["as is", "other context"])
def test_a_patch_that_the_base_holds_is_dropped_and_put_aside(project, core):
    release(project, "1.1", core)
    assert actions(project.run("bump")) == {"fix": "dropped"}
    assert yaml.safe_load(project.file.read_text())["patches"] == []
    assert not (project.folder / "patches/fix").exists()
    assert (project.folder / "recipes/.topstitch/app/dropped/fix/changes.diff").exists()


def test_stacked_patches_are_rebased_in_order_when_the_first_is_dropped(project):
    captured(project, "second", ("c = 1", "c = 2"))
    captured(project, "third", ("a = 0", "a = 3"))
    release(project, "1.1", module(c=1, e=5))
    assert actions(project.run("bump")) == {"fix": "dropped", "second": "rebased", "third": "kept"}
    assert built(project) == module(a=3, c=2, e=5)


def test_the_half_that_upstream_took_leaves_the_patch(project):
    captured(project, "fix", ("a = 0", "a = 1"), file="app/extra.py")
    release(project, "1.1", extra=module(a=1))
    assert actions(project.run("bump")) == {"fix": "rebased"}
    assert "extra.py" not in (project.folder / "patches/fix/changes.diff").read_text()
    assert built(project) == module(c=1)


def test_a_patch_follows_its_file_to_another_folder(project):
    release(project, "1.1", False, **{"v2/__init__": "", "v2/core": module(j=5)})
    (patch,) = project.run("bump").json["patches"]
    assert patch["notes"] == ["app/core.py is now app/v2/core.py"]
    assert built(project, "app/v2/core.py") == module(c=1, j=5)


def test_a_bare_diff_keeps_its_header(project):
    diff = (project.folder / "patches/fix/changes.diff").read_text()
    header = "Subject: [PATCH] Set c\nBug: https://x.test/1\n"
    bare = project.write("patches/bare.patch", f"{header}---\n core.py | 2 +-\n\n{diff}")
    project.recipe("../patches/bare.patch")
    release(project, "1.1", module(e=5))
    project.run("bump")
    assert bare.read_text().startswith(f"{header}---\n\ndiff --git")
    assert built(project) == module(c=1, e=5)


def test_a_rebased_patch_keeps_its_definition_byte_for_byte(project):
    text = (
        "edits:\r\n- diff: changes.diff  # ours\r\n  root: app\r\n  exclude: csrc  # compiled\r\n"
    )
    definition = project.write("patches/fix/patch.yaml", text)
    release(project, "1.1", module(e=5))
    assert actions(project.run("bump")) == {"fix": "rebased"}
    assert definition.read_bytes() == text.encode()


def test_a_diff_that_lies_outside_the_patch_is_not_rewritten(project):
    common = project.folder / "patches/common.diff"
    (project.folder / "patches/fix/changes.diff").rename(common)
    project.patch("fix", {"diff": "../common.diff"})
    before = common.read_bytes()
    release(project, "1.1", module(e=5))
    project.run("bump")
    assert (common.read_bytes(), built(project)) == (before, module(c=1, e=5))


def test_files_with_windows_line_ends_keep_them(project):
    def windows(**values):
        return module(**values).replace("\n", "\r\n")

    release(project, "1.0", windows())
    project.recipe()
    captured(project, "crlf", ("c = 0", "c = 1"))
    release(project, "1.1", windows(e=5))
    assert actions(project.run("bump")) == {"crlf": "rebased"}
    assert built(project) == windows(c=1, e=5)


def test_a_recipe_that_is_edited_meanwhile_is_not_overwritten(project):
    class Editing(Progress):
        def step(self, text):
            project.recipe(tags="mine")

    release(project, "1.1")
    with pytest.raises(InputError, match="while this command ran"):
        bump(project.file, progress=Editing())
    assert yaml.safe_load(project.file.read_text())["tags"] == "mine"


def test_a_true_conflict_changes_nothing_until_it_is_resolved(project):
    captured(project, "later", ("c = 1", "c = 1  # ours"))
    captured(project, "taken", ("a = 0", "a = 1"), file="app/extra.py")
    release(project, "1.1", module(c=9), extra=module(a=1))
    before = users_files(project)

    run = project.run("bump", expect=1)

    assert actions(run) == {"fix": "conflict", "later": "waiting", "taken": "dropped"}
    assert users_files(project) == before
    tree = Path(run.json["patches"][0]["work_tree"])
    assert f"correct in {tree}:\n              app/core.py\n" in run.stderr
    assert "UU app/core.py" in git(tree, "status", "--short")
    assert "<<<<<<< HEAD\nc = 9\n" in (tree / "app/core.py").read_text()
    git(tree, "add", "-A")
    assert conflict_tree(project) == tree, "markers are no resolution"
    (tree / "app/core.py").write_text(module(c=10))
    git(tree, "commit", "--all", "--no-edit")

    second = conflict_tree(project, "later")
    (second / "app/core.py").write_text(module(c="10  # ours"))
    git(second, "add", "-A")
    run = project.run("bump")

    assert actions(run) == {"fix": "rebased", "later": "rebased", "taken": "dropped"}
    assert built(project) == module(c="10  # ours")
    assert not tree.parent.exists()


def test_an_aborted_merge_starts_again_and_taking_the_base_drops_the_patch(project):
    release(project, "1.1", module(c=9))
    tree = conflict_tree(project)
    git(tree, "merge", "--abort")
    assert "<<<<<<<" in (conflict_tree(project) / "app/core.py").read_text()
    git(tree, "checkout", "--ours", "app/core.py")
    git(tree, "add", "-A")
    assert actions(project.run("bump")) == {"fix": "dropped"}


def test_the_branch_of_the_patch_is_no_resolution(project):
    release(project, "1.1", module(c=9, j=5))
    tree, before = conflict_tree(project), users_files(project)
    git(tree, "checkout", "--force", "patch")
    assert "git checkout main" in project.run("bump", expect=2).stderr
    assert users_files(project) == before
    git(tree, "checkout", "main")
    assert conflict_tree(project) == tree


def test_a_resolution_for_another_base_is_neither_used_nor_deleted(project):
    release(project, "1.1", module(c=9))
    tree = conflict_tree(project)
    (tree / "app/core.py").write_text(module(c=10))
    git(tree, "add", "-A")
    release(project, "1.2", module(c=8))
    untouched = conflict_tree(project)
    release(project, "1.3", module(j=1))

    assert "were not used" in project.run("bump").stderr
    assert (tree.exists(), untouched.exists()) == (True, False)


def test_a_file_that_is_saved_after_the_resolution_was_read_stays(project):
    class Saving(Progress):
        def step(self, text):
            if "Moving" in text:
                (tree / "app/core.py").write_text(module(c=11))

    release(project, "1.1", module(c=9))
    tree = conflict_tree(project)
    git(tree, "checkout", "--ours", "app/core.py")
    git(tree, "add", "-A")

    assert bump(project.file, progress=Saving()).changed
    assert (tree / "app/core.py").read_text() == module(c=11)


def test_a_link_is_not_merged_as_if_it_were_a_file(project):
    diff = project.folder / "patches/fix/changes.diff"
    diff.write_text(diff.read_text() + LINK_DIFF)
    release(project, "1.1", module(e=5))
    assert "only regular files" in project.run("bump", expect=1).stderr


def test_capturing_leaves_the_work_tree_of_a_bump_alone(project):
    release(project, "1.1", module(c=9))
    tree = conflict_tree(project)
    captured(project, "other", ("a = 0", "a = 1"), file="app/extra.py")
    assert tree.exists()


def test_a_deleted_file_is_a_conflict(project):
    release(project, "1.1", False)
    tree = conflict_tree(project)
    assert "DU app/core.py" in git(tree, "status", "--short")
    git(tree, "rm", "--quiet", "app/core.py")
    assert actions(project.run("bump")) == {"fix": "dropped"}


def test_a_resolution_that_breaks_the_syntax_is_refused(project):
    release(project, "1.1", module(c=9))
    tree = conflict_tree(project)
    (tree / "app/core.py").write_text(module(c="("))
    git(tree, "add", "-A")
    assert "after the merge, app/core.py" in project.run("bump", expect=1).stderr
    assert (tree / "app/core.py").read_text() == module(c="(")


def test_an_edit_that_states_an_intent_is_never_merged_silently(project):
    calls = "def f():\n    log(1)\n    x = 1\n    y = 2\n    z = 3\n"
    release(project, "1.0", calls)
    project.recipe(project.patch("quiet", {"file": "app/core.py", "remove_call": "log"}))
    release(project, "1.1", calls + "    log(2)\n")

    tree = conflict_tree(project, "quiet")

    assert conflict_tree(project, "quiet") == tree
    merged = (tree / "app/core.py").read_text()
    (tree / "app/core.py").write_text(merged.replace("    log(2)\n", ""))
    git(tree, "add", "-A")
    project.run("bump")
    assert built(project) == calls.replace("    log(1)\n", "")


@pytest.mark.parametrize("other", ["recipes/other.yaml", "teams/b/other.yaml"])
@pytest.mark.parametrize(
    ("core", "listed"), [(module(c=1), []), (module(e=5), ["../patches/fix-1.1"])]
)
def test_a_shared_patch_is_left_as_it_is(project, other, core, listed):
    up = "../" * other.count("/")
    keys = {"base": f"oci:{up}base:1.0", "image": "oci:out", "patches": f"{up}patches/fix/"}
    other = project.write(other, keys)
    release(project, "1.1", core)

    assert "other.yaml" in project.run("bump").json["patches"][0]["notes"][0]

    assert yaml.safe_load(project.file.read_text())["patches"] == listed
    assert topstitch("check", other, "--json").states == {"fix": "applied"}
    assert "c = 1" in built(project)


def test_a_broken_recipe_and_another_repository_count_as_users(project):
    release(project, "1.1", module(c=1))
    broken = project.write("recipes/broken.yaml", "patches: [../patches/fix\n")
    assert "broken.yaml" in str(project.run("bump", "--dry-run").json)
    broken.unlink()
    git(project.folder / "patches", "init")
    project.run("bump")
    assert (project.folder / "patches/fix/patch.yaml").exists()


def test_the_whole_disk_is_not_searched_for_users():
    patch = Path("/vendor-patches/fix")
    assert other_users(patch, Path("/project/recipes/app.yaml")) == [patch.parent]


@pytest.mark.parametrize(("core", "code"), [(module(c=1), 0), (module(e=5), 0), (module(c=9), 1)])
def test_a_dry_run_writes_nothing(project, core, code):
    release(project, "1.1", core)
    before = users_files(project)
    planned = project.run("bump", "--dry-run", expect=code)
    assert users_files(project) == before
    assert not (project.folder / "recipes/.topstitch/app/conflicts").exists()
    assert actions(planned) == actions(project.run("bump", expect=code))


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), KeyboardInterrupt()])
@pytest.mark.parametrize("failing", ["app.yaml", "app.lock"])
def test_a_failed_write_puts_everything_back(project, monkeypatch, failing, fault):
    captured(project, "taken", ("a = 0", "a = 1"), file="app/extra.py")
    release(project, "1.1", module(e=5), extra=module(a=1))
    before, write = users_files(project), transaction.replacing

    def failing_write(path, as_read):
        if path.name == failing:
            raise fault
        return write(path, as_read)

    monkeypatch.setattr(transaction, "replacing", failing_write)
    assert project.run("bump", expect=None).code in (3, 130)
    assert users_files(project) == before


def test_the_summary_is_markdown_in_which_text_stays_text(project):
    links = ["https://me:hunter2@x.test/1?token=hunter2", "a | <b>"]
    keys = {"upstream": links, "edits": {"diff": "changes.diff"}}
    project.write("patches/fix/patch.yaml", keys)
    new = release(project, "1.1", module(e=5))["digest"]

    summary = topstitch("bump", project.file, "--markdown").stdout

    assert f"to `oci:../base:1.1@{new}`" in summary
    assert r"| fix | rebased | by a three-way merge | <https://x.test/1> a \| \<b\> |" in summary


def with_reproducer(project, core, old_core=None):
    """The patch applies to `core` too, so only running the reproducer can tell."""
    release(project, "1.0", old_core, below=[python_layer()])
    release(project, "1.1", core, below=[python_layer()])
    reproducer = {"run": "python3 -c 'import app.core as m; assert m.c'", "fails_with": "Assert"}
    project.patch("fix", {"diff": "changes.diff"}, reproducer=reproducer)


@pytest.mark.parametrize(
    ("ending", "action", "said"),
    [
        ("c = 2\n", "dropped", "reproducer passes"),
        ("", "kept", "still shows"),
        ("import absent\n", "kept", "fails in another way"),
    ],
)
def test_only_a_passing_reproducer_proves_a_patch_obsolete(project, docker, ending, action, said):
    with_reproducer(project, module() + ending)
    assert actions(project.run("bump", "--no-reproduce", "--dry-run")) == {"fix": "kept"}
    run = project.run("bump")
    assert actions(run) == {"fix": action}
    assert said in run.stdout


@pytest.mark.parametrize("old", ["passes", "fails otherwise", "is gone"])
def test_a_pass_counts_only_if_the_bug_showed_on_the_old_base(project, docker, old):
    endings = {"passes": "c = 3\n", "fails otherwise": "import absent\n", "is gone": ""}
    with_reproducer(project, module() + "c = 2\n", module() + endings[old])
    if old == "is gone":
        project.recipe("../patches/fix", base="oci:../base:0.9")

    (patch,) = project.run("bump").json["patches"]

    assert patch["action"] == "kept"
    assert "not seen to show the bug" in patch["notes"][-1]


def test_a_patch_that_is_obsolete_on_the_pinned_base_is_dropped(project, docker):
    with_reproducer(project, module() + "c = 2\n")
    project.recipe("../patches/fix", base="oci:../base:1.1")
    assert actions(project.run("bump")) == {"fix": "dropped"}


def test_without_docker_a_patch_with_a_reproducer_stays(project, no_docker):
    with_reproducer(project, module() + "c = 2\n")
    run = project.run("bump")
    assert actions(run) == {"fix": "kept"}
    assert "was not run" in run.json["patches"][0]["notes"][0]
    assert b"c = 1" in project.built_files().read(f"{SITE}/app/core.py")


def test_files_that_run_steps_make_are_edited_and_rebased(project, docker):
    for tag, core in (("1.0", module()), ("1.1", module(e=5))):
        release(project, tag, core, below=[python_layer()])
    project.recipe(run=f"cat {SITE}/app/core.py > {SITE}/app/made.py")
    captured(project, "made", ("c = 0", "c = 1"), file="app/made.py")
    assert actions(project.run("bump")) == {"made": "rebased"}
    assert built(project, "app/made.py") == module(c=1, e=5)
