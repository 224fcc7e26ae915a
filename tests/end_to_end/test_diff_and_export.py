"""`init`, `diff` and `export`."""

import json
import tarfile

import pytest

from tests.support.images import SITE, Item, distribution, python_layer
from tests.support.project import topstitch
from tests.support.tools import run

TRICKY = 'a "b" $HOME \\ # é'
CONFIG = {
    "env": {"TRICKY": TRICKY},
    "labels": {"made.from": TRICKY + " {{ base.tag }}"},
    "entrypoint": ["echo", "$X\nRUN false"],
    "workdir": "/tmp",
}


@pytest.fixture
def recipe(project, name):
    package = {
        "app/__init__.py": "MODE = 'slow'\n",
        "app/__pycache__/__init__.cpython-311.pyc": b"\0",
    }
    files = {
        **distribution("app", package),
        **distribution("extra", {"extra/__init__.py": ""}, "2.0"),
        "srv/secret": Item(f"slow {name}", mode=0o600, owner=(7, 8)),
        "srv/old $x/file": "",
    }
    project.base.image([python_layer(), files], config={"User": "1000", "Cmd": ["serve"]})
    project.write("patches/fast/new.txt", "new")
    patch = project.patch(
        "fast",
        {"file": "app/__init__.py", "replace": "slow", "with": "fast"},
        {"file": "/srv/secret", "replace": "slow", "with": "fast"},
        {"file": "/srv/old $x/file", "delete": True},
        {"file": "/srv/made/new.txt", "add": "new.txt"},
    )
    return lambda **keys: project.recipe(patch, uninstall="extra", config=CONFIG, **keys)


def test_diff_shows_files_packages_and_config(project, recipe, no_docker):
    recipe()

    difference = project.run("diff").result

    assert {file["path"].removeprefix(SITE): file["change"] for file in difference["files"]} == {
        "/app-1.0.dist-info/RECORD": "changed",
        "/app/__init__.py": "changed",
        "/app/__pycache__/__init__.cpython-311.pyc": "removed",
        "/srv/made/new.txt": "added",
        "/srv/old $x/file": "removed",
        "/srv/secret": "changed",
    }
    assert difference["packages"] == [{"name": "extra", "old": "2.0", "new": None}]
    assert {"name": "cmd", "old": ["serve"], "new": None} in difference["config"]
    assert "-MODE = 'slow'\n+MODE = 'fast'\n" in topstitch("diff", project.file).stdout
    assert not project.lock.exists()


def _container_files(image, file):
    container = run("docker", "create", image).strip()
    run("docker", "export", "--output", file, container)
    run("docker", "rm", container)
    with tarfile.open(file) as tar:
        return {
            each.name: (
                each.mode,
                each.uid,
                each.gid,
                each.linkname,
                each.isreg() and tar.extractfile(each).read(),
            )
            for each in tar
        }


def test_exported_dockerfile_builds_the_same_image(
    project, recipe, registry, docker, name, tmp_path
):
    recipe(
        base=registry.push(project.base, name),
        image=f"{registry.host}/{name}/app",
        run="echo 1 > /ran",
    )
    result = project.run("build", "--no-smoke").result
    ours = f"{result['image']}:{result['tags'][0]}"

    project.run("export", "--output", tmp_path / "context")
    run("docker", "build", "--tag", name, tmp_path / "context")

    assert _container_files(name, tmp_path / "a.tar") == _container_files(ours, tmp_path / "b.tar")
    theirs, expected = (docker.inspect_image(image)["Config"] for image in (name, ours))
    for key in ("Env", "User", "Entrypoint", "Cmd", "WorkingDir"):
        assert theirs[key] == expected[key]
    assert theirs["Labels"] == {"made.from": f"{TRICKY} 1.0"}
    run("docker", "rmi", "--no-prune", name)


def test_export_spares_a_dockerfile_that_is_not_its_own(project, recipe):
    recipe()
    dockerfile = project.write("Dockerfile", "FROM mine\n")
    project.run("export", "--output", project.folder, expect=2)
    assert dockerfile.read_text() == "FROM mine\n"


@pytest.mark.parametrize("command", ["diff", "export"])
def test_conflict_stops_it(project, command, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.base.image([{"conf": "other"}])
    project.recipe(project.patch("fast", {"file": "/conf", "replace": "slow", "with": "fast"}))
    assert "fast: conflict" in project.run(command, expect=1).stderr
    assert not (project.folder / "app-export").exists()


def test_starter_recipe_publishes_and_is_never_overwritten(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.base.image([{}])

    recipe = topstitch("init", "oci:base:1.0", "--json").json["recipe"]

    topstitch("publish", recipe, "--untested")
    assert (
        len(json.loads((project.folder / "images/base/index.json").read_text())["manifests"]) == 1
    )
    assert "exists already" in topstitch("init", "oci:base:1.0", expect=2).stderr
