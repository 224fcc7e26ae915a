"""Recipes that share files, list patches by globs, and choose them by installed versions."""

import pytest

from tests.support.images import distribution
from tests.support.project import topstitch
from topstitch.errors import InputError
from topstitch.recipe.recipe import load_recipe, load_recipes
from topstitch.recipe.versions import Versions


def diff(name):
    return f"--- /dev/null\n+++ b/etc/{name}\n@@ -0,0 +1 @@\n+{name}\n"


@pytest.fixture
def pile(project):
    for name in ("02-b", "01-a", "03-c"):
        project.write(f"patches/all/{name}.patch", diff(name))
    project.write("patches/all/README.md", "Not a patch.")
    project.write("patches/rocm/02-b.patch", diff("rocm"))
    return project


def names(file):
    return [patch.name for patch in load_recipe(file).patches]


def error_of(file):
    with pytest.raises(InputError) as raised:
        load_recipe(file)
    return "\n".join(f"{each.place} {each.message} {each.remedy}" for each in raised.value.problems)


def test_lists_are_appended_mappings_merged_and_paths_stay_with_their_file(pile):
    pile.write("shared/deep/build.sh", "")
    common = {
        "image": "oci:out",
        "patches": "../../patches/all/*",
        "run": {"command": "sh build.sh", "files": "build.sh"},
        "config": {"env": ["A=1", "B=1"], "entrypoint": ["old", "x"]},
        "profiles": {"gpu": {"mounts": ["./models:/models", "cache:/cache"]}},
    }
    pile.write("shared/deep/common.yaml", common)
    own = {
        "extends": "../shared/deep/common.yaml",
        "base": "oci:../base:1.0",
        "patches": [{"patch": "../patches/rocm/02-b.patch", "name": "rocm"}],
        "run": "true",
        "config": {"env": {"B": "2"}, "entrypoint": ["new"]},
    }
    recipe = load_recipe(pile.write("recipes/app.yaml", own))

    assert [patch.name for patch in recipe.patches] == ["01-a", "02-b", "03-c", "rocm"]
    assert recipe.keys.run == ("sh build.sh", "true")
    assert recipe.keys.steps[0].files[0].samefile(pile.folder / "shared/deep/build.sh")
    assert recipe.destination.folder.resolve() == pile.folder / "shared/deep/out"
    assert recipe.keys.config.env == {"A": "1", "B": "2"}
    assert list(recipe.keys.config.entrypoint) == ["new"]
    assert "shared/deep/models" in str(recipe.keys.profiles["gpu"].mounts[0])
    assert "shared" not in str(recipe.keys.profiles["gpu"].mounts[1])


def test_a_variant_skips_and_replaces_in_place(pile):
    pile.write("recipes/common.yaml", {"patches": ["../patches/all/*.patch"]})
    rocm = {"patch": "../patches/rocm/02-b.patch", "name": "rocm", "replaces": "02-b"}
    pile.recipe(rocm, extends="common.yaml", skip=["01-a"])
    assert names(pile.file) == ["rocm", "03-c"]
    assert [recipe.name for recipe in load_recipes(pile.file.parent)] == ["app"]


def test_a_file_that_two_parents_extend_counts_once(pile):
    pile.write("recipes/root.yaml", {"patches": ["../patches/all/01-a.patch"]})
    for name in ("left", "right"):
        pile.write(f"recipes/{name}.yaml", {"extends": "root.yaml"})
    assert names(pile.recipe(extends=["left.yaml", "right.yaml"])) == ["01-a"]


@pytest.mark.parametrize(
    ("common", "said"),
    [
        ("extends: app.yaml", "common.yaml:1 `extends` makes a cycle: app.yaml -> common.yaml ->"),
        ("extends: comon.yaml", "Did you mean common.yaml?"),
        ("- a", "must be a mapping"),
        ("tags: a\npatches: ../patches/*.diff", "common.yaml:2 ../patches/*.diff matches no patch"),
        ("patches: ../**/*.patch", "cannot hold `**`"),
        ("patches: {patch: ../patches/all/*, name: x}", "a glob cannot have `name`"),
        ("patches: ../patches/*/02-b.patch", "a second patch is named 02-b"),
        ("patches: {patch: ../patches/all/01-a.patch, replaces: x}", "no earlier patch is named x"),
        ("patches: {patch: ../patches/all/*, versions: vllm}", "not a version range"),
        ("\n\nruns: x", "Did you mean `run`?"),
        ("run: {command: x, after: packages}", "common.yaml:1"),
        ("run: {command: x, files: [absent.sh]}", "absent.sh"),
    ],
)
def test_mistakes_name_the_file_that_holds_them(pile, common, said):
    pile.write("recipes/common.yaml", common)
    assert said in error_of(pile.recipe(extends="common.yaml"))


def test_extending_gives_the_digest_of_the_recipe_written_out_and_is_attested(pile):
    pile.base.image([{"/etc/conf": ""}])
    pile.recipe(*(f"../patches/all/{name}.patch" for name in ("01-a", "02-b", "03-c")))
    written_out = pile.run("publish", "--untested").result["digest"]
    pile.write("recipes/common.yaml", {"patches": ["../patches/all/*"]})
    pile.recipe(extends="common.yaml")

    assert pile.run("publish", "--untested").result["digest"] == written_out
    blobs = (pile.folder / "out/attestations/blobs/sha256").iterdir()
    assert any(b'"common.yaml"' in blob.read_bytes() for blob in blobs)


@pytest.mark.parametrize(
    ("version", "holding"),
    [
        ("0.26.0rc1", {">=0.26", "==0.26.0"}),
        ("0.26.0+cu129", {">=0.26", "==0.26.0", ">=0.26.0rc2"}),
        ("0.26.0.post1", {">=0.26", "==0.26.0", "==0.26.0.post1", ">=0.26.0rc2"}),
        ("0.25.1", {"<0.26"}),
    ],
)
def test_versions_with_a_suffix(version, holding):
    ranges = ["<0.26", ">=0.26", "==0.26.0", "==0.26.0.post1", ">=0.26.0rc2"]
    assert {each for each in ranges if Versions.parse(f"vllm{each}").holds(version)} == holding


def test_the_installed_version_chooses_patches_whatever_the_tag(pile):
    server = distribution("server", {"server/__init__.py": ""}, version="0.26.1rc1")
    pile.base.image([{**server, "/etc/conf": ""}], tag="nightly")
    ranges = {"01-a": "server>=0.26", "02-b": "Server < 0.26", "03-c": "flash-attn>=2"}
    entries = ({"patch": f"../patches/all/{n}.patch", "versions": v} for n, v in ranges.items())
    pile.recipe(*entries, base="oci:../base:nightly")

    run = pile.run("check")

    assert run.states == {"01-a": "applied"}
    assert [each["name"] for each in run.result["left_out"]] == ["02-b", "03-c"]
    assert "left out  02-b: it is for Server<0.26, and the image has Server 0.26.1rc1" in (
        topstitch("check", pile.file).stdout
    )
    pile.recipe({"patch": "../patches/all/*", "versions": "sever>=1"}, base="oci:../base:nightly")
    assert "Did you mean server?" in pile.run("check", expect=2).stderr


def test_an_entry_adds_to_what_its_patch_allows(project):
    patch = project.patch("p", {"file": "/a", "replace": "a", "with": "b"}, allow=["syntax"])
    recipe = load_recipe(project.recipe({"patch": patch, "allow": [{"bad-call": "load"}]}))
    assert recipe.patches[0].allow == ("syntax", "bad-call load")
