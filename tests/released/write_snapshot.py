"""Record this tree as a release. `make snapshot` runs it; pytest does not collect it unasked.

It runs under pytest for the registry, for Docker and for the isolation from the user's settings.
"""

import json
import os
import shutil
from importlib.metadata import version
from pathlib import Path

from tests.released import scenarios
from tests.released.bundles import store_bundles
from tests.released.command_line import command_line
from tests.released.documented import documented_api, documented_variables
from tests.released.indexed_project import store_indexed
from tests.released.python_api import python_api
from tests.released.sample_project import write_project, write_pull_request
from tests.released.snapshots import FOLDER, read_surface, write_surface
from tests.released.stored_files import store, without_addresses
from tests.support.attestations import commit_all
from tests.support.authoring import captured, change, work_tree
from tests.support.git_host import GitHost
from tests.support.images import TestLayout, python_layer
from tests.support.project import Project, topstitch
from tests.support.tools import run
from topstitch.cli import main
from topstitch.files.guard import checksums_now
from topstitch.files.transaction import all_or_nothing


def test_write_snapshot(fleet, registry, name, tmp_path, monkeypatch):
    target = FOLDER / (os.environ.get("RELEASE") or version("topstitch"))
    assert target.name[0].isdigit(), "name a release by its version"
    assert not target.exists(), f"{target.name} is recorded already; raise the version first"
    new = tmp_path / "snapshot"
    stored = new / "stored"
    stored.mkdir(parents=True)

    write_surface(new, "environment", documented_variables())
    write_surface(new, "command-line", command_line(main.topstitch))
    write_surface(new, "json-serving", scenarios.serving(tmp_path))
    for command in ("sweep", "compare"):
        samples = (tmp_path / command / "samples.json").read_text()
        (stored / f"{command}-samples.json").write_text(without_addresses(samples))
    surface, journal = scenarios.in_containers(fleet)
    write_surface(new, "json-in-containers", surface)
    (stored / "compose.yaml.rollout").write_text(without_addresses(journal))
    _store_tested_image(Project(tmp_path / "tested"), stored)
    with monkeypatch.context() as patched:
        _store_project(Project(tmp_path / "stored/project"), stored, patched)
    with monkeypatch.context() as patched:
        surface = scenarios.without_docker(Project(tmp_path / "plain/project"), patched)
    write_surface(new, "json-without-docker", surface)
    json_paths = [path for file in new.glob("json-*") for path in read_surface(file)]
    write_surface(new, "python-api", documented_api(python_api(), json_paths))
    store_indexed(Project(tmp_path / "indexed"), registry, name, stored / "indexed")
    store_bundles(Project(tmp_path / "bundled"), stored / "bundles")
    _store_interrupted_write(tmp_path / "interrupted", stored / "interrupted")

    for file in filter(Path.is_file, new.rglob("*")):
        for local in (tmp_path.parent, FOLDER.parents[1], "127.0.0.1"):
            assert os.fsencode(local) not in file.read_bytes(), f"{file} names {local}"
    shutil.copytree(new, target)


def _store_project(project, stored, monkeypatch):
    write_project(project)
    project.run("add", write_pull_request(GitHost(project.folder.parent / "host", monkeypatch)))
    captured(project, "captured", ("first = 0", "first = 1"), file="app/captured.py")
    monkeypatch.chdir(project.folder)
    topstitch("init", "oci:base:1.0", "--output", "recipes/starter.yaml")
    commit_all(project.folder)
    project.run("publish", "--untested")
    project.run("promote", project.folder.parent / "app.tar", "--untested")
    change(work_tree(project, "app/draft.py") / "app/draft.py", "third = 0", "third = 9")
    shutil.rmtree(project.folder / ".git")
    store(project.folder, stored / "project")
    _store_inspection(project.folder, stored / "project-inspected.json")


def _store_tested_image(project, stored):
    project.base.image([python_layer(), {"/etc/app.conf": "broken\n"}])
    edit = {"file": "/etc/app.conf", "replace": "broken", "with": "fixed"}
    patch = project.patch("fix", edit, reproducer={"run": "grep fixed /etc/app.conf"})
    project.recipe(patch, floating_tags=["latest"], smoke=[{"name": "starts", "run": "id"}])
    result = project.run("publish").result
    run("docker", "rmi", *(f"localhost/app:{tag}" for tag in result["tags"]))
    # The layers hold other people's programs, and `inspect` reads none of them.
    out = TestLayout(project.folder / "out")
    for layer in out.json(result["digest"])["layers"]:
        out.blob_path(layer["digest"]).unlink()
    store(out.path, stored / "tested/out")
    _store_inspection(project.folder, stored / "tested-inspected.json")


def _store_interrupted_write(folder, target):
    """Store the folder as a kill in the middle of a transaction would leave it."""
    folder.mkdir()
    for name in ("removed", "moved"):
        (folder / name).write_text(f"{name}\n")
    with all_or_nothing(folder, checksums_now(folder.iterdir())) as transaction:
        transaction.write(folder / "new/added", b"added\n")
        transaction.remove(folder / "removed")
        transaction.move(folder / "moved", folder / "new/moved")
        store(folder, target)


def _store_inspection(folder, file):
    inspection = topstitch("inspect", f"oci:{folder}/out:latest", "--json").json
    del inspection["image"]
    file.write_text(json.dumps(inspection, indent=2) + "\n")
