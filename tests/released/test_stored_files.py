"""Files that a release wrote still open whole, and its recipe still gives its image."""

import json
import os
import shutil
import tempfile

import pytest
import yaml

from tests.released.bundles import store_bundles
from tests.released.indexed_project import restore_indexed
from tests.released.json_keys import keys_of
from tests.released.scenarios import QUICK_ROLLOUT, serving
from tests.released.snapshots import FOLDER, RELEASES, breaks
from tests.released.stored_files import restore
from tests.support.fleet import states
from tests.support.git_host import GitHost
from tests.support.project import Project, topstitch
from tests.support.promotions import promote
from tests.support.tools import run
from topstitch.files.journal import undo_interrupted


@pytest.fixture(params=RELEASES)
def stored(request):
    return FOLDER / request.param / "stored"


@pytest.fixture
def old(stored, tmp_path, no_docker, monkeypatch):
    """A copy of the project as the release left it."""
    GitHost(
        tmp_path / "host", monkeypatch
    )  # A patch links to a pull request; stay off the network.
    restore(stored / "project", tmp_path / "old")
    return Project(tmp_path / "old")


def publication(project):
    (published,) = json.loads(project.lock.read_text())["published"]
    return published


def as_far_as(released, current):
    """`current` without the keys that were added after `released`."""
    if isinstance(released, dict) and isinstance(current, dict):
        return {key: as_far_as(released[key], current[key]) for key in current if key in released}
    if isinstance(released, list) and isinstance(current, list) and len(released) == len(current):
        return list(map(as_far_as, released, current))
    return current


def test_the_recipe_gives_the_released_digest_and_tags(old):
    released = publication(old)
    old.lock.unlink()
    shutil.rmtree(old.folder / "out")

    result = old.run("publish", "--untested").result

    assert (result["digest"], result["tags"]) == (released["digest"], released["tags"]), (
        "deployments pin this digest, and the same inputs no longer give it"
    )


def test_recipes_and_patches_keep_their_meaning(old):
    written = yaml.safe_load((old.folder / "patches/edits/patch.yaml").read_text())

    patches = {patch["name"]: patch for patch in old.run("status").result["patches"]}

    assert {name: patch["state"] for name, patch in patches.items()} == dict.fromkeys(
        ("edits", "bare", "pr-7", "captured"), "applied"
    )
    edits = patches["edits"]
    assert (edits["summary"], edits["review_by"]) == (written["summary"], written["review_by"])
    assert [link["url"] for link in edits["upstream"]] == written["upstream"]
    assert patches["bare"]["summary"] == "Turn the other setting on"
    assert topstitch("check", old.folder / "recipes/starter.yaml", "--json").result["errors"] == []


def test_the_lock_verifies_pins_and_loses_nothing(old):
    lock, released = json.loads(old.lock.read_text()), publication(old)
    compose = old.write("compose.yaml", {"services": {"app": {"image": "example.test/app"}}})

    assert old.run("verify").result["verdict"] == "verified"
    options = ("--as", "example.test/app", "--untested", "--offline")
    pinned = old.run("pin", compose, *options).result["after"]
    assert pinned == f"example.test/app:{released['tags'][0]}@{released['digest']}"
    old.run("publish", "--untested", "--locked")
    assert as_far_as(lock, json.loads(old.lock.read_text())) == lock


def test_changes_left_in_the_work_tree_are_captured(old):
    old.run("capture", "resumed")

    (diff,) = (old.folder / "patches/resumed").glob("*.diff")
    changed = [line for line in diff.read_text().splitlines() if line.startswith(("-", "+"))]
    assert changed == ["--- a/app/draft.py", "+++ b/app/draft.py", "-third = 0", "+third = 9"]


@pytest.mark.parametrize("image", ["project", "tested"])
def test_labels_and_attestations_are_read_back(stored, tmp_path, image):
    released = json.loads((stored / f"{image}-inspected.json").read_text())
    restore(stored / image / "out", tmp_path / "out")

    done = topstitch("inspect", f"oci:{tmp_path}/out:latest", "--json")

    assert as_far_as(released, done.json) == released
    assert "left out" not in done.stderr


def test_saved_samples_have_the_form_that_is_written_today(stored, tmp_path):
    """No command reads samples; people's own scripts do, old and new files alike."""
    serving(tmp_path)

    for command in ("sweep", "compare"):
        released = json.loads((stored / f"{command}-samples.json").read_text())
        current = json.loads((tmp_path / command / "samples.json").read_text())
        assert current["version"] == released["version"]
        assert breaks(keys_of(command, released), keys_of(command, current)) == []


def test_an_interrupted_rollout_is_finished_from_its_journal(stored, fleet):
    fleet.journal.parent.mkdir(exist_ok=True)
    shutil.copy(stored / "compose.yaml.rollout", fleet.journal)
    entry = json.loads(fleet.journal.read_text())

    done = fleet.rollout(*QUICK_ROLLOUT)

    resumed = done.json["results"][0]
    assert (resumed["service"], resumed["previous"]) == (entry["service"], entry["previous"])
    assert states(done) == {"a": "switched", "b": "current"}
    assert (fleet.calls, fleet.journal.exists()) == (["undrain a"], False)


def stored_by_releases(name):
    return pytest.mark.parametrize(
        "folder", sorted(FOLDER.glob(f"[0-9]*/stored/{name}")), ids=lambda path: path.parts[-3]
    )


@stored_by_releases("indexed")
def test_the_layer_index_still_spares_reading_the_base(folder, project, watched, name, no_docker):
    restore_indexed(folder, project, watched, name)
    (layer,) = project.base.json(project.base.tags()["1.0"]["digest"])["layers"]
    watched.requests.clear()

    done = project.run("check")

    assert (done.states, "warning" in done.stderr) == ({"fix": "applied"}, False)
    assert [path for _, path in watched.requests if layer["digest"] in path] == []


def assert_whole(image, folder):
    """oras checks each blob's digest. `crane validate` takes only gzip layers."""
    copy = tempfile.mkdtemp(dir=folder)
    run("oras", "copy", "--from-plain-http", "--to-oci-layout", image, f"{copy}:copy")


def test_what_a_release_published_is_rebuilt_and_promoted_without_its_base(old, registry, name):
    released = publication(old)
    shutil.rmtree(old.base.path)

    verified = old.run("verify").result
    has_record = ".base" in (old.folder / "out/attestations/index.json").read_text()
    assert (verified["verdict"], verified["notes"] == []) == ("verified", has_record)
    promote(old.file, f"{registry.host}/{name}")
    assert_whole(f"{registry.host}/{name}@{released['digest']}", old.folder)


@pytest.mark.parametrize("release", [*sorted(FOLDER.glob("[0-9]*/stored/bundles")), "this tree"])
def test_bundles_still_fill_a_registry(release, project, registry, name, tmp_path):
    if release == "this tree":
        store_bundles(project, release := tmp_path / "stored")
    released = json.loads((release / "inspected.json").read_text())
    whole, thin = (f"{registry.host}/{name}/{each}" for each in ("whole", "thin"))

    promote(release / "whole.tar", whole)
    promote(release / "without-base.tar", thin, "--base-from", whole)

    for image in (f"{whole}:latest", f"{thin}:latest"):
        assert_whole(image, tmp_path)
        assert as_far_as(released, topstitch("inspect", image, "--json").json) == released
    assert registry.tags(f"{name}/thin") == registry.tags(f"{name}/whole")


@stored_by_releases("interrupted")
def test_an_interrupted_write_is_undone_from_its_journal(folder, tmp_path):
    restore(folder, tmp_path)
    (steps,) = tmp_path.glob(".topstitch-journal-*/steps")
    # The journal knows its own folder by this file's time, which Git does not keep.
    stamp, _ = json.loads(steps.read_text().splitlines()[0])
    os.utime(steps.with_name(".gitignore"), ns=(stamp, stamp))

    undo_interrupted(tmp_path)

    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "removed": "removed\n",
        "moved": "moved\n",
    }
