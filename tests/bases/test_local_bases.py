"""Bases in `docker save` archives and in the daemon, and `run` steps."""

import gzip
import json

import pytest

from tests.support.images import TestLayout, python_layer, tar_of
from tests.support.project import image_files
from tests.support.tools import run

EDIT = {"file": "/conf", "replace": "slow", "with": "fast"}


@pytest.fixture
def imported(docker, name, tmp_path):
    """Makes an image that only the daemon holds."""

    def make(text):
        (tmp_path / "root.tar").write_bytes(tar_of({"conf": f"{text} {name}"}))
        made.append(run("docker", "import", tmp_path / "root.tar", f"{name}:1.0").strip())
        return f"{name}:1.0"

    made = []
    yield make
    run("docker", "rmi", "--force", *made)


def test_archive_and_daemon_give_the_same_valid_image(project, registry, imported, name):
    image = imported("slow")
    run("docker", "save", "--output", project.folder / "base.tar", image)
    project.write("base.tar.gz", gzip.compress((project.folder / "base.tar").read_bytes()))
    bases = [
        f"docker-daemon:{image}",
        "docker-archive:../base.tar",
        f"docker-archive:../base.tar.gz:{image}",
    ]
    project.recipe(project.patch("fast", EDIT), base=bases, image=f"{registry.host}/{name}")

    results = project.run("publish").json["results"]

    assert len({result["base"].partition("@")[2] for result in results}) == 1
    for result in results:
        published = f"{result['image']}@{result['digest']}"
        assert "PASS" in run("crane", "validate", "--remote", published)
        assert image_files(published).read("/conf") == f"fast {name}".encode()


def test_moved_daemon_tag_changes_nothing(project, imported):
    project.recipe(project.patch("fast", EDIT), base=f"docker-daemon:{imported('slow')}")
    first = project.run("publish", "--untested").result["digest"]
    imported("other")
    assert project.run("publish", "--untested").result["digest"] == first


@pytest.mark.parametrize(
    ("content", "code", "said"),
    [
        (None, 3, "there is no archive"),
        (b"text", 2, "docker save"),
        (tar_of({"etc/x": ""}), 2, "manifest.json"),
    ],
    ids=["absent", "not a tar", "an export"],
)
def test_bad_archive_gets_its_cause(project, content, code, said):
    if content:
        project.write("base.tar", content)
    project.recipe(base="docker-archive:../base.tar")
    assert said in project.run("check", expect=code).stderr


def test_run_steps_go_under_the_patches_and_are_reused(project, docker, name, monkeypatch):
    base = project.base.image([python_layer(), {"old": name}], config={"User": "1000"})
    steps = [
        'echo "slow $(id -u) $(cat /proc/sys/kernel/random/uuid)" > /conf; rm /old',
        "cat > /text <<'END'\nFROM scratch \\\n${HOME} \"é\"\nEND\n",
    ]
    project.recipe(project.patch("fast", EDIT), run=steps, smoke={"run": "id -u", "stdout": "1000"})
    unbuilt = project.run("check")
    assert "judged without them" in unbuilt.stderr
    assert not unbuilt.result["patches"][0]["judged"]

    published = project.run("publish")

    assert "not reproducible" in published.stderr
    manifest = TestLayout(project.folder / "out").json(published.result["digest"])
    assert manifest["layers"][:2] == project.base.json(base["digest"])["layers"]
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.folder}/no.sock")
    files = project.built_files()
    assert (files.read("/conf")[:7], files.entry("/old")) == (b"fast 0 ", None)
    assert files.read("/text").decode() == 'FROM scratch \\\n${HOME} "é"\n'
    assert len(json.loads(project.lock.read_text())["published"]) == 1
    assert project.run("check").states == {"fast": "applied"}


def test_failing_run_step_shows_its_output(project, docker, name):
    project.base.image([python_layer(), {"x": name}])
    project.recipe(run="echo no such $((6 * 7)); false")
    assert "| no such 42" in project.run("build", expect=1).stderr
