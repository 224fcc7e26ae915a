"""Each fault in reading a base ends in the right digest, or in exit 3 with its cause."""

import time
from dataclasses import replace
from email.utils import formatdate

import pytest

from tests.support.faulty_registry import Answer, fronting
from tests.support.registry import free_port


def test_cut_download_resumes_where_it_stopped(job, front, base, right_digest):
    front.on(f"GET .*{base.top}", front.cut(20_000))

    assert job.publish() == right_digest

    requests = front.seen(f"GET .*{base.top}")
    assert len(requests) > 10, "progress must reset the count of attempts"
    assert sum(request.sent for request in requests) == base.top_size
    assert requests[1].headers["Range"] == f"bytes=20000-{base.top_size - 1}"


@pytest.mark.parametrize("reaction", ["ignores", "misplaces", "rejects"])
def test_server_that_mishandles_ranges(job, front, base, right_digest, reaction):
    def mishandle(request):
        if "Range" not in request.headers:
            return None
        if reaction == "rejects":
            return Answer(416)
        headers = {"Range": "bytes=5-"} if reaction == "misplaces" else {}
        return front.forward(replace(request, headers=headers))

    front.on(f"GET .*{base.top}", front.cut(50_000), times=1)
    front.on(f"GET .*{base.top}", mishandle)

    assert job.publish() == right_digest


def test_download_that_never_gets_further_gives_up(job, front, base, registry):
    front.on(f"GET .*{base.top}", front.cut(0))

    assert "lost the connection" in job.fails()
    assert job.cache_files() == []
    assert registry.tags(job.name) == []


@pytest.mark.parametrize("after", [-1, 70_000], ids=["before the answer", "in the body"])
def test_stall_is_given_up_and_resumed(job, front, base, right_digest, monkeypatch, after):
    monkeypatch.setenv("TOPSTITCH_REGISTRY_TIMEOUT", "0.5")
    front.on(f"GET .*{base.top}", front.cut(after, stall=True), times=1)

    assert job.publish() == right_digest
    assert "stalled" in job.last.stderr


def test_endless_stall_names_the_setting(job, front, monkeypatch):
    monkeypatch.setenv("TOPSTITCH_REGISTRY_TIMEOUT", "0.1")
    front.on("", Answer(200, stop_after=-1, stall=True))

    assert "TOPSTITCH_REGISTRY_TIMEOUT" in job.fails()


@pytest.mark.parametrize(
    "fault",
    [Answer(500), Answer(503, b"<html>down</html>"), Answer(429), Answer(200, stop_after=-1)],
    ids=["500", "503", "429", "hang-up"],
)
def test_every_request_may_fail_once(job, front, right_digest, registry, fault):
    failed = set()

    def once(request):
        kind = (
            request.method,
            request.target.partition("/uploads/")[0],
            *request.query.get("digest", []),
        )
        if kind in failed:
            return None
        failed.add(kind)
        return fault

    front.on("", once)

    assert job.publish() == right_digest
    assert job.last.result["tags"][0] in registry.tags(job.name)


def test_manifest_cut_in_its_body_is_read_again(job, front, right_digest):
    front.on("GET .*/manifests/1.0", front.cut(30), times=2)

    assert job.publish() == right_digest


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed(job, front, pauses, as_date):
    def limited(_):
        return Answer(
            429,
            headers={"Retry-After": formatdate(time.time() + 90, usegmt=True) if as_date else "90"},
        )

    front.on("GET .*/manifests/", limited, times=1)

    job.publish()

    assert pauses == [pytest.approx(90, abs=20 if as_date else 0)]


@pytest.mark.parametrize(
    ("headers", "cause"),
    [({"Retry-After": "21600"}, "21600 s"), ({"RateLimit-Remaining": "0;w=21600"}, "used up")],
)
def test_spent_quota_is_reported_without_waiting(job, front, pauses, headers, cause):
    front.on("GET .*/manifests/", Answer(429, headers=headers))

    said = job.fails()

    assert cause in said
    assert "mirror" in said
    assert pauses == []


def test_lasting_server_error_gives_its_reason(job, front, pauses):
    front.on("GET .*/manifests/", Answer(503, b'{"errors": [{"message": "storage is down"}]}'))

    assert "HTTP 503 (storage is down) (tried 6 times)" in job.fails()
    assert pauses == sorted(pauses)


def test_expired_signed_url_is_asked_for_again(job, front, base, registry, right_digest):
    with fronting(registry.host) as storage:
        signatures = iter(range(100))

        def redirect(request):
            url = f"http://{storage.host}{request.target}?signature=hush{next(signatures)}"
            return Answer(307, headers={"Location": url})

        front.on(f"GET .*{base.top}", redirect)
        storage.on("hush0", storage.cut(10_000))
        storage.on("hush1", Answer(403, b"<Error>expired</Error>"))

        assert job.publish() == right_digest
        assert storage.seen("hush2")[0].headers["Range"].startswith("bytes=10000-")
        assert "hush" not in job.last.stderr


def test_redirect_loop(job, front):
    front.on("GET .*/manifests/", lambda request: Answer(302, headers={"Location": request.target}))

    assert "redirects in a loop" in job.fails()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda body: body[:150_000] + b"?!" + body[150_002:], "is corrupt"),
        (lambda body: body[:20] + bytes(500) + body[520:], "is corrupt"),
        (lambda body: body[:-1000], "bytes, not"),
        (lambda body: body + b"more", "bytes, not"),
    ],
    ids=["in a file", "in the deflate stream", "truncated", "too long"],
)
def test_damaged_blob_leaves_nothing_behind(
    job, front, base, registry, right_digest, damage, cause
):
    front.on(f"GET .*{base.top}", lambda request: Answer(200, damage(front.forward(request).body)))

    assert cause in job.fails()
    assert job.cache_files() == []
    assert registry.tags(job.name) == []

    front.heal()
    assert job.publish() == right_digest


def test_pinned_manifest_with_other_bytes_is_refused(job, front, base):
    pinned = base.layout.tags()["1.0"]["digest"]
    job.configure(base=f"{job.keys['base']}@{pinned}")
    front.on("GET .*/manifests/", lambda request: Answer(200, front.forward(request).body + b" "))

    assert "is corrupt" in job.fails()


def test_endless_manifest_is_refused(job, front):
    front.on("GET .*/manifests/", Answer(200, bytes(17 << 20)))

    assert "limit of 16 MiB" in job.fails()


def test_deleted_base_keeps_the_lock(job, front):
    job.publish()
    lock = job.project.lock.read_bytes()
    front.on("GET .*/manifests/", Answer(404))  # The published image is gone too.

    job.publish(expect=3)

    assert "is gone" in job.last.stderr
    assert "topstitch bump" in job.last.stderr
    assert job.project.lock.read_bytes() == lock


@pytest.mark.parametrize("host", ["127.0.0.1:{port}", "unknown.invalid"])
def test_absent_registry_fails_soon(job, pauses, host):
    job.configure(base=f"{host.format(port=free_port())}/base:1")

    assert "cannot reach" in job.fails()
    assert len(pauses) == 1
