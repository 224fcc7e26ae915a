"""What hosted registries do to a new user."""

from dataclasses import replace

import pytest

from tests.support.faulty_registry import Answer
from tests.support.images import digest, python_layer
from tests.support.project import topstitch


def test_init_on_two_platforms_publishes_the_testers(project, registry, front, docker, name):
    images = [
        project.base.image([python_layer(), {"conf": name}], None, architecture=architecture)
        for architecture in ("arm64", "amd64")
    ]
    project.base.index(images)
    registry.push(project.base, f"{name}/base")
    topstitch("init", f"{front.host}/{name}/base:1.0", "--output", project.file)

    published = project.run("publish")

    assert (published.result["published"], set(published.outcomes.values())) == (True, {"passed"})


@pytest.mark.parametrize("attestations", [True, False])
def test_an_image_that_is_held_back_until_scanned_is_published(job, front, registry, attestations):
    def hold_back(request):
        real = front.forward(request)
        return real if real.status == 404 else Answer(412, b'{"errors": [{"message": "scan"}]}')

    job.configure(attestations=attestations)
    front.on(f"(GET|HEAD) /v2/{job.name}/manifests/", hold_back)

    first = job.publish()

    assert first in job.project.lock.read_text()
    assert job.last.result["tags"][0] in registry.tags(job.name)
    assert job.publish() == first


def test_a_held_back_tag_of_unknown_content_is_not_taken(job, front):
    job.configure(tags=["v1"])
    job.publish()
    job.configure({"file": "app/core.py", "replace": "41", "with": "43"})
    front.on(f"(GET|HEAD) /v2/{job.name}/manifests/v1", Answer(412))

    job.publish(expect=3)

    assert "holds back" in job.last.stderr


def test_403_for_a_missing_tag_is_no_denial_but_a_refused_push_is(job, front, right_digest):
    def forbid_missing(request):
        real = front.forward(request)
        return Answer(403) if real.status == 404 else real

    front.on(f"(GET|HEAD) /v2/{job.name}/manifests/", forbid_missing)
    front.on(f"(PUT|POST) /v2/{job.name}/", Answer(403))
    assert "403" in job.fails()

    front.heal()
    front.on(f"(GET|HEAD) /v2/{job.name}/manifests/", forbid_missing)
    assert job.publish() == right_digest


@pytest.mark.parametrize("method", ["GET", "PUT"])
def test_a_manifest_must_have_the_digest_that_is_claimed_for_it(job, front, method):
    def misreport(request):
        real = front.forward(request)
        return replace(real, headers={**real.headers, "Docker-Content-Digest": digest(b"other")})

    front.on(f"{method} .*/manifests/", misreport)

    assert digest(b"other") in job.fails()
