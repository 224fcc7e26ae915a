"""Questions that a push asks early must cost no login and give no stale answer."""

import time
from concurrent.futures import Future, wait

import pytest

from tests.support.faulty_registry import Answer, TokenService, basic
from topstitch.oci.image import EMPTY_BLOB, Blob
from topstitch.oci.manifest import OCI_MANIFEST, Manifest
from topstitch.oci.parallel import in_background
from topstitch.oci.reference import Reference
from topstitch.plan import plan
from topstitch.registry import look_ahead
from topstitch.registry.auth import DeniedError
from topstitch.registry.repository import Repository

BLOB = Blob.of("text/plain", b"content")


@pytest.fixture
def repository(front, name):
    return Repository(Reference(front.host, name), pushing=True)


def test_an_early_answer_is_used_once(repository, front):
    repository.put_blob(BLOB)
    front.requests.clear()

    repository.look_ahead(blobs=[BLOB.descriptor])
    repository.put_blob(BLOB)
    assert len(front.requests) == 1
    repository.put_blob(BLOB)
    assert len(front.requests) == 2


def test_a_blob_that_went_during_a_long_test_is_pushed(repository, front, monkeypatch):
    front.on("HEAD .*/blobs/", Answer(200), times=1)
    repository.look_ahead(blobs=[BLOB.descriptor])
    wait_for(front, 2)
    later = look_ahead.monotonic() + 600
    monkeypatch.setattr(look_ahead, "monotonic", lambda: later)

    repository.put_blob(BLOB)

    assert repository.holds(BLOB.descriptor)


@pytest.mark.parametrize(("seconds", "found"), [(0.1, None), (1, "pushed")])
def test_what_was_absent_is_asked_for_again_unless_that_was_just_now(monkeypatch, seconds, found):
    def at_once(ask):
        (answer := Future()).set_result(ask())
        return answer

    monkeypatch.setattr(look_ahead, "in_background", at_once)
    monkeypatch.setattr(look_ahead, "monotonic", lambda: 0)
    early = look_ahead.LookAhead(fresh_seconds=5)
    early.start("v1", lambda: None)
    monkeypatch.setattr(look_ahead, "monotonic", lambda: seconds)

    early.start("v1", lambda: "pushed")

    assert early.take("v1", lambda: "late") == found


def test_an_early_question_that_fails_is_asked_again(repository, front):
    front.on("HEAD .*/blobs/", Answer(503), times=1)
    repository.look_ahead(blobs=[BLOB.descriptor])
    repository.put_blob(BLOB)
    assert repository.holds(BLOB.descriptor)


def test_writing_a_tag_drops_the_early_answer_about_it(repository, front):
    config = EMPTY_BLOB.descriptor.to_json()
    fields = {"schemaVersion": 2, "mediaType": OCI_MANIFEST, "config": config, "layers": []}
    repository.put_blob(EMPTY_BLOB)
    front.requests.clear()
    front.on("HEAD .*/manifests/", Answer(404), times=1)
    repository.look_ahead(names=["v1"])
    wait_for(front, 1)

    repository.put_manifest(manifest := Manifest.of(fields), "v1")

    assert repository.digest_of("v1") == manifest.digest


def test_thirty_early_questions_try_a_wrong_password_once(job, repository, front):
    job.log_in(auths={front.host: {"auth": basic("user", "wrong")}})
    TokenService(front, basic("user", "right"))
    blobs = [Blob.of("text/plain", bytes([number])) for number in range(30)]

    repository.look_ahead(blobs=[blob.descriptor for blob in blobs])
    wait_for(front, 32)  # With the probe for the scheme, and one request for a token.
    with pytest.raises(DeniedError, match="docker login"):
        repository.put_blob(blobs[-1])

    assert len(front.seen("GET /token")) == 2


@pytest.mark.parametrize("password", ["right", "wrong"])
def test_tags_are_asked_for_during_the_findings_only_if_the_login_works(
    job, far_front, monkeypatch, password
):
    job.configure(image=f"{far_front.host}/{job.name}", floating_tags=["a", "b", "c"])
    job.log_in(auths={far_front.host: {"auth": basic("user", "right")}})
    TokenService(far_front, basic("user", "right"))
    job.publish()
    job.log_in(auths={far_front.host: {"auth": basic("user", password)}})
    far_front.requests.clear()
    apply, judge, background, early = plan.apply_patches, plan.with_findings, [], []

    def noted(work):
        background.append(future := in_background(work))
        return future

    def apply_late(*arguments):
        wait(background)  # The questions about the base.
        return apply(*arguments)

    def judge_late(*arguments):
        wait(background)
        early.extend(
            len(far_front.seen(each)) for each in ("GET /token", "HEAD .*/manifests/[abc]$")
        )
        return judge(*arguments)

    monkeypatch.setattr(look_ahead, "in_background", noted)
    monkeypatch.setattr(plan, "apply_patches", apply_late)
    monkeypatch.setattr(plan, "with_findings", judge_late)

    job.project.run("publish", "--untested", expect=0 if password == "right" else 3)

    assert early == [1, 3 if password == "right" else 0]


def wait_for(front, requests):
    deadline = time.monotonic() + 60
    while len(front.requests) < requests:
        assert time.monotonic() < deadline
        time.sleep(0.01)
