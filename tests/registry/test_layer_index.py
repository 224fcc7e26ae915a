"""One machine reads a layer, and the others read what it published."""

import json
import shutil
from dataclasses import replace

import pytest

from tests.support.faulty_registry import Answer
from tests.support.project import topstitch
from tests.support.registry import running_registry
from tests.support.tools import run


@pytest.fixture
def indexed(job, front):
    """The digest of a first publish; the job then runs as on a fresh machine."""
    digest = job.publish()
    shutil.rmtree(job.cache)
    front.requests.clear()
    return digest


def pinned(job):
    return json.loads(job.project.lock.read_text())["published"][0].get("layer_index")


def layer_bytes(front, base):
    return sum(each.sent for each in front.seen(f"GET .*({base.top}|{base.lower})"))


def test_a_fresh_machine_reads_no_layer(job, front, base, indexed):
    assert job.publish() == indexed
    assert (layer_bytes(front, base), "warning" in job.last.stderr) == (0, False)


def test_a_new_patch_on_a_fresh_machine_reads_no_layer(job, front, base, indexed):
    first = pinned(job)
    edit = {"file": "app/core.py", "replace": "other = 7", "with": "other = 8"}
    job.configure(edit)

    digest = job.publish()

    assert (layer_bytes(front, base), pinned(job)) == (0, first)
    job.project.lock.unlink()
    shutil.rmtree(job.cache)
    job.configure(edit, layer_index=False)
    assert (job.publish(), pinned(job)) == (digest, None)


def test_an_index_that_the_lock_does_not_pin_is_not_read(job, front, base, indexed):
    index, lock = pinned(job), json.loads(job.project.lock.read_text())
    del lock["published"][0]["layer_index"]
    job.project.lock.write_text(json.dumps(lock))

    job.project.run("check")

    assert (layer_bytes(front, base), front.seen(index[7:])) == (base.top_size, [])


def test_with_locked_an_old_lock_stays_as_it_is(job, registry):
    job.configure(layer_index=False)
    job.publish()
    before = job.project.lock.read_bytes()
    job.configure(layer_index=True)

    job.project.run("publish", "--untested", "--locked")

    assert job.project.lock.read_bytes() == before
    assert [tag for tag in registry.tags(job.name) if tag.endswith(".layers")] == []


FAULTS = {
    "missing": lambda real: Answer(404),
    "refused": lambda real: Answer(403),
    "down": lambda real: Answer(503),
    "damaged": lambda real: replace(real, body=real.body[:9] + real.body[9:][::-1]),
    "truncated": lambda real: replace(real, body=real.body[:-5]),
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("part", ["manifest", "table", "pack"])
def test_a_broken_index_costs_only_time(job, front, registry, base, indexed, part, fault):
    manifest = json.loads(run("crane", "manifest", f"{registry.host}/{job.name}@{pinned(job)}"))
    blobs = [each["digest"] for each in manifest["layers"] if f"-{part}." in each["mediaType"]]
    broken = "|".join(blobs or [pinned(job)])
    front.on(f"GET .*({broken})", lambda request: FAULTS[fault](front.forward(request)))

    assert job.publish() == indexed
    assert "passing over the layer index" in job.last.stderr
    assert layer_bytes(front, base) == base.top_size


def test_one_refusal_does_not_shrink_the_index(job, front, indexed):
    job.configure({"file": "/etc/motd", "replace": "hello", "with": "hi"})
    job.publish()
    of_both_layers = pinned(job)
    shutil.rmtree(job.cache)
    job.configure()
    front.on(f"GET .*{of_both_layers}", Answer(403), times=1)

    job.publish()

    assert "passing over the layer index" in job.last.stderr
    assert pinned(job) == of_both_layers


def test_a_cut_or_rangeless_pack_still_spares_the_layer(job, front, base, indexed):
    front.on(f"GET /v2/{job.name}/blobs/", front.cut(50), times=3)
    front.on(f"GET /v2/{job.name}/blobs/", lambda each: front.forward(replace(each, headers={})))

    assert (job.publish(), layer_bytes(front, base)) == (indexed, 0)


def test_a_registry_that_refuses_the_index_still_gets_the_image(job, front, right_digest):
    front.on(r"PUT .*\.layers", Answer(400))

    assert (job.publish(), pinned(job)) == (right_digest, None)
    assert "the layer index was not published" in job.last.stderr


def test_it_survives_garbage_collection_and_is_no_release(job, front, base, tmp_path):
    with running_registry(tmp_path / "own") as own:
        job.configure(image=f"{own.host}/app", tags=["1.0"])
        digest = job.publish()
        own.collect_garbage()
        shutil.rmtree(job.cache)
        front.requests.clear()

        assert (job.publish(), layer_bytes(front, base)) == (digest, 0)

        on_top = job.project.write("recipes/b.yaml", {"base": f"{own.host}/app:1.0", "image": "b"})
        assert len(topstitch("check", on_top, "--newer", "--json").json["results"]) == 1
        assert topstitch("status", on_top, "--json").result["newest"] is None
        assert (
            topstitch("bump", on_top, "--dry-run", "--json")
            .json["bases"][0]["to"]
            .endswith(f"app:1.0@{digest}")
        )
