"""Tags and referrers."""

import json

import pytest

from tests.support.faulty_registry import Answer
from tests.support.tools import run
from topstitch.errors import OutsideError
from topstitch.oci.image import Blob
from topstitch.oci.manifest import OCI_INDEX, OCI_MANIFEST, Manifest
from topstitch.oci.reference import Reference
from topstitch.registry.repository import Repository

EMPTY = Blob.of("application/vnd.oci.empty.v1+json", b"{}")


@pytest.fixture
def repository(front, name):
    repository = Repository(Reference(front.host, name))
    repository.put_blob(EMPTY)
    return repository


def artifact(kind, subject=None):
    blob = EMPTY.descriptor.to_json()
    fields = {"artifactType": f"text/{kind}", "config": blob, "layers": [blob]}
    fields |= {"subject": subject.descriptor.to_json()} if subject else {}
    return Manifest.of(
        {"schemaVersion": 2, "mediaType": OCI_MANIFEST, "annotations": {"k": kind}, **fields}
    )


SUBJECT = artifact("subject")
FIRST, SECOND = artifact("first", SUBJECT), artifact("second", SUBJECT)


def page(document, link=None):
    headers = {"Content-Type": OCI_INDEX} | ({"Link": f'<{link}>; rel="next"'} if link else {})
    return Answer(200, json.dumps(document).encode(), headers)


def digests(entries):
    return [entry["digest"] for entry in entries]


def test_fallback_index_lists_each_once_and_oras_reads_it(repository, registry, name):
    for manifest in (SUBJECT, FIRST, SECOND, FIRST):
        repository.put_manifest(manifest)

    assert digests(repository.referrers(SUBJECT.digest)) == [FIRST.digest, SECOND.digest]
    (second,) = repository.referrers(SUBJECT.digest, "text/second")
    assert second["annotations"] == {"k": "second"}
    assert SECOND.digest in run(
        "oras", "discover", "--plain-http", f"{registry.host}/{name}@{SUBJECT.digest}"
    )


def test_several_referrers_cost_one_update(repository, front):
    repository.put_referrers([FIRST, SECOND])

    assert digests(repository.referrers(SUBJECT.digest)) == [FIRST.digest, SECOND.digest]
    assert len(front.seen("PUT .*/manifests/sha256-")) == 1


def test_entry_lost_to_another_writer_is_added_again(repository, front):
    front.on("PUT .*/manifests/sha256-", Answer(201), times=1)

    repository.put_manifest(FIRST)

    assert digests(repository.referrers(SUBJECT.digest)) == [FIRST.digest]


def test_registry_with_the_api_gets_no_fallback_tag(repository, front):
    front.on("PUT .*/manifests/", Answer(201, headers={"OCI-Subject": SUBJECT.digest}))
    front.on("/referrers/.*page=2", page({"manifests": [SECOND.descriptor.to_json()]}))
    front.on("/referrers/", page({"manifests": [FIRST.descriptor.to_json()]}, "?page=2"))

    repository.put_manifest(FIRST)

    assert digests(repository.referrers(SUBJECT.digest)) == [FIRST.digest, SECOND.digest]
    assert front.seen("manifests/sha256-") == []


@pytest.mark.parametrize(
    "answer",
    [Answer(400), Answer(406), Answer(200, b"<html>"), Answer(303, headers={"Location": "/busy"})],
)
def test_ways_to_lack_the_api(repository, front, answer):
    repository.put_manifest(FIRST)
    front.on("/referrers/", answer)
    front.on("/busy", Answer(429))

    assert digests(repository.referrers(SUBJECT.digest)) == [FIRST.digest]


@pytest.mark.parametrize("status", [403, 503])
def test_failing_api_does_not_mean_no_referrers(repository, front, status):
    front.on("/referrers/|/manifests/|/tags/" if status == 403 else "/referrers/", Answer(status))

    with pytest.raises(OutsideError, match=str(status)):
        repository.referrers(SUBJECT.digest)


def test_tags_come_in_pages(repository, front, name):
    front.on("last=b", page({"tags": ["c"]}))
    front.on("/tags/list", page({"tags": ["a", "b"]}, f"/v2/{name}/tags/list?last=b"))
    assert repository.tags() == ["a", "b", "c"]

    front.heal()
    front.on("/tags/list", page({"tags": None}, "list?again"))
    with pytest.raises(OutsideError, match="loop"):
        repository.tags()


def test_digest_costs_no_pull_unless_the_header_is_absent(repository, front):
    repository.put_manifest(SUBJECT, "1")
    assert (repository.digest_of("1"), repository.digest_of("2")) == (SUBJECT.digest, None)
    assert front.seen("GET .*/manifests/") == []

    front.on("HEAD .*/manifests/", Answer(200))
    assert repository.digest_of("1") == SUBJECT.digest


def test_repository_that_only_a_pusher_may_see_is_absent(repository, front):
    front.on("HEAD .*/manifests/", Answer(403), times=1)

    assert repository.digest_of("1") is None
