"""Reading a base from the daemon that holds it, and loading the result there."""

import os
from contextlib import suppress

import pytest
from docker.errors import APIError

from tests.support.images import SITE, Item, distribution, folder, layer, tar_of
from topstitch.bases.reader import BaseReader
from topstitch.engine import loading
from topstitch.engine.held_layers import HeldImage
from topstitch.oci.reference import Reference
from topstitch.progress import SILENT
from topstitch.store.cache import Cache

HOSTS_EDIT = {"file": "/etc/hosts", "replace": "vendor", "with": "ours"}


@pytest.fixture
def pulled(job, front, registry, docker, name):
    """A base with what a container's files would misreport, and the digest built without Docker."""
    lower = {
        "/etc/hosts": "127.0.0.1 vendor\n",
        "/opt": folder(0o750, owner=(7, 8), xattrs={"user.note": "kept"}),
        "/opt/venv/pyvenv.cfg": f"version = 3.11.2\nname = {name}\n",
        "/opt/venv/bin/python3": b"\0",
        f"{SITE}/app/__pycache__/core.cpython-310.pyc": b"\0",
    }
    top = distribution("app", {"app/__init__.py": f"# {name}\n", "app/core.py": "answer = 41\n"})
    top[f"{SITE}/app/core.py"] = Item("answer = 41\n", xattrs={"user.origin": "vendor"})
    top["/big"] = b"\0" + os.urandom(1_500_000)
    image = job.project.base.image([lower, layer(tar_of(top, parents=False))])
    registry.push(job.project.base, f"{name}/base")
    job.keys |= {"base": f"{front.host}/{name}/base:1.0", "layer_index": False}
    edit = {"file": "app/core.py", "replace": "41", "with": "42"}
    job.project.recipe(job.project.patch("fix", edit, HOSTS_EDIT), **job.keys)
    job.layers = "|".join(
        each["digest"] for each in job.project.base.json(image["digest"])["layers"]
    )
    digest = job.publish()
    assert len(front.seen(f"GET .*({job.layers})")) == 2
    for file in job.cache_files():
        file.unlink()
    docker.api.pull(job.keys["base"])
    front.requests.clear()
    yield digest
    with suppress(APIError):
        docker.api.remove_image(job.keys["base"])


def test_same_digest_through_one_save(job, front, pulled):
    assert job.publish() == pulled
    assert front.seen(f"GET .*({job.layers})") == []
    assert job.last.stderr.count("Reading the base from Docker") == 1


def test_wrong_bytes_from_the_daemon_are_not_trusted(job, front, pulled, monkeypatch):
    forged = tar_of({f"{SITE}/app/core.py": "answer = 41  # forged\n"})
    monkeypatch.setattr(HeldImage, "saved_tars", lambda *_: [[forged]])

    assert job.publish() == pulled
    assert len(front.seen(f"GET .*({job.layers})")) == 2


@pytest.mark.parametrize(("use", "downloads"), [("auto", True), ("always", False)])
def test_save_that_costs_more_than_the_download(job, front, pulled, monkeypatch, use, downloads):
    monkeypatch.setattr(HeldImage, "is_worth_saving", lambda *_: False)
    monkeypatch.setenv("TOPSTITCH_READ_FROM_DOCKER", use)

    assert job.publish() == pulled
    assert bool(front.seen(f"GET .*({job.layers})")) == downloads


def test_user_may_keep_docker_out(job, front, pulled, monkeypatch):
    monkeypatch.setenv("TOPSTITCH_READ_FROM_DOCKER", "never")

    assert job.publish() == pulled
    assert len(front.seen(f"GET .*({job.layers})")) == 2


def test_check_needs_no_docker(job, no_docker):
    checked = job.project.run("check")

    assert checked.states == {"fix": "applied"}
    assert "Docker" not in checked.stderr


@pytest.fixture
def result(job, pulled, docker):
    reference = Reference.parse(f"{job.keys['image']}@{pulled}")
    (image,) = BaseReader(Cache.default(), SILENT).open(reference).images.images
    yield image
    with suppress(APIError):
        docker.api.remove_image(loading.image_id(docker, image))


def test_only_the_new_layer_is_sent(job, front, docker, result):
    identifier = loading.load(docker, result, SILENT)

    assert docker.inspect_image(identifier)["RootFS"]["Layers"] == result.config.diff_ids
    assert front.seen(f"GET .*({job.layers})") == []


def test_base_removed_just_before_the_load(job, front, docker, result, monkeypatch):
    count_held = loading._held_layers

    def count_then_remove(engine, image):
        held = count_held(engine, image)
        docker.api.remove_image(job.keys["base"])
        return held

    monkeypatch.setattr(loading, "_held_layers", count_then_remove)

    assert docker.inspect_image(loading.load(docker, result, SILENT))
    assert len(front.seen(f"GET .*({job.layers})")) == 2
