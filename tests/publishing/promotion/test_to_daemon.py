"""`promote` to a Docker host, on this machine and over SSH."""

import json

from tests.support.attestations import write_recipe
from tests.support.promotions import promote, promoted, publish, staged
from tests.support.ssh_host import ssh_host
from tests.support.tools import run


def image_id(repository, digest):
    """As the classic store gives it, or else as containerd's does."""
    return json.loads(run("crane", "manifest", f"{repository}@{digest}"))["config"][
        "digest"
    ], digest


def test_a_host_over_ssh_gets_only_the_layers_that_it_lacks(
    project, watched, docker, name, tmp_path, monkeypatch
):
    staging = staged(project, watched, name)
    first = publish(project)
    promote(project.file, "docker-daemon:")
    assert docker.inspect_image(f"{staging}:stable")["Id"] in image_id(staging, first["digest"])
    second = publish(project, "mended")
    *base, patch = json.loads(run("crane", "manifest", f"{staging}:stable"))["layers"]
    watched.requests.clear()

    with ssh_host(tmp_path, monkeypatch):
        result = promote(project.file, "docker-daemon:").result

    fetched = {path.rpartition("/")[2] for _, path in watched.requests}
    assert [each["digest"] in fetched for each in (*base, patch)] == [False, False, True]
    assert docker.inspect_image(f"{staging}:stable")["Id"] in image_id(staging, second["digest"])
    assert docker.inspect_image(f"{staging}:{first['tags'][0]}")
    assert result["destination"].startswith("docker-daemon:ssh://127.0.0.1:")
    assert [each["to"] for each in promoted(project)] == [result["destination"], "docker-daemon:"]


def test_a_bundle_without_its_base_needs_a_host_that_has_it(
    project, registry, docker, name, tmp_path
):
    staged(project, registry, name)
    tag, bundle, local = publish(project)["tags"][0], tmp_path / "a.tar", f"127.0.0.1:9/{name}"
    promote(project.file, bundle, "--without-base")

    assert "Docker lacks 2" in promote(bundle, f"docker-daemon:{local}", expect=3).stderr
    assert docker.inspect_image(f"{local}:{tag}") is None
    promote(bundle, f"docker-daemon:{local}", "--base-from", f"{registry.host}/{name}/base")

    second = publish(project, "mended")["tags"][0]
    promote(project.file, bundle, "--without-base")
    docker.tag(docker.inspect_image(f"{local}:{tag}")["Id"], local, second)
    assert "already names" in promote(bundle, f"docker-daemon:{local}", expect=1).stderr
    promote(bundle, f"docker-daemon:{local}", "--force")
    assert len({docker.inspect_image(f"{local}:{each}")["Id"] for each in (tag, second)}) == 2


def test_an_image_of_another_platform_is_refused(project, docker):
    project.base.image([{"/etc/app.conf": "broken"}], architecture="s390x")
    write_recipe(project)
    publish(project)

    assert "is for linux/s390x" in promote(project.file, "docker-daemon:", expect=1).stderr
