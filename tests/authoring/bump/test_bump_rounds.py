"""One round of `bump` shows all that it can, and loses nothing of a patch."""

import hashlib
import subprocess
from pathlib import Path

import pytest

from tests.support.authoring import actions, built, captured, git, module, release, users_files
from tests.support.images import distribution
from tests.support.project import topstitch
from tests.support.python_images import SYSTEM_PATH, debian_python
from topstitch.authoring.work_tree import WorkTree

HUNK = "@@ -1,6 +1,6 @@\n a = 0\n b = 0\n-c = 0\n+c = 1\n d = 0\n e = 0\n f = 0\n"


def spread(**values):
    """Three settings that lie too far apart to share context."""
    gap = "".join(f"# {number}\n" for number in range(8))
    return "".join(
        f"{name} = {values.get(name, 0)}\n{gap}".replace("#", f"#{name}") for name in "xyz"
    )


def resolve(tree, old, new, file="app/core.py"):
    """Take the base's side, and make the change in it."""
    git(tree, "checkout", "--ours", file)
    Path(tree, file).write_text(Path(tree, file).read_text().replace(old, new))
    git(tree, "add", "-A")


def conflict_trees(project, *arguments):
    patches = project.run("bump", *arguments, expect=1).json["patches"]
    return {patch["name"]: patch["work_tree"] for patch in patches if patch["work_tree"]}


@pytest.fixture
def pile(project):
    release(project, "1.0", spread())
    project.recipe()
    captured(project, "first", ("x = 0", "x = 1"))
    captured(project, "on-first", ("x = 1", "x = 1\nw = 1"))
    captured(project, "fine", ("y = 0", "y = 1"))
    captured(project, "apart", ("z = 0", "z = 1"))
    release(project, "1.1", spread(x=7, z=7))


def test_independent_conflicts_in_one_file_show_in_one_round(project, pile):
    run = project.run("bump", expect=1)

    patches = {patch["name"]: patch for patch in run.json["patches"]}
    assert list(actions(run).values()) == ["conflict", "waiting", "kept", "conflict"]
    assert "  waiting   on-first: it waits on first\n  kept" in run.stderr
    resolve(patches["apart"]["work_tree"], "z = 7", "z = 8")
    assert actions(project.run("bump", expect=1))["apart"] == "rebased"
    resolve(patches["first"]["work_tree"], "x = 7", "x = 1")

    project.run("bump")

    assert built(project) == spread(x="1\nw = 1", y=1, z=8)
    assert not (project.folder / "recipes/.topstitch/app/conflicts").exists()


def test_a_resolution_outlives_the_correction_of_a_lower_patch(project, pile):
    resolve(conflict_trees(project)["apart"], "z = 7", "z = 8")
    diff = project.folder / "patches/fine/changes.diff"
    diff.write_text(diff.read_text().replace("+y = 1", "+y = 2"))
    resolve(conflict_trees(project)["first"], "x = 7", "x = 1")

    assert "not used" not in project.run("bump").stderr

    assert built(project) == spread(x="1\nw = 1", y=2, z=8)
    assert not (project.folder / "recipes/.topstitch/app/conflicts").exists()


def test_a_work_tree_of_an_earlier_release_is_used(project):
    release(project, "1.0")
    project.recipe()
    captured(project, "fix", ("c = 0", "c = 1"))
    release(project, "1.1", module(c=7))
    tree = project.folder / "recipes/.topstitch/app/conflicts/fix-dccb40f3"
    WorkTree(tree).create()
    (tree / "app").mkdir()
    for branch, value in (("ancestor", 0), ("patch", 1), ("main", 7)):
        git(tree, "checkout", "-b", branch, *(["ancestor"] if value else []))
        (tree / "app/core.py").write_text(module(c=value))
        git(tree, "add", "-A")
        git(tree, "commit", "-m", branch)
    WorkTree(tree).git("merge", "patch", check=False)
    (tree / ".git/topstitch-start").write_text("0" * 8)

    assert Path(conflict_trees(project)["fix"]) == tree
    resolve(tree, "c = 7", "c = 8")
    project.run("bump")

    assert (built(project), tree.exists()) == (module(c=8), False)


def test_of_two_resolved_overlaps_only_the_one_that_changed_comes_back(project):
    release(project, "1.0", spread())
    project.recipe()
    captured(project, "both", ("x = 0", "x = 1"), ("z = 0", "z = 1"))
    release(project, "1.1", spread(x=7, z=7))
    resolve(conflict_trees(project)["both"], " = 7", " = 8")
    release(project, "1.2", spread(x=7, y=3, z=9))

    tree = conflict_trees(project)["both"]

    text = Path(tree, "app/core.py").read_text()
    assert (text.startswith("x = 8\n"), text.count("<<<<<<< HEAD\nz = 9\n")) == (True, 1)
    assert "UU app/core.py" in git(tree, "status", "--short")


def test_a_patch_shows_its_own_conflicts_while_another_of_its_files_waits(project):
    release(project, "1.0", extra=module())
    project.recipe()
    captured(project, "lower", ("c = 0", "c = 1"))
    captured(project, "upper", ("c = 1", "c = 2"))
    captured(project, "upper", ("c = 0", "c = 2"), file="app/extra.py")
    release(project, "1.1", module(c=7), extra=module(c=7))

    trees = conflict_trees(project)
    resolve(trees["lower"], "c = 7", "c = 1")
    resolve(trees["upper"], "c = 7", "c = 9", "app/extra.py")
    project.run("bump")

    assert (built(project), built(project, "app/extra.py")) == (module(c=2), module(c=9))


def test_a_patch_above_a_skipped_one_is_merged(project, pile):
    project.recipe("../patches/first", "../patches/on-first", skip="first")

    project.run("bump")

    assert built(project) == spread(x="7\nw = 1", z=7)


FUNCTIONS = "def kept():\n    pass\n\n\n{}def last():\n    a = 1\n    b = 2\n"
GONE = "def gone():\n    return 1\n\n\n"
NEW = "def new():\n    return 2\n\n\n"


def test_a_function_below_one_that_upstream_deleted_is_merged(project):
    release(project, "1.0", FUNCTIONS.format(GONE))
    project.recipe()
    captured(project, "fix", (GONE, GONE + NEW))
    release(project, "1.1", FUNCTIONS.format(""))

    (patch,) = project.run("bump").json["patches"]

    assert (patch["action"], built(project)) == ("rebased", FUNCTIONS.format(NEW))


def test_lines_added_to_a_function_that_upstream_deleted_stay_a_conflict(project):
    release(project, "1.0", FUNCTIONS.format("def gone():\n    x = 1\n\n\n\n"))
    project.recipe()
    captured(project, "fix", ("x = 1\n\n", "x = 1\n\n    y = 2\n"))
    release(project, "1.1", FUNCTIONS.format("\n"))

    assert list(conflict_trees(project)) == ["fix"]


def test_check_says_which_patch_only_waits(project, pile):
    base = f"oci:{project.base.path}:1.1"

    patches = project.run("check", "--base", base, expect=1).result["patches"]
    text = topstitch("check", project.file, "--base", base, expect=1).stdout

    assert [patch["waits_on"] for patch in patches] == [None, "first", None, None]
    assert "on-first\n            it waits on first\n  applied" in text


def patch_of_two_diffs(project):
    release(project, "1.0", extra=module())
    for name in ("core", "extra"):
        project.write(
            f"patches/fix/{name}.diff", f"--- a/app/{name}.py\n+++ b/app/{name}.py\n{HUNK}"
        )
    project.recipe(project.patch("fix", {"diff": "core.diff"}, {"diff": "extra.diff"}))


def test_each_conflicting_edit_of_a_patch_gets_its_work_tree(project):
    patch_of_two_diffs(project)
    release(project, "1.1", module(c=7), extra=module(c=7))

    (patch,) = project.run("bump", expect=1).json["patches"]
    resolve(patch["work_tree"], "c = 7", "c = 8")
    resolve(*patch["further_work_trees"], "c = 7", "c = 9", "app/extra.py")
    project.run("bump")

    assert (built(project), built(project, "app/extra.py")) == (module(c=8), module(c=9))


def test_check_leads_with_a_summary_of_one_screen(project):
    names = [f"m{number}" for number in range(30)]
    release(project, "1.0", **dict.fromkeys(names, module(c=7)))
    for name in names:
        project.write(f"patches/{name}.diff", f"--- a/app/{name}.py\n+++ b/app/{name}.py\n{HUNK}")
    project.recipe("../patches/*.diff")

    summary, whole = (
        topstitch("check", project.file, *flags, expect=1).stdout.splitlines()
        for flags in ([], ["--details"])
    )

    assert (len(summary) < 30, "--details" in summary[-1]) == (True, True)
    assert "  and 10 more that need a look" in summary
    assert whole[: len(summary) - 1] == summary[:-1]
    assert sum("c = 7" in line for line in whole) == 30


@pytest.mark.parametrize("command", ["bump", "capture"])
@pytest.mark.parametrize(("old", "new", "strip"), [("a/", "b/", "-p1"), ("", "", "-p0")])
def test_a_diff_keeps_its_root_for_the_teams_own_patch(project, command, old, new, strip, tmp_path):
    release(project, "1.0")
    diff = project.write("patches/fix.diff", f"Why.\n\n--- {old}core.py\n+++ {new}core.py\n{HUNK}")
    project.recipe("../patches/fix.diff")
    if command == "bump":
        release(project, "1.1", base := module(e=5))
        project.run("bump")
    else:
        base = module()
        captured(project, "fix", ("e = 0", "e = 5"))

    (tmp_path / "core.py").write_text(base)
    subprocess.run(["patch", strip, "--fuzz=0", "-d", tmp_path, "-i", diff], check=True)
    assert (tmp_path / "core.py").read_text() == built(project) == module(c=1, e=5)
    assert diff.read_text().startswith("Why.\n")


def test_excluded_parts_and_tests_stay_in_a_rebased_diff(project):
    release(project, "1.0")
    kernel, test, core = (
        f"--- a/{path}\n+++ b/{path}\n{HUNK}" for path in ("csrc/k.cu", "tests/t.py", "app/core.py")
    )
    diff = project.write("patches/fix/pr.diff", kernel + core + test)
    project.recipe(project.patch("fix", {"diff": "pr.diff", "exclude": ["csrc"]}))
    release(project, "1.1", module(e=5))

    assert actions(project.run("bump")) == {"fix": "rebased"}

    assert diff.read_text() == kernel + core.replace(" e = 0", " e = 5") + test
    assert built(project) == module(c=1, e=5)


@pytest.mark.parametrize("above", ["", "diff -ru a/app/{0}.py b/app/{0}.py\n"])
def test_a_rebased_diff_changes_only_where_it_must(project, above):
    names = ("zeta", "taken", "core", "alpha")
    parts = {n: f"{above.format(n)}--- a/app/{n}.py\n+++ b/app/{n}.py\n{HUNK}" for n in names}
    release(project, "1.0", zeta=module(), taken=module(), alpha=module())
    diff = project.write("patches/fix.diff", "Why.\n\n\n" + "".join(parts.values()))
    project.recipe("../patches/fix.diff")
    release(project, "1.1", module(e=5), zeta="#\n" + module(), taken=module(c=1), alpha=module())

    project.run("bump")

    core = parts["core"].replace(" e = 0", " e = 5")
    assert diff.read_text() == f"Why.\n\n\n{parts['zeta']}{core}{parts['alpha']}"


def test_an_overlay_that_becomes_a_diff_leaves_no_copy(project):
    release(project, "1.0")
    copy = project.write("patches/fix/core.py", module(c=1))
    old = hashlib.sha256(module().encode()).hexdigest()
    edit = {"file": "app/core.py", "add": "core.py", "replaces_sha256": old}
    project.recipe(project.patch("fix", edit))
    release(project, "1.1", module(j=5))
    git(project.run("bump", expect=1).json["patches"][0]["work_tree"], "add", "-A")

    project.run("bump")

    assert (built(project), copy.exists()) == (module(c=1, j=5), False)


@pytest.mark.parametrize("later", [None, module(a=5, j=5)], ids=["same base", "new base"])
def test_a_diff_that_needs_fuzz_is_refitted_once_and_shown(project, later):
    release(project, "1.0", module(a=5))
    project.write("patches/fix.diff", f"--- a/app/core.py\n+++ b/app/core.py\n{HUNK}")
    project.recipe("../patches/fix.diff")
    if later:
        release(project, "1.1", later)

    (patch,) = project.run("bump").json["patches"]

    assert (patch["action"], "fuzz" in patch["reason"]) == ("rebased", True)
    assert " a = 5\n b = 0\n-c = 0\n+c = 1\n" in patch["notes"][0]
    assert built(project) == (later or module(a=5)).replace("c = 0", "c = 1")
    assert actions(project.run("bump")) == {"fix": "kept"}


def test_fuzz_never_chooses_between_two_places(project):
    release(project, "1.0", module(a=5) * 2)
    project.write("patches/fix.diff", f"--- a/app/core.py\n+++ b/app/core.py\n{HUNK}")
    project.recipe("../patches/fix.diff")

    assert actions(project.run("bump", expect=1)) == {"fix": "conflict"}


@pytest.mark.parametrize("context", ["def f(x):", "    # of f"])
def test_fuzz_never_moves_a_hunk_to_a_twin(project, context):
    body = "    a = x\n    y = a\n    z = y + {}\n    return z\n"
    release(
        project,
        "1.0",
        f"def f(x):\n    # of f\n{body.format(7)}def g(x):\n{body.format(1)}".replace(
            "    # of f\n" * ("def" in context), ""
        ),
    )
    hunk = f" {context}\n     a = x\n     y = a\n-    z = y + 1\n+    z = y + 2\n     return z\n"
    project.write(
        "patches/fix.diff", f"--- a/app/core.py\n+++ b/app/core.py\n@@ -1,5 +1,5 @@\n{hunk}"
    )
    project.recipe("../patches/fix.diff")

    assert actions(project.run("bump", expect=1)) == {"fix": "conflict"}


def test_a_series_whose_file_moved_keeps_its_root_tests_and_messages(project):
    release(project, "1.0", False, **{"x/a": module()})
    code, test = (f"--- a/{path}\n+++ b/{path}\n{HUNK}" for path in ("x/a.py", "tests/t.py"))
    second = f"From {'b' * 40} Mon\nSubject: Test it\n\nSource: https://example.com/7\n"
    text = f"Subject: Fix it\n---\n{code}-- \n2.39.5\n\n{second}---\n t.py | 2\n\n{test}"
    diff = project.write("patches/fix.diff", text)
    project.recipe("../patches/fix.diff")
    release(project, "1.1", False, **{"y/a": module()})

    project.run("bump")

    assert diff.read_text() == text.replace("x/a.py", "y/a.py").replace(" t.py | 2\n", "")
    assert built(project, "app/y/a.py") == module(c=1)


def test_a_diff_that_the_base_holds_is_put_aside(project):
    patch_of_two_diffs(project)
    release(project, "1.1", module(c=1), extra=module())

    project.run("bump")

    assert (project.folder / "recipes/.topstitch/app/dropped/core.diff").exists()


@pytest.mark.parametrize("core", [module(), module(b=5)], ids=["applies", "rebased"])
def test_a_patch_that_no_longer_fits_is_not_kept(project, core):
    release(project, "1.0", kinds="class Cart: ...\n")
    project.recipe()
    captured(project, "fix", ("d = 0", "from app.kinds import Cart"))
    release(project, "1.1", core, kinds="class Basket: ...\n")
    before = users_files(project)

    (patch,) = project.run("bump", expect=1).json["patches"]
    (status,) = project.run("status").result["patches"]
    table = topstitch("check", project.file, "--newer", expect=1).stdout

    assert (patch["action"], users_files(project)) == ("unfit", before)
    assert [(each["line"], "`Cart`" in each["message"]) for each in patch["findings"]] == [
        (4, True)
    ]
    assert (status["advice"], status["findings"]) == ("rebase", [])
    if core == module():
        assert status["newest"]["findings"] == patch["findings"]
        assert "applied  unfit" in table
    project.recipe({"patch": "../patches/fix", "allow": ["Cart"]})
    assert project.run("bump").json["patches"][0]["findings"][0]["allowed"]


def test_it_says_what_changed_in_the_base(project):
    for tag, python, cuda, torch, user in (
        ("1.0", "3.11", "12.9", "2.9.0", ""),
        ("1.1", "3.12", "13.0", "2.10.0", "1000"),
    ):
        site = f"/usr/local/lib/python{python}/dist-packages"
        env = [f"PATH={SYSTEM_PATH}", f"CUDA_VERSION={cuda}", f"NVIDIA_REQUIRE_CUDA=cuda>={cuda} x"]
        layers = [debian_python(python) | distribution("torch", {}, torch, site), {"a": ""}]
        project.base.image(layers, tag, {"Env": env, "User": user, "Entrypoint": [f"v{tag}"]})
    project.recipe()
    expected = [
        "CUDA: 12.9 -> 13.0",
        "NVIDIA driver: cuda>=12.9 -> cuda>=13.0",
        "entrypoint: v1.0 -> v1.1",
        "user: root -> 1000",
        "Python: 3.11 -> 3.12",
        "torch: 2.9.0 -> 2.10.0",
    ]

    def changes(*flags):
        found = project.run("bump", "--dry-run", *flags).json["bases"][0]["changes"]
        return ["{what}: {old} -> {new}".format(**each) for each in found]

    assert (changes(), changes("--no-compare-files")) == (expected, expected[:4])
    for flags in ([], ["--markdown"]):
        text = topstitch("bump", project.file, "--dry-run", *flags).stdout
        text = text.replace("\\", "").replace("&gt;", ">")
        assert [line for line in expected if line not in text] == []
