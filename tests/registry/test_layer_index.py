"""One machine reads a layer, and the others read what it published."""

import io
import json
import shutil
from dataclasses import replace

import pytest
import zstandard

from tests.support.faulty_registry import Answer
from tests.support.images import SITE, distribution
from tests.support.project import topstitch
from tests.support.registry import running_registry
from tests.support.registry_fixtures import VENV, noise
from tests.support.tools import run
from topstitch.layers import credentials, index_format
from topstitch.layers.listing import Listing
from topstitch.publishing import layer_index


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


def own_base(job, registry, front, name, files):
    job.project.base.image([{**VENV, **files}], tag=name)
    registry.push(job.project.base, f"{job.name}/base", name)
    job.configure(base=f"{front.host}/{job.name}/base:{name}")


def core(other):
    return distribution("app", {"app/__init__.py": "", "app/core.py": f"answer = 41\n{other}\n"})


def index_text(job, registry):
    """Everything in the pinned index's blobs, inflated."""
    repository, inflated = f"{registry.host}/{job.name}", b""
    for blob in json.loads(run("crane", "manifest", f"{repository}@{pinned(job)}"))["layers"]:
        file = job.project.folder / "blob"
        run("oras", "blob", "fetch", "--plain-http", "-o", file, f"{repository}@{blob['digest']}")
        reader = zstandard.ZstdDecompressor().stream_reader
        inflated += reader(io.BytesIO(file.read_bytes()), read_across_frames=True).read()
    return inflated


CREDENTIALS = {
    "/root/.netrc": "machine example.test login me password hunter2hunter2\n",
    "/root/.cache/huggingface/token": "hunter2hunter2",
    "/etc/profile.d/hub.sh": "export HF_TOKEN=hunter2hunter2\n",
    "/etc/apt/sources.list": "deb https://me:hunter2hunter2@example.test stable main\n",
    "/app/start.py": "os.environ['API_KEY'] = 'hunter2hunter2'\n",
    f"{SITE}/hub.py": "login('hf_hunter2hunter2hunter2hunter2')\n",
}


def test_credentials_stay_out_of_the_index_and_can_still_be_read(job, registry, front):
    # Close enough together that every seek point's window holds some of them.
    files = core("")
    for number in range(120):
        files[f"/lib/{number}.so"] = noise(24_000, number)
        files[f"/home/{number}/.netrc"] = f"password hunter2hunter2 {number}"
    own_base(job, registry, front, "1.0", files | CREDENTIALS)
    job.publish()
    text = index_text(job, registry)
    assert (b"hunter2" in text, b"answer = 41" in text) == (False, True)
    shutil.rmtree(job.cache)

    job.configure({"file": "/root/.netrc", "replace": "login me", "with": "login you"})
    checked = job.project.run("check")

    assert (checked.states, "warning" in checked.stderr) == ({"fix": "applied"}, False)
    assert "Reading layer" not in checked.stderr


def test_an_earlier_index_with_credentials_is_replaced(job, registry, front, monkeypatch):
    own_base(job, registry, front, "1.0", core("") | CREDENTIALS)
    with monkeypatch.context() as unscreened:
        unscreened.setattr(credentials, "is_named_like_a_credential", lambda path: False)
        unscreened.setattr(credentials, "holds_a_credential", lambda path, text: False)
        unscreened.setattr(index_format, "_SCREENED", "unknown")
        job.publish()
    assert b"hunter2" in index_text(job, registry)
    shutil.rmtree(job.cache)

    job.publish()

    assert b"hunter2" not in index_text(job, registry)


@pytest.fixture
def mislead(job, registry, front, monkeypatch):
    """Pins an index that holds another layer's table, and returns the right digest."""

    def pin_wrong_table(*, claims_this_layer):
        own_base(job, registry, front, "other", core("other = 1"))
        job.publish()
        (file,) = job.cache.glob("layers/*.sqlite")
        other, other_id = Listing(file), f"sha256:{file.name.partition('.')[0]}"
        job.project.lock.unlink()
        own_base(job, registry, front, "real", core("other = 2"))

        def wrong_blobs(own, diff_id, scratch):
            return index_format.blobs_of(other, diff_id if claims_this_layer else other_id, scratch)

        with monkeypatch.context() as mixed_up:
            mixed_up.setattr(layer_index, "blobs_of", wrong_blobs)
            digest = job.publish()
        shutil.rmtree(job.cache)
        return digest

    return pin_wrong_table


def test_a_table_of_another_layer_is_passed_over_and_replaced(job, mislead):
    right, wrong_index = mislead(claims_this_layer=False), pinned(job)

    assert job.publish() == right
    assert "made for another layer" in job.last.stderr
    assert pinned(job) != wrong_index


def test_verify_sees_through_a_false_table_and_publish_then_replaces_it(job, mislead):
    right, wrong_index = mislead(claims_this_layer=True), pinned(job)
    assert job.publish() != right

    assert job.project.run("verify", expect=1).result["verdict"] == "differs"

    assert (job.publish(), pinned(job) != wrong_index) == (right, True)
    shutil.rmtree(job.cache)
    assert job.publish() == right
