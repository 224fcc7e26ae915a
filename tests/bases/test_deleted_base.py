"""The vendor deletes the base after an image was published on it."""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.attestations import SETTINGS, write_patch, write_recipe, write_two_platforms
from tests.support.authoring import module, release
from tests.support.project import Project, topstitch
from tests.support.promotions import delete_manifest, promote, publish
from tests.support.tools import run

CONFIG = {"env": {"MODE": "fast"}, "labels": {"build": "{{ inputs }}"}, "entrypoint": ["serve"]}


@pytest.fixture
def fresh_machine(tmp_path_factory, monkeypatch, no_docker):
    return lambda: monkeypatch.setenv("TOPSTITCH_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def delete_base(project, watched, name, fresh_machine):
    def delete(status=404):
        gone = f"/v2/{name}/base/"
        watched.before = lambda method, path: status if path.startswith(gone) else None
        fresh_machine()

    return delete


def as_an_earlier_release_left_it(registry, name, image, digest):
    record = run("crane", "digest", f"{image}:sha256-{digest[7:]}.base").strip()
    delete_manifest(registry, f"{name}/app", record)


@pytest.mark.parametrize(("platforms", "status"), [(1, 404), (2, 403)])
def test_every_command_gives_the_same_digests(
    project, watched, name, delete_base, tmp_path, platforms, status
):
    if platforms == 2:
        write_two_platforms(project)
    image = write_recipe(project, watched, name, config=CONFIG)
    first = publish(project)
    twin = Project(shutil.copytree(project.folder, tmp_path / "twin"))
    base = f"{watched.host}/{name}/base:1.0"
    write_recipe(twin, base=base)
    expected = publish(twin, "mended")["digest"]
    delete_base(status)

    checked = project.run("check")
    assert (checked.states, f"reading it from {image}@" in checked.stderr) == (
        {"fix": "applied"},
        True,
    )
    assert project.run("verify").result["verdict"] == "verified"
    assert publish(project)["digest"] == first["digest"]
    write_recipe(project, base=base, image=image)
    assert publish(project, "mended")["digest"] == expected
    delete_manifest(watched, f"{name}/app", first["digest"])
    delete_base(status)
    assert project.run("verify").result["verdict"] == "verified"
    run("crane", "validate", "--remote", f"{image}@{expected}")


@pytest.mark.parametrize("has_record", [True, False])
def test_bump_still_has_the_old_text_to_merge_with(
    project, registry, name, fresh_machine, has_record
):
    lines = [f"line {number}\n" for number in range(9)]
    project.base.image([{SETTINGS: "".join(lines)}])
    project.base.image([{SETTINGS: "".join(lines).replace("line 2", "second")}], "2.0")
    context = "".join(f" {line}" for line in lines[1:4])
    after = "".join(f" {line}" for line in lines[5:8])
    hunk = f"@@ -2,7 +2,7 @@\n{context}-line 4\n+fixed\n{after}"
    diff = project.write("patches/fix.diff", f"--- a{SETTINGS}\n+++ b{SETTINGS}\n{hunk}")
    base, image = registry.push(project.base, f"{name}/base"), f"{registry.host}/{name}/app"
    project.recipe("../patches/fix.diff", base=base, image=image)
    published = project.run("publish", "--untested").result
    registry.push(project.base, f"{name}/base", "2.0")
    delete_manifest(registry, f"{name}/base", published["base"].rpartition("@")[2])
    if not has_record:
        as_an_earlier_release_left_it(registry, name, image, published["digest"])
    fresh_machine()

    bumped = project.run("bump", "--no-reproduce")

    assert "not compared" not in bumped.stderr
    assert " second\n" in diff.read_text()
    assert project.run("check").states == {"fix": "applied"}


@pytest.mark.parametrize("shape", ["one platform", "two platforms", "no history"])
def test_an_image_without_a_record_rebuilds_itself_and_nothing_new(
    project, watched, name, delete_base, shape
):
    if shape == "two platforms":
        write_two_platforms(project)
    if shape == "no history":
        project.base.image([{SETTINGS: "broken"}], extra={"history": None})
    image = write_recipe(project, watched, name, config=CONFIG)
    first = publish(project)
    as_an_earlier_release_left_it(watched, name, image, first["digest"])
    delete_base()

    assert project.run("check").states == {"fix": "applied"}
    verified = project.run("verify").result
    assert (verified["verdict"], "base is gone" in verified["notes"][0]) == ("verified", True)
    again = publish(project)
    assert (again["digest"], again["tags"]) == (first["digest"], first["tags"])
    write_patch(project, "mended")
    assert project.run("verify", expect=1).result["verdict"] == "differs"
    assert "own config is lost" in project.run("publish", "--untested", expect=1).stderr


def test_a_record_of_another_base_is_not_believed(project, watched, name, delete_base, tmp_path):
    other = Project(tmp_path / "other")
    theirs = write_recipe(other, watched, f"{name}x")
    record = f"{theirs}:sha256-{publish(other)['digest'][7:]}.base"
    image = write_recipe(project, watched, name)
    digest = publish(project)["digest"]
    run("crane", "copy", record, f"{image}:sha256-{digest[7:]}.base")
    delete_base()

    assert project.run("verify").result["digest"] == digest
    write_patch(project, "mended")
    project.run("publish", "--untested", expect=1)


def test_the_copy_in_production_serves_too(project, watched, name, delete_base):
    image = write_recipe(project, watched, name)
    digest = publish(project)["digest"]
    promote(project.file, f"{watched.host}/{name}/prod")
    delete_manifest(watched, f"{name}/app", digest)
    delete_base()

    assert f"{name}/prod@{digest}" in project.run("check").stderr
    delete_manifest(watched, f"{name}/prod", digest)
    lost = topstitch("verify", project.file, expect=3)
    assert "is gone" in lost.stderr
    assert f"published {image}@{digest}" in lost.stdout


def test_a_layout_outlives_its_base(project, fresh_machine):
    write_recipe(project)
    publish(project)
    shutil.rmtree(project.base.path)
    fresh_machine()

    publish(project, "mended")

    assert len(json.loads(project.lock.read_text())["published"]) == 2
    assert project.run("verify").result["verdict"] == "verified"


@pytest.mark.parametrize(("variable", "is_recorded"), [("HF_TOKEN", False), ("MODE", True)])
def test_the_record_reveals_no_credential_that_the_recipe_removed(project, variable, is_recorded):
    project.base.image([{SETTINGS: "broken"}], config={"Env": [f"{variable}=earlier-value"]})
    write_recipe(project, config={"env": {variable: ""}})

    said = project.run("publish", "--untested").stderr

    files = filter(Path.is_file, (project.folder / "out").rglob("*"))
    assert any(b"earlier-value" in file.read_bytes() for file in files) is is_recorded
    assert ("would reveal" in said) is not is_recorded


@pytest.mark.parametrize("is_locked", [True, False])
def test_a_recipe_that_published_nothing_reads_the_base_from_one_beside_it(
    project, registry, name, fresh_machine, is_locked
):
    release(project, "1.0")
    release(project, "2.0", module(b=7))
    hunk = "@@ -2,5 +2,5 @@\n b = 0\n c = 0\n-d = 0\n+d = 1\n e = 0\n f = 0\n"
    diff = project.write("patches/fix.diff", f"--- a/app/core.py\n+++ b/app/core.py\n{hunk}")
    base, image = registry.push(project.base, f"{name}/base"), f"{registry.host}/{name}/app"
    project.recipe("../patches/fix.diff", base=base, image=image)
    digest = project.run("publish", "--untested").result["base"].rpartition("@")[2]
    new = project.write("recipes/a-new.yaml", project.file.read_text() + "tags: [new]\n")
    project.write("recipes/Cargo.lock", "version = 3\n")
    if is_locked:
        locked = {"base": base, "digest": digest}
        project.write("recipes/a-new.lock", json.dumps({"bases": [locked]}))
    registry.push(project.base, f"{name}/base", "2.0")
    delete_manifest(registry, f"{name}/base", digest)
    fresh_machine()

    assert topstitch("check", new, "--json").result["base"] == f"{base}@{digest}"
    bumped = topstitch("bump", new.parent, "--no-reproduce")

    assert " b = 7\n" in diff.read_text()
    assert [bumped.stderr.count(text) for text in ("warning", "Listing the tags")] == [1, 1]


@pytest.mark.parametrize("has_record", [True, False])
def test_export_names_the_real_base_and_says_that_it_is_gone(
    project, watched, name, delete_base, tmp_path, has_record
):
    image = write_recipe(project, watched, name, config=CONFIG)
    first = publish(project)
    if not has_record:
        as_an_earlier_release_left_it(watched, name, image, first["digest"])
    delete_base()

    exported = topstitch("export", project.file, "--output", tmp_path / "export")

    assert f"ARG BASE={first['base']}\n" in (tmp_path / "export/Dockerfile").read_text()
    assert "cannot be pulled now" in exported.stderr
