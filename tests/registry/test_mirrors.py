import os
from pathlib import Path

import pytest

from tests.support.faulty_registry import Answer, fronting
from topstitch.oci.reference import Reference
from topstitch.registry.settings import read_settings


@pytest.fixture
def mirror(front, registry, right_digest, monkeypatch):
    with fronting(registry.host) as running:
        monkeypatch.setenv("TOPSTITCH_REGISTRY_MIRRORS", f"{front.host}={running.host}")
        yield running


def write_conf(text):
    Path(os.environ["CONTAINERS_REGISTRIES_CONF"]).write_text(text)


def test_base_comes_from_the_mirror_and_the_push_does_not_go_there(
    job, front, base, mirror, right_digest
):
    assert job.publish() == right_digest

    assert front.seen(f"GET /v2/{base.name}") == []
    assert mirror.seen(f"GET .*{base.top}")
    assert mirror.seen(job.name) == []
    assert mirror.host not in job.project.lock.read_text()


@pytest.mark.parametrize(("pattern", "status"), [("", 404), ("", 401), ("", 503), ("/blobs/", 404)])
def test_failing_mirror_is_passed_over(job, mirror, right_digest, pattern, status):
    mirror.on(pattern, Answer(status))

    assert job.publish() == right_digest
    assert "passing over a mirror" in job.last.stderr


def test_mirror_that_answers_with_a_web_page_is_passed_over(job, mirror, right_digest):
    mirror.on("", Answer(200, b"<html>Sign in</html>"))

    assert job.publish() == right_digest
    assert "passing over a mirror" in job.last.stderr


@pytest.mark.parametrize("hub", ["index.docker.io", "https://registry-1.docker.io/"])
def test_other_names_of_docker_hub(monkeypatch, hub):
    monkeypatch.setenv("TOPSTITCH_REGISTRY_MIRRORS", f"{hub}=a.test")

    (mirror,) = read_settings().mirrors_of(Reference.parse("python:3"))

    assert mirror.name == "a.test/library/python"


def test_docker_hub_is_never_contacted(job, base, front, monkeypatch):
    namespace = base.name.partition("/")[0]
    monkeypatch.setenv("TOPSTITCH_REGISTRY_MIRRORS", f"docker.io/vendor={front.host}/{namespace}")
    job.configure(base="vendor/base:1.0")

    job.publish()

    assert job.last.result["base"].startswith("docker.io/vendor/base:1.0@sha256:")


def test_podman_mirrors():
    write_conf("""
        [[registry]]
        location = "docker.io"
        mirror = [
            {location = "a.test/hub", insecure = true},
            {location = "b.test", pull-from-mirror = "digest-only"},
        ]
    """)
    settings, python = read_settings(), Reference.parse("python:3")

    assert list(map(str, settings.mirrors_of(python))) == ["a.test/hub/library/python"]
    assert len(settings.mirrors_of(python.at("sha256:" + "0" * 64))) == 2
    assert settings.mirrors_of(Reference.parse("docker.io.test/python")) == []
    assert settings.insecure == {"a.test"}


@pytest.mark.parametrize("text", ["[[registry]", "[[registry]]\ninsecure = true", "registry = 1"])
def test_malformed_registries_conf(job, text):
    write_conf(text)

    assert "registries.conf: cannot read" in job.fails(expect=2)


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("TOPSTITCH_REGISTRY_MIRRORS", "mirror.test"),
        ("TOPSTITCH_REGISTRY_MIRRORS", "docker.io=https://me:hush@mirror.test"),
        ("TOPSTITCH_REGISTRY_MIRRORS", "vllm/vllm-openai=mirror.test/vllm"),
        ("TOPSTITCH_REGISTRY_TIMEOUT", "soon"),
        ("TOPSTITCH_REGISTRY_TIMEOUT", "-1"),
        ("TOPSTITCH_READ_FROM_DOCKER", "maybe"),
        ("TOPSTITCH_CACHE_LIMIT", "1,5GB"),
    ],
)
def test_malformed_variable(job, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)

    said = job.fails(expect=2)

    assert variable in said
    assert "hush" not in said
