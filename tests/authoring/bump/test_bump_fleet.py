"""One `bump` for several recipes."""

import shutil
from itertools import count
from pathlib import Path

import pytest
import yaml

from tests.support.authoring import actions, built, git, module, release, users_files
from tests.support.images import TestLayout, distribution
from tests.support.killing import killed_at
from tests.support.project import topstitch

HEAD = "--- a/app/core.py\n+++ b/app/core.py\n"
A = HEAD + "@@ -1,4 +1,4 @@\n-a = 0\n+a = 1\n b = 0\n c = 0\n d = 0\n"
J = HEAD + "@@ -7,4 +7,4 @@\n g = 0\n h = 0\n i = 0\n-j = 0\n+j = 1\n"
LISTED = ["../patches/1-a.patch", "../patches/2-j.patch"]
VARIANT = "extends: common.yaml\nimage: oci:../out\n"


@pytest.fixture
def fleet(project):
    """The recipes app and other extend common.yaml, which has the base and two patches."""
    release(project, "1.0")
    project.write("patches/1-a.patch", A)
    project.write("patches/2-j.patch", J)
    project.write("recipes/common.yaml", {"base": "oci:../base:1.0", "patches": LISTED})
    for name in ("app", "other"):
        project.write(f"recipes/{name}.yaml", VARIANT)
    return project


def bump(project, *arguments, expect=0):
    return topstitch("bump", project.folder / "recipes", *arguments, "--json", expect=expect)


def keys(project, name):
    return yaml.safe_load((project.folder / f"recipes/{name}.yaml").read_text())


def patch_names(project):
    """Those that each recipe applies."""
    results = topstitch("check", project.folder / "recipes", "--json").json["results"]
    return [[p["name"] for p in each["patches"] if p["state"] == "applied"] for each in results]


def test_a_shared_conflict_is_resolved_once_and_written_in_place(fleet):
    """The second recipe has a patch of its own below, so its merge is of other files."""
    release(fleet, "2.0", module(a=1, j=7))
    own = HEAD + "@@ -4,3 +4,3 @@\n d = 0\n-e = 0\n+e = 0  # own\n f = 0\n"
    fleet.write("patches/own.patch", own)
    fleet.write("recipes/own.yaml", {"patches": "../patches/own.patch"})
    fleet.write("patches/2-j.patch", HEAD + "@@ -9,2 +9,2 @@\n i = 0\n-j = 0\n+j = 1\n")
    fleet.write("patches/1-a.patch", HEAD + "@@ -1,2 +1,2 @@\n-a = 0\n+a = 1\n b = 0\n")
    other = VARIANT.replace("common.yaml", "[own.yaml, common.yaml]")
    fleet.write("recipes/other.yaml", other)
    before = users_files(fleet)

    bump(fleet, expect=1)
    (tree,) = fleet.folder.glob("recipes/.topstitch/*/conflicts/*")
    assert users_files(fleet) == before
    (tree / "app/core.py").write_text(module(a=1, j=8))
    git(tree, "add", "-A")
    run = bump(fleet)

    assert actions(run) == {"1-a": "dropped", "2-j": "rebased", "own": "kept"}
    assert [len(patch["recipes"]) for patch in run.json["patches"]] == [2, 2, 1]
    assert keys(fleet, "common") == {"base": "oci:../base:2.0", "patches": LISTED[1:]}
    assert (fleet.file.read_text(), keys(fleet, "other")) == (VARIANT, yaml.safe_load(other))
    assert sorted(file.stem for file in fleet.folder.glob("patches/*")) == ["2-j", "own"]
    assert (patch_names(fleet), tree.exists()) == ([["2-j"], ["own", "2-j"]], False)
    assert not bump(fleet).json["changed"]


def test_none_moves_unless_all_can(fleet):
    release(fleet, "2.0", module(e=7))
    fleet.write("patches/own.patch", HEAD + "@@ -4,3 +4,3 @@\n d = 0\n-e = 0\n+e = 1\n f = 0\n")
    fleet.write("recipes/other.yaml", VARIANT + "patches: ../patches/own.patch\n")
    before = users_files(fleet)

    text = topstitch("bump", fleet.folder / "recipes", expect=1).stdout.splitlines()

    assert users_files(fleet) == before
    assert text[0].endswith("(2 recipes): Nothing was changed, because 1 patch needs you.")
    assert text[3] == "  conflict  own: it does not fit 2.0"
    assert text[4].endswith("recipes/other.yaml")


def test_a_patch_is_forked_only_for_the_base_that_needs_other_text(fleet):
    for tag, core in (("1.0-rocm", module()), ("2.0-rocm", module()), ("2.0", module(h=7))):
        release(fleet, tag, core)
    fleet.write("recipes/other.yaml", VARIANT + "base: oci:../base:1.0-rocm\n")

    bump(fleet)

    assert keys(fleet, "common") == {"base": "oci:../base:2.0", "patches": LISTED}
    assert patch_names(fleet) == [["1-a", "2-j-2.0"], ["1-a", "2-j"]]


def test_a_rebased_patch_is_not_shared_with_a_base_that_needs_more_of_it(fleet):
    fleet.write("patches/1-a.patch", A + J.removeprefix(HEAD))
    fleet.write("recipes/common.yaml", {"base": "oci:../base:1.0", "patches": LISTED[:1]})
    for tag, core in (("1.0-rocm", {}), ("2.0-rocm", {"h": 7}), ("2.0", {"a": 1, "h": 7})):
        release(fleet, tag, module(**core))
    fleet.write("recipes/other.yaml", VARIANT + "base: oci:../base:1.0-rocm\n")

    bump(fleet)

    assert "+a = 1" in topstitch("diff", fleet.folder / "recipes/other.yaml").stdout


def test_a_recipe_that_stays_behind_finds_the_rebased_patch_when_it_follows(fleet):
    for tag, core in (("1.0-rocm", module()), ("2.0-rocm", module(h=7)), ("2.0", module(h=7))):
        release(fleet, tag, core)
    fleet.write("recipes/other.yaml", VARIANT + "base: oci:../base:1.0-rocm\n")

    bump(fleet, "--to", "2.0")
    assert patch_names(fleet) == [["1-a", "2-j-2.0"], ["1-a", "2-j"]]
    bump(fleet, "--to", "2.0-rocm")

    assert patch_names(fleet) == [["1-a", "2-j-2.0"]] * 2
    assert ("patches" in keys(fleet, "app"), "patches" in keys(fleet, "other")) == (False, False)


def test_a_patch_and_its_fork_go_together_when_upstream_takes_them(fleet):
    release(fleet, "2.0", module(h=7))
    fleet.run("bump")
    release(fleet, "3.0", module(j=1))

    bump(fleet)

    assert keys(fleet, "common") == {"base": "oci:../base:3.0", "patches": LISTED[:1]}
    assert (keys(fleet, "app").get("skip"), patch_names(fleet)) == (None, [["1-a"]] * 2)


@pytest.mark.parametrize("patches", [LISTED, ["../patches/*.patch"]])
def test_drop_retires_a_patch_in_the_middle_and_merges_those_above(fleet, patches):
    fleet.write("patches/1-a.patch", J.replace("+j = 1", "+j = 0\n+k = 0").replace("4 @", "5 @"))
    above = "@@ -7,5 +7,5 @@\n g = 0\n-h = 0\n+h = 1\n i = 0\n j = 0\n k = 0\n"
    fleet.write("patches/2-j.patch", HEAD + above)
    fleet.write("recipes/common.yaml", {"base": "oci:../base:1.0", "patches": patches})
    fleet.write("recipes/third.yaml", VARIANT + "skip: [1-a, 2-j]\n")

    assert "Did you mean 1-a?" in bump(fleet, "--drop", "1a", expect=2).stderr
    assert actions(bump(fleet, "--drop", "1-a")) == {"1-a": "dropped", "2-j": "rebased"}

    assert (patch_names(fleet), keys(fleet, "third")["skip"]) == ([["2-j"], ["2-j"], []], ["2-j"])
    assert (fleet.folder / "recipes/.topstitch/app/dropped/1-a.patch").exists()


def test_a_tag_does_not_move_another_projects_image(fleet):
    release(fleet, "2.0")
    files = distribution("app", {"app/__init__.py": "", "app/core.py": module()})
    for tag in ("7.0", "2.0"):
        TestLayout(fleet.folder / "sglang").image([files], tag)
    fleet.write("recipes/other.yaml", VARIANT + "base: oci:../sglang:7.0\n")

    assert "Choose with --base" in bump(fleet, "--to", "2.0", expect=2).stderr
    bump(fleet, "--to", "2.0", "--base", "1.0")

    bases = [keys(fleet, name)["base"] for name in ("common", "other")]
    assert bases == ["oci:../base:2.0", "oci:../sglang:7.0"]


def test_an_unfit_patch_is_corrected_once_in_a_work_tree(fleet):
    release(fleet, "1.0", kinds="class Cart: ...\n")
    fleet.write(
        "patches/2-j.patch", "Why.\n\n" + J.replace("+j = 1", "+from app.kinds import Cart")
    )
    release(fleet, "2.0", module(g=7), kinds="class Basket: ...\n")

    patch = bump(fleet, expect=1).json["patches"][1]
    tree, file = Path(patch["work_tree"]), Path(patch["work_tree"], *patch["conflicts"])
    git(tree, "add", "-A")
    assert bump(fleet, expect=1).json["patches"][1] == patch | {"conflicts": ["app/core.py"]}
    file.write_text(file.read_text().replace("Cart", "Basket"))
    run = bump(fleet)

    assert (patch["action"], run.json["patches"][1]["reason"]) == ("unfit", "with your correction")
    expected = J.replace("g = 0", "g = 7").replace("+j = 1", "+from app.kinds import Basket")
    assert (fleet.folder / "patches/2-j.patch").read_text().replace(" @@ f = 0", " @@") == (
        f"Why.\n\n{expected}"
    )
    assert (patch_names(fleet), tree.exists()) == ([["1-a", "2-j"]] * 2, False)


def test_the_summary_shows_what_changed_in_the_patched_functions_only(fleet):
    def source(first, other):
        steps = "".join(f"    x += {number}\n" for number in range(8))
        return f"def f():\n    x = {first}\n{steps}    return x\n\n\ndef g():\n    return {other}\n"

    release(fleet, "1.0", source(0, 0) + "\n" * 9 + "y = 0\n")
    release(fleet, "2.0", source(5, 0) + "\n" * 9 + "y = 5\n")
    hunk = "@@ -9,3 +9,3 @@\n     x += 6\n-    x += 7\n+    x += 70\n     return x\n"
    fleet.write("patches/1-a.patch", HEAD + hunk)
    fleet.write("recipes/common.yaml", {"base": "oci:../base:1.0", "patches": LISTED[:1]})

    text = topstitch("bump", fleet.folder / "recipes", "--dry-run", "--details").stdout
    summary = topstitch("bump", fleet.folder / "recipes", "--markdown").stdout

    assert ("2 lines differ in the patched code" in text, "+    x = 5" in text) == (True, True)
    assert "| 1-a | kept | it applies |  | all |" in summary
    assert ("-    x = 0\n+    x = 5\n" in summary, "y = 5" in summary) == (True, False)


def test_an_unfit_patch_that_ends_in_an_added_file_is_corrected(fleet):
    release(fleet, "1.0", kinds="class Cart: ...\n")
    release(fleet, "2.0", kinds="class Basket: ...\n")
    fleet.write("patches/shop/shop.py", "from app.kinds import Cart\n")
    entry = fleet.patch("shop", {"file": "app/shop.py", "add": "shop.py"})
    fleet.write("recipes/common.yaml", {"base": "oci:../base:1.0", "patches": [entry]})

    (patch,) = bump(fleet, expect=1).json["patches"]
    Path(patch["work_tree"], "app/shop.py").write_text("from app.kinds import Basket\n")
    git(patch["work_tree"], "add", "-A")

    assert (patch["action"], actions(bump(fleet))) == ("unfit", {"shop": "rebased"})
    assert built(fleet, "app/shop.py") == "from app.kinds import Basket\n"
    assert not bump(fleet).json["changed"]


def test_a_killed_bump_is_undone_from_any_of_its_folders(fleet, tmp_path):
    release(fleet, "2.0", module(h=7))
    far = fleet.write("far/far.yaml", VARIANT.replace("common", "../recipes/common"))
    before, start = users_files(fleet), shutil.copytree(fleet.folder, tmp_path / "start")
    patches = str(fleet.folder / "far/../patches"), str(fleet.folder / "patches")

    def both():
        topstitch("bump", fleet.file.parent, far.parent)

    for point in count():
        # The patch is written by then, and the recipes are not.
        assert killed_at(point, (*patches, str(fleet.folder / "recipes/.common")), both)
        if (fleet.folder / "patches/2-j.patch").read_text() != J:
            break
        shutil.rmtree(fleet.folder)
        shutil.copytree(start, fleet.folder)
    topstitch("check", far)

    assert (users_files(fleet), list(far.parent.iterdir())) == (before, [far])
    both()
    assert list(fleet.folder.glob("*/.topstitch-journal-*")) == []
