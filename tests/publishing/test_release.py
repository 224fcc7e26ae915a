"""Only a tested digest gets a tag, and a publish that stops leaves things as they were."""

import json
import re
import signal
import subprocess

import pytest

from tests.support.attestations import (
    SETTINGS,
    commit_all,
    discovered,
    documents,
    write_patch,
    write_recipe,
)
from tests.support.images import python_layer
from tests.support.project import TOPSTITCH, topstitch
from tests.support.tools import run

FLOATING = {"floating_tags": ["stable"]}


def publish(project, *options, expect=0):
    return project.run("publish", "--untested", *options, expect=expect).result


def state(project, registry, name):
    """The lock, and the digest behind each tag that a deployment could name."""
    tags = [tag for tag in registry.tags(f"{name}/app") if not tag.startswith("sha256-")]
    digests = {tag: run("crane", "digest", f"{registry.host}/{name}/app:{tag}") for tag in tags}
    return project.lock.read_bytes(), digests


@pytest.mark.parametrize(
    ("engine", "smoke", "code", "outcome"),
    [
        ("docker", {"run": "exit 1"}, 1, "failed"),
        ("docker", {"run": "true", "devices": ["/dev/no-such-gpu"]}, 3, "skipped"),
        ("no_docker", {"run": "true"}, 3, "skipped"),
    ],
    ids=["failing test", "no device", "no Docker"],
)
def test_a_test_that_does_not_pass_leaves_the_registry_and_lock_alone(
    request, project, watched, name, engine, smoke, code, outcome
):
    request.getfixturevalue(engine)
    write_recipe(
        project, watched, name, [python_layer()], smoke={"name": "it", **smoke}, **FLOATING
    )
    publish(project)
    before = state(project, watched, name)
    write_patch(project, "second")
    watched.requests.clear()

    stopped = project.run("publish", "--force", expect=code)

    assert (stopped.outcomes["it"], stopped.result["published"]) == (outcome, False)
    assert watched.writes == []
    assert state(project, watched, name) == before


def test_a_conflict_leaves_the_registry_and_lock_alone(project, watched, name):
    write_recipe(project, watched, name, **FLOATING)
    publish(project)
    before = state(project, watched, name)
    project.patch("fix", {"file": SETTINGS, "replace": "absent", "with": "other"})
    watched.requests.clear()

    assert project.run("publish", "--untested", expect=1).states == {"fix": "conflict"}

    assert watched.writes == []
    assert state(project, watched, name) == before


@pytest.mark.parametrize(
    "moment",
    [r"blobs/uploads/.", r"manifests/sha256:", r"manifests/sha256-", r"manifests/1\.0-"],
    ids=["in a blob", "at the manifest", "among the attestations", "at the first tag"],
)
def test_a_kill_in_mid_push_moves_no_tag_and_the_next_publish_finishes(
    project, watched, name, moment
):
    image = write_recipe(project, watched, name, **FLOATING)
    publish(project)
    before = state(project, watched, name)
    write_patch(project, "second")

    def kill(method, path):
        if method == "PUT" and re.search(moment, path):
            process.kill()
            return 500
        return None

    watched.before = kill
    process = subprocess.Popen([*TOPSTITCH, "publish", "--untested", project.file])
    assert process.wait() == -signal.SIGKILL

    assert state(project, watched, name) == before
    watched.before = lambda method, path: None
    digest = publish(project)["digest"]
    assert run("crane", "digest", f"{image}:stable").strip() == digest
    assert set(documents(image, digest)) == {"provenance", "untested", "pedigree"}
    run("crane", "validate", "--remote", f"{image}:stable")


def test_base_blobs_are_mounted_then_skipped_and_tags_move_last(project, watched, name):
    write_recipe(project, watched, name, **FLOATING)
    (layer,) = project.base.json(project.base.tags()["1.0"]["digest"])["layers"]
    hashed = layer["digest"].removeprefix("sha256:")
    watched.requests.clear()

    tags = publish(project)["tags"]

    ((method, path),) = [request for request in watched.writes if hashed in request[1]]
    assert (method, "mount=" in path) == ("POST", True)
    assert watched.writes[-2:] == [("PUT", f"/v2/{name}/app/manifests/{tag}") for tag in tags]
    write_patch(project, "second")
    watched.requests.clear()
    publish(project)
    assert not [request for request in watched.writes if hashed in request[1]]


def test_a_tag_that_does_not_read_back_is_not_recorded(project, watched, name):
    write_recipe(project, watched, name, tags=["v1"])
    watched.before = lambda method, path: 201 if (method, path[-3:]) == ("PUT", "/v1") else None

    result = publish(project, expect=3)

    assert "the tag v1 names" in result["errors"][0]["message"]
    assert not result["published"]
    assert not project.lock.exists()


def test_a_registry_that_refuses_attestations_gets_no_tag_unless_they_are_off(
    project, watched, name
):
    write_recipe(project, watched, name, tags=["v1"])
    watched.before = lambda method, path: 400 if method == "PUT" and "/sha256-" in path else None

    assert "attestations: false" in publish(project, expect=3)["errors"][-1]["remedy"]
    assert watched.tags(f"{name}/app") == []

    write_recipe(project, watched, name, tags=["v1"], attestations=False)
    publish(project)
    assert watched.tags(f"{name}/app") == ["v1"]


def test_publishing_again_writes_nothing_even_at_another_commit(project, watched, name):
    write_recipe(project, watched, name, **FLOATING)
    commit_all(project.folder)
    first = publish(project)
    commit_all(project.folder)
    project.write("notes.txt", "unrelated")
    written = project.lock.stat().st_mtime_ns
    watched.requests.clear()

    assert publish(project) == first

    assert watched.writes == []
    assert project.lock.stat().st_mtime_ns == written


def test_publishing_to_a_layout_again_changes_no_file(project):
    def files():
        found = (project.folder / "out").rglob("*")
        return {path: path.read_bytes() for path in found if path.is_file()}

    write_recipe(project)
    publish(project)
    before = files()
    publish(project)
    assert files() == before


def test_a_tested_publish_adds_its_record_once_and_is_never_taken_back(
    project, registry, docker, name
):
    image = write_recipe(project, registry, name)
    digest = publish(project)["digest"]

    project.run("publish")
    attached = discovered(image, digest)
    project.run("publish")
    publish(project)

    assert set(documents(image, digest)) == {"provenance", "untested", "pedigree", "tests"}
    assert discovered(image, digest) == attached
    assert [each["tested"] for each in json.loads(project.lock.read_text())["published"]] == [True]
    assert topstitch("inspect", f"{image}@{digest}", "--json").json["tested"] is True


def test_a_taken_tag_is_refused_before_any_push_and_moves_with_force(project, watched, name):
    image = write_recipe(project, watched, name, tags=["{{ inputs }}", "v1"], **FLOATING)
    first = publish(project)["digest"]
    before = state(project, watched, name)
    write_patch(project, "second")
    watched.requests.clear()

    (error,) = publish(project, expect=1)["errors"]

    assert error["message"] == f"the tag {image}:v1 already names {first}"
    assert "--force" in error["remedy"]
    assert watched.writes == []
    assert state(project, watched, name) == before
    second = publish(project, "--force")["digest"]
    assert run("crane", "digest", f"{image}:v1").strip() == second != first


def test_a_tag_taken_during_the_push_is_left_to_the_other_job(project, watched, registry, name):
    image = write_recipe(project, watched, name, tags=["v1"])
    rival = f"{registry.host}/{name}/base:1.0"

    def take(method, path):
        if method == "PUT" and "/manifests/sha256:" in path:
            run("crane", "copy", rival, f"{registry.host}/{name}/app:v1")

    watched.before = take
    publish(project, expect=1)

    assert run("crane", "digest", f"{image}:v1") == run("crane", "digest", rival)
    assert not project.lock.exists()


def test_a_floating_tag_moves_and_the_earlier_image_keeps_its_own(project, registry, name):
    image = write_recipe(project, registry, name, **FLOATING)
    first = publish(project)
    write_patch(project, "second")
    second = publish(project)

    assert run("crane", "digest", f"{image}:stable").strip() == second["digest"]
    assert run("crane", "digest", f"{image}:{first['tags'][0]}").strip() == first["digest"]
    history = [each["digest"] for each in json.loads(project.lock.read_text())["published"]]
    assert history == [second["digest"], first["digest"]]


def test_a_layout_refuses_a_taken_tag_too(project):
    write_recipe(project, tags=["v1"])
    publish(project)
    write_patch(project, "second")
    publish(project, expect=1)
    assert publish(project, "--force")["published"]


def test_two_images_of_one_run_cannot_share_a_tag(project):
    for tag in ("1.0", "2.0"):
        project.base.image([{SETTINGS: f"broken {tag}"}], tag)
    write_recipe(project, base=["oci:../base:1.0", "oci:../base:2.0"], **FLOATING)

    first, second = project.run("publish", "--untested", "--force", expect=2).json["results"]

    assert (first["published"], second["published"]) == (True, False)
    assert "{{ base.tag }}" in second["errors"][0]["remedy"]


def test_two_images_cannot_share_a_tag_in_the_layout_that_build_writes(project):
    project.base.image([{SETTINGS: "slow"}])
    for name in ("one", "two"):
        keys = {"base": "oci:../base:1.0", "image": f"example.com/{name}", "tags": "stable"}
        project.write(f"recipes/{name}.yaml", {**keys, "config": {"env": {"NAME": name}}})
    recipes, layout = project.folder / "recipes", project.folder / "layout"

    built = topstitch("build", recipes, "--no-smoke", "--output", layout, "--json", expect=2)

    first, second = built.json["results"]
    assert "also has the tag" in second["errors"][0]["message"]
    (tagged,) = json.loads((layout / "index.json").read_text())["manifests"]
    assert tagged["digest"] == first["digest"]
