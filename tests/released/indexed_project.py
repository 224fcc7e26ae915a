"""A project whose lock pins a layer index, stored with the index and without its registry."""

import json
import shutil

from tests.released.sample_project import write_base
from tests.released.stored_files import restore, store
from tests.support.images import TestLayout
from tests.support.tools import run

_REPOSITORY = "example.test/stored"


def store_indexed(project, registry, name, target):
    write_base(project)
    edit = {"file": "app/core.py", "replace": "LIMIT = 1", "with": "LIMIT = 2"}
    repository = f"{registry.host}/{name}"
    base = registry.push(project.base, f"{name}/base")
    project.recipe(project.patch("fix", edit), base=base, image=f"{repository}/app")
    project.run("publish", "--untested")
    (published,) = json.loads(project.lock.read_text())["published"]
    index = f"{repository}/app@{published['layer_index']}"
    run("oras", "copy", "--from-plain-http", "--to-oci-layout", index, f"{project.folder}/index:i")
    _rename(project, repository, _REPOSITORY)
    shutil.rmtree(project.file.parent / ".topstitch", ignore_errors=True)
    store(project.folder, target)


def restore_indexed(source, project, registry, name):
    restore(source, project.folder)
    registry.push(project.base, f"{name}/base")
    registry.push(TestLayout(project.folder / "index"), f"{name}/app", "i")
    _rename(project, _REPOSITORY, f"{registry.host}/{name}")


def _rename(project, old, new):
    for file in (project.file, project.lock):
        file.write_text(file.read_text().replace(old, new))
