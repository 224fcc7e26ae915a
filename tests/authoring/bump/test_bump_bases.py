"""`bump`: which base moves where, and what the recipe and the lock say afterwards."""

import json
import shutil

import pytest
import yaml

from tests.support.authoring import actions, built, captured, module, release, users_files
from tests.support.images import TestLayout, distribution, python_layer
from tests.support.project import topstitch

pytestmark = pytest.mark.usefixtures("no_docker")


def locked(project):
    return {each["base"]: each["digest"] for each in json.loads(project.lock.read_text())["bases"]}


def written(project, key):
    return yaml.safe_load(project.file.read_text())[key]


def test_moves_to_the_newest_release_of_the_family_in_a_registry(project, registry, name):
    digests = {}
    for tag in ("0.26.0-b2", "0.27.0-b1", "1.4", "latest"):
        digests[tag] = release(project, tag, f"tag = {tag!r}\n")["digest"]
        registry.push(project.base, name, tag)
    text = '\ufeff# Ours\r\nbase:   "{}/{}:{}"  # vendor\r\n\r\nimage: oci:../out'
    project.write("recipes/app.yaml", text.format(registry.host, name, "0.26.0-b2"))
    built(project)
    published = json.loads(project.lock.read_text())["published"]

    (move,) = project.run("bump").json["bases"]

    assert project.file.read_bytes() == text.format(registry.host, name, "0.27.0-b1").encode()
    assert locked(project) == {f"{registry.host}/{name}:0.27.0-b1": digests["0.27.0-b1"]}
    assert move["from"].endswith(f":0.26.0-b2@{digests['0.26.0-b2']}")
    assert json.loads(project.lock.read_text())["published"] == published
    project.run("publish", "--untested", "--locked")
    assert not project.run("bump").json["changed"]


@pytest.mark.parametrize("tag", ["1.0", "nightly"])
def test_a_moved_tag_is_resolved_again_and_merged_from_the_locked_digest(project, tag):
    release(project, tag)
    project.recipe(base=f"oci:../base:{tag}")
    captured(project, "fix", ("c = 0", "c = 1"))
    built(project)
    moved = release(project, tag, module(e=5))["digest"]
    assert built(project) == module(c=1)

    assert actions(project.run("bump")) == {"fix": "rebased"}

    assert locked(project) == {f"oci:../base:{tag}": moved}
    assert built(project) == module(c=1, e=5)


def test_a_base_that_was_changed_by_hand_is_merged_from_the_lock(project):
    release(project, "1.0")
    project.recipe()
    captured(project, "fix", ("c = 0", "c = 1"))
    built(project)
    release(project, "2.0", module(e=5))
    project.recipe("../patches/fix", base="oci:../base:2.0")

    assert actions(project.run("bump", "--to", "2.0")) == {"fix": "rebased"}
    assert list(locked(project)) == ["oci:../base:2.0"]


def test_a_digest_in_the_recipe_is_replaced_by_a_digest(project):
    old, new = release(project, "1.0"), release(project, "1.1", module(a=1))
    project.recipe(base=f"oci:../base:1.0@{old['digest']}")
    project.run("bump")
    assert written(project, "base") == f"oci:../base:1.1@{new['digest']}"
    assert not project.run("bump").json["changed"]


def test_paths_given_on_the_command_line_are_written_from_the_recipe(project, monkeypatch):
    release(project, "1.0")
    TestLayout(project.folder / "other").image([distribution("app", {"app/__init__.py": ""})], "7")
    project.recipe()
    monkeypatch.chdir(project.folder)
    topstitch("bump", "recipes/app.yaml", "--to", "oci:other:7")
    assert written(project, "base") == "oci:../other:7"


def test_each_family_moves_but_older_bases_of_one_stay(project):
    for tag in ("1.0", "1.1", "1.2", "1.0-rocm", "1.1-rocm"):
        release(project, tag, f"tag = {tag!r}\n")
    project.recipe(base=[f"oci:../base:{tag}" for tag in ("1.0", "1.1", "1.0-rocm")])

    project.run("bump")

    expected = [f"oci:../base:{tag}" for tag in ("1.0", "1.2", "1.1-rocm")]
    assert written(project, "base") == list(locked(project)) == expected
    assert not project.run("bump").json["changed"]


def test_to_finds_its_base_by_family_or_asks(project):
    for tag in ("1.0", "1.1", "1.2", "1.0-rocm", "1.1-rocm"):
        release(project, tag, f"tag = {tag!r}\n")
    project.recipe(base=[f"oci:../base:{tag}" for tag in ("1.0", "1.1", "1.0-rocm")])

    project.run("bump", "--to", "1.1-rocm")
    assert "--base" in project.run("bump", "--to", "1.2", expect=2).stderr
    assert "already" in project.run("bump", "--to", "1.1", "--base", "1.0", expect=2).stderr
    project.run("bump", "--to", "1.2", "--base", "1.0")

    assert written(project, "base") == [f"oci:../base:{t}" for t in ("1.2", "1.1", "1.1-rocm")]


@pytest.fixture
def two_bases(project):
    release(project, "1.0")
    release(project, "1.1", module(j=1))
    project.recipe(base=["oci:../base:1.0", "oci:../base:1.1"])
    captured(project, "fix", ("c = 0", "c = 1"))


def states(project):
    results = project.run("check").json["results"]
    return [{patch["name"]: patch["state"] for patch in each["patches"]} for each in results]


def test_a_patch_stays_while_one_base_needs_it(project, two_bases):
    release(project, "1.2", module(c=1))
    assert actions(project.run("bump")) == {"fix": "kept"}
    assert states(project) == [{"fix": "applied"}, {"fix": "present"}]


def test_bases_that_need_different_diffs_get_one_each(project, two_bases):
    release(project, "1.2", module(e=5))

    assert actions(project.run("bump")) == {"fix": "rebased"}

    assert written(project, "patches") == [
        {"patch": "../patches/fix", "versions": "<1.2"},
        {"patch": "../patches/fix-1.2", "versions": ">=1.2"},
    ]
    assert states(project) == [{"fix": "applied"}, {"fix-1.2": "applied"}]
    release(project, "1.3", module(e=6))
    run = project.run("bump", "--base", "1.0")
    assert actions(run) == {"fix": "unused", "fix-1.2": "rebased"}
    assert states(project) == [{"fix-1.3": "applied"}, {"fix-1.2": "applied"}]


def test_a_patch_is_limited_to_the_bases_that_have_not_absorbed_it(project, two_bases):
    release(project, "1.2", module(c=1, e=5))
    assert actions(project.run("bump")) == {"fix": "limited"}
    assert states(project) == [{"fix": "applied"}, {}]


def test_a_base_that_moves_out_of_a_patchs_versions_is_named(project, two_bases):
    release(project, "2.0")
    project.recipe({"patch": "../patches/fix", "versions": "<2"}, base=written(project, "base"))
    (patch,) = project.run("bump").json["patches"]
    assert patch["notes"] == ["its `versions` leave out 2.0, which does not get it"]


def test_bases_of_one_version_cannot_be_told_apart(project, two_bases):
    release(project, "1.0-rocm", module(e=5))
    before = users_files(project)
    run = project.run("bump", "--to", "1.0-rocm", "--base", "1.1", expect=1)
    assert "its own recipe" in run.stderr
    assert users_files(project) == before


def test_every_platform_is_rebased_with_one_diff(project):
    for tag, core in (("1.0", module()), ("1.1", module(e=5))):
        files = distribution("app", {"app/__init__.py": "", "app/core.py": core})
        images = [project.base.image([files], None, architecture=cpu) for cpu in ("amd64", "arm64")]
        project.base.index(images, tag)
    project.recipe()
    captured(project, "fix", ("c = 0", "c = 1"))
    assert actions(project.run("bump")) == {"fix": "rebased"}
    assert states(project) == [{"fix": "applied"}]


def test_an_old_base_that_is_gone_matters_only_for_a_merge(project):
    old = release(project, "1.0")
    project.recipe()
    captured(project, "fix", ("c = 0", "c = 1"))
    built(project)
    project.base.blob_path(old["digest"]).unlink()
    shutil.rmtree(project.folder / "out")
    release(project, "1.1", module(j=5))
    release(project, "1.2", module(e=5))

    assert "nothing to merge" in project.run("bump", expect=1).stderr
    assert actions(project.run("bump", "--to", "1.1")) == {"fix": "kept"}


@pytest.mark.parametrize(("to", "code"), [("9.9", 3), ("Not/An Image", 2)])
def test_a_wrong_target_changes_nothing(project, to, code):
    release(project, "1.0")
    project.recipe()
    before = users_files(project)
    assert to in project.run("bump", "--to", to, expect=code).stderr
    assert users_files(project) == before


def test_wheels_are_locked_for_the_new_base_and_their_patches_kept(project):
    release(project, "1.0", below=[python_layer()])
    release(project, "1.1", module(a=1), below=[python_layer()])
    project.recipe(install="six==1.17.0")
    captured(project, "six", ('"1.17.0"', '"1.17.0+ours"'), file="six.py")

    assert actions(project.run("bump")) == {"six": "kept"}

    project.run("publish", "--untested", "--locked")
    assert "+ours" in built(project, "six.py")
    assert not project.run("bump").json["changed"]
