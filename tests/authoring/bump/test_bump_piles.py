"""`bump` and `capture` on recipes that share files and list patches by globs."""

import pytest
import yaml

from tests.support.authoring import actions, built, captured, module, release, users_files
from tests.support.project import topstitch
from topstitch.recipe.recipe import load_recipe

HEAD = "--- a/app/core.py\n+++ b/app/core.py\n"
A = HEAD + "@@ -1,4 +1,4 @@\n-a = 0\n+a = 1\n b = 0\n c = 0\n d = 0\n"
J = HEAD + "@@ -7,4 +7,4 @@\n g = 0\n h = 0\n i = 0\n-j = 0\n+j = 1\n"
GLOBBED = ["../patches/*.patch"]
LISTED = ["../patches/1-a.patch", "../patches/2-j.patch"]


@pytest.fixture
def team(project):
    """2.0 holds the first patch, and needs the second rebased."""
    release(project, "1.0")
    release(project, "2.0", module(a=1, g=7))
    project.write("patches/1-a.patch", A)
    project.write("patches/2-j.patch", J)
    return project


def keys(file):
    return yaml.safe_load(file.read_text())


def states(file):
    return topstitch("check", file, "--json").states


@pytest.mark.parametrize("patches", [GLOBBED, LISTED])
def test_what_another_variant_extends_stays_and_is_overridden(team, patches):
    shared = {"base": "oci:../base:1.0", "patches": patches}
    common = team.write("recipes/common.yaml", shared)
    variant = "extends: common.yaml\nimage: oci:../out\n"
    other = team.write("recipes/other.yaml", variant)
    team.write("recipes/app.yaml", variant)

    assert actions(team.run("bump", "--to", "2.0")) == {"1-a": "dropped", "2-j": "rebased"}

    assert built(team) == module(a=1, g=7, j=1)
    assert keys(common) == shared
    assert states(other) == {"1-a": "applied", "2-j": "applied"}
    own = keys(team.file)
    assert (own["base"], own["skip"]) == ("oci:../base:2.0", ["1-a"])
    assert [entry["replaces"] for entry in own["patches"]] == ["2-j"]

    release(team, "3.0", module(a=1, g=7, j=1))
    assert actions(team.run("bump", "--to", "3.0")) == {"2-j-2.0": "dropped"}
    assert load_recipe(team.file).patches == ()


@pytest.mark.parametrize(("patches", "left"), [(GLOBBED, GLOBBED), (LISTED, LISTED[1:])])
def test_a_file_that_no_other_recipe_extends_is_changed_itself(team, patches, left):
    common = team.write("shared/common.yaml", {"base": "oci:../base:1.0", "patches": patches})
    own = "extends: ../shared/common.yaml\nimage: oci:../out\n"
    team.write("recipes/app.yaml", own)

    team.run("bump", "--to", "2.0")

    assert keys(common) == {"base": "oci:../base:2.0", "patches": left}
    assert team.file.read_text() == own
    assert [file.name for file in team.folder.glob("patches/*")] == ["2-j.patch"]
    assert built(team) == module(a=1, g=7, j=1)


def test_a_glob_goes_with_its_last_patch(team):
    release(team, "3.0", module(a=1, j=1))
    team.recipe(*GLOBBED)
    team.run("bump", "--to", "3.0")
    assert keys(team.file)["patches"] == []


def test_bases_that_need_different_forms_of_a_globbed_patch(team):
    release(team, "0.9")
    team.recipe(*GLOBBED, base=["oci:../base:0.9", "oci:../base:1.0"])
    team.run("bump", "--base", "1.0", "--to", "2.0")
    results = team.run("check").json["results"]
    assert [[patch["name"] for patch in each["patches"]] for each in results] == [
        ["1-a", "2-j"],
        ["1-a", "2-j-2.0"],
    ]


def test_a_recipe_that_another_extends_for_its_own_base_is_left_alone(team):
    team.recipe(*LISTED)
    team.write("recipes/other.yaml", {"extends": "app.yaml", "base": "oci:../base:1.0"})
    before = users_files(team)
    assert "other.yaml extends this recipe" in team.run("bump", "--to", "2.0", expect=2).stderr
    assert users_files(team) == before


def test_a_recipe_that_inherits_the_base_moves_along(team):
    team.recipe(*LISTED)
    other = team.write("recipes/other.yaml", {"extends": "app.yaml", "tags": "debug"})
    assert "other.yaml takes its base" in team.run("bump", "--to", "2.0").stderr
    assert states(other) == {"2-j": "applied"}


def test_a_captured_patch_joins_only_its_own_recipe(team):
    team.write("recipes/common.yaml", {"patches": ["../patches/*"], "image": "oci:../out"})
    other = team.write("recipes/other.yaml", {"extends": "common.yaml", "base": "oci:../base:1.0"})
    team.recipe(extends="common.yaml")
    captured(team, "mine", ("e = 0", "e = 5"))
    assert list(states(team.file)) == ["1-a", "2-j", "mine"]
    assert list(states(other)) == ["1-a", "2-j"]


@pytest.mark.parametrize("name", ["0-first", "3-last"])
def test_a_captured_patch_comes_last_under_the_recipes_own_glob(team, name):
    team.recipe("../patches/*")
    captured(team, name, ("a = 1", "a = 2"))
    assert list(states(team.file)) == ["1-a", "2-j", name]
