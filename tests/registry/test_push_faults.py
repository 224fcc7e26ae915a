"""Pushing: what is sent, and what a failure leaves."""

import threading

import pytest

from tests.support.faulty_registry import Answer, fronting
from tests.support.tools import run


def uploaded(front):
    return {request.query["digest"][0] for request in front.seen("PUT .*/uploads/")}


def test_base_layers_are_mounted_and_a_second_publish_writes_nothing(job, front, base):
    job.publish()
    assert {request.query["mount"][0] for request in front.seen("mount=")} == {base.lower, base.top}
    assert not uploaded(front) & {base.lower, base.top}

    front.requests.clear()
    job.publish()
    assert front.seen("^(PUT|POST)") == []


@pytest.mark.parametrize("refusal", [202, 400, 403, 405, 500])
def test_refused_mount_becomes_a_copy(job, front, base, registry, right_digest, refusal):
    def refuse(request):
        request.target = request.target.partition("?")[0]
        return front.forward(request) if refusal == 202 else Answer(refusal)

    front.on("mount=", refuse)

    assert job.publish() == right_digest
    assert uploaded(front) >= {base.lower, base.top}
    run("crane", "validate", "--remote", f"{registry.host}/{job.name}@{right_digest}")


def test_copy_to_another_registry_is_parallel(job, far_front, base, second_registry, right_digest):
    job.configure(image=f"{far_front.host}/{job.name}")
    both_uploading = threading.Barrier(2, timeout=30)

    def meet(_):
        both_uploading.wait()

    far_front.on(f"PUT .*({base.lower[7:]}|{base.top[7:]})", meet)

    assert job.publish() == right_digest
    assert not both_uploading.broken
    assert far_front.seen("mount=") == []
    run("crane", "validate", "--remote", f"{second_registry.host}/{job.name}@{right_digest}")


@pytest.mark.parametrize("fault", [Answer(200, stop_after=-1), Answer(502), Answer(404)])
def test_broken_upload_starts_anew(job, front, far_front, base, right_digest, fault):
    job.configure(image=f"{far_front.host}/{job.name}")
    far_front.on(f"PUT .*{base.lower[7:]}", fault, times=2)
    front.on(f"GET .*{base.lower}", front.cut(100_000), times=1)

    assert job.publish() == right_digest
    assert len({request.target for request in far_front.seen(f"PUT .*{base.lower[7:]}")}) == 3


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (lambda body: Answer(200, body[:-2] + b"!!"), "is corrupt"),
        (lambda body: Answer(404), "was not deleted"),
    ],
    ids=["corrupt", "deleted"],
)
def test_bad_source_blob_stops_the_copy(
    job, front, far_front, base, second_registry, answer, cause
):
    job.configure(image=f"{far_front.host}/{job.name}")
    front.on(f"GET .*{base.lower}", lambda request: answer(front.forward(request).body))

    assert cause in job.fails()
    assert far_front.seen("PUT .*/manifests/") == []
    assert second_registry.tags(job.name) == []


def test_relative_upload_location(job, front, right_digest):
    def relative(request):
        answer = front.forward(request)
        answer.headers["Location"] = answer.headers["Location"].partition(front.host)[2]
        return answer

    front.on("POST .*/uploads/$", relative)

    assert job.publish() == right_digest


def test_existence_checks_answered_with_403(job, front, right_digest):
    front.on("HEAD .*/blobs/", Answer(403))

    assert job.publish() == right_digest


def test_signed_url_that_refuses_head_causes_no_upload(job, front, registry):
    job.publish()
    with fronting(registry.host) as storage:
        front.requests.clear()
        front.on(
            f"^(HEAD|GET) /v2/{job.name}/blobs/",
            lambda request: Answer(
                307, headers={"Location": f"http://{storage.host}{request.target}"}
            ),
        )
        storage.on("^HEAD", Answer(403))

        job.publish()

        assert storage.seen("^HEAD")
        assert front.seen("^(PUT|POST)") == []


@pytest.mark.parametrize(
    ("pattern", "status", "remedy"),
    [
        ("POST ", 404, "Create the repository"),
        ("POST ", 405, "read-only"),
        ("PUT .*/uploads/", 413, "limit on request size"),
        ("PUT .*/uploads/", 507, "Free some space"),
        ("PUT .*/manifests/", 403, "docker login"),
    ],
)
def test_refusal_has_its_remedy(job, front, registry, pattern, status, remedy):
    front.on(pattern, Answer(status))

    assert remedy in job.fails()
    assert registry.tags(job.name) == []


def test_tags_are_put_back_when_one_cannot_move(job, front, registry):
    job.configure(tags=["stable", "prod"], floating_tags=["stable", "prod"])
    first, lock = job.publish(), job.project.lock.read_bytes()
    job.configure({"file": "app/core.py", "replace": "41", "with": "43"})
    front.on("PUT .*/manifests/prod", Answer(400, b"the tag is immutable"))

    job.publish(expect=3)

    assert "the tag is immutable" in job.last.stderr
    assert len(front.seen("PUT .*/manifests/stable")) == 3
    for tag in ("stable", "prod"):
        assert run("crane", "digest", f"{registry.host}/{job.name}:{tag}").strip() == first
    assert job.project.lock.read_bytes() == lock


def test_new_tag_that_stays_is_named(job, front):
    job.configure(tags=["one", "two"])
    front.on("PUT .*/manifests/two", Answer(400))

    assert "the tag one may already name sha256:" in job.fails()


def test_registry_that_drops_the_tag_is_no_success(job, front):
    job.configure(tags=["one"])
    front.on("PUT .*/manifests/one", Answer(201))

    assert "after the push, the tag one names None" in job.fails()


def test_a_blob_that_another_job_hides_for_a_moment_is_waited_for(job, front):
    unknown = Answer(400, b'{"errors": [{"code": "MANIFEST_BLOB_UNKNOWN"}]}')
    front.on("PUT .*/manifests/sha256:", unknown, times=1)

    job.publish()

    assert "trying again" in job.last.stderr
