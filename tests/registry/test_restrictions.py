"""Registries and proxies that refuse ranges, types of artifact, or a second write to a tag."""

import json
import shutil

import pytest
import yaml

from tests.support.faulty_registry import Answer
from tests.support.project import topstitch
from topstitch.registry import download

# A part of the list that GitLab documents for its registry.
LISTED_TYPES = {
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.oci.image.layer.v1.tar",
    "application/vnd.oci.image.layer.v1.tar+gzip",
    "application/vnd.unknown.config.v1+json",
}


def refusal(status, code, detail):
    error = {"code": code, "message": "manifest invalid", "detail": detail}
    return Answer(status, json.dumps({"errors": [error]}).encode())


def only_listed_types(request):
    manifest = json.loads(request.body)
    parts = [manifest["config"], *manifest["layers"]] if "config" in manifest else []
    types = {manifest.get("artifactType"), *(each["mediaType"] for each in parts)}
    unknown = sorted(types - LISTED_TYPES - {None})
    return unknown and refusal(400, "MANIFEST_INVALID", f"unknown media type: {unknown[0]}")


def inspected(job, digest):
    return topstitch("inspect", f"{job.keys['image']}@{digest}", "--json").json


@pytest.mark.parametrize("status", [400, 403, 501])
def test_a_proxy_that_refuses_ranges_gives_one_stream(
    job, front, base, right_digest, monkeypatch, status
):
    monkeypatch.setattr(download, "RANGE_BYTES", 50_000)
    front.on("GET .*/blobs/", lambda request: "Range" in request.headers and Answer(status))

    assert job.publish() == right_digest
    assert any("Range" in each.headers for each in front.seen(f"GET .*{base.top}"))
    shutil.rmtree(job.cache)
    assert job.publish() == right_digest


def test_a_registry_with_a_list_of_types_gets_attestations_and_the_index(job, front, base):
    front.on("PUT .*/manifests/", only_listed_types)

    digest = job.publish()

    assert ("warning" in job.last.stderr, inspected(job, digest)["tested"]) == (False, False)
    lock = job.project.lock.read_text()
    shutil.rmtree(job.cache)
    front.requests.clear()
    assert (job.publish(), job.project.lock.read_text()) == (digest, lock)
    assert front.seen(f"PUT |GET .*{base.top}") == []


@pytest.mark.parametrize("detail", ["unknown media type: x/y", {"message": "x/y is not allowed"}])
def test_a_cause_that_is_only_in_the_detail_is_quoted(job, front, detail):
    answer = refusal(400, "MANIFEST_INVALID", detail)
    front.on("PUT .*/manifests/", lambda request: b"artifactType" in request.body and answer)

    assert "x/y" in job.fails()


@pytest.mark.parametrize("status", [400, 403, 412])
def test_immutable_tags_take_further_attestations(job, front, registry, status):
    def immutable(request):
        is_taken = request.target.rpartition("/")[2] in registry.tags(job.name)
        return is_taken and refusal(status, "TAG_INVALID", "the tag is immutable")

    digest = job.publish()
    front.on("PUT .*/manifests/", immutable)
    patch = job.project.folder / "patches/fix/patch.yaml"
    original = patch.read_text()

    for summary in ("Second wording", "Third wording"):
        fields = {**yaml.safe_load(original), "summary": summary}
        job.project.write("patches/fix/patch.yaml", fields)
        assert job.publish() == digest
        assert inspected(job, digest)["patches"][0]["summary"] == summary

    front.requests.clear()
    job.publish()
    assert front.seen("PUT ") == []
