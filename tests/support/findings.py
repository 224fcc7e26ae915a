"""`check` on a small image with a patch given as the files that it leaves."""

import hashlib
from textwrap import dedent

from tests.support.images import distribution
from tests.support.python_images import SYSTEM_PATH, debian_python

SITE = "/usr/local/lib/python3.12/dist-packages"
CONFIG = {"Env": [f"PATH={SYSTEM_PATH}"]}


def installed(name, files, site=SITE, **options):
    sources = {path: _source(text) for path, text in files.items()}
    return distribution(name, {f"{name}/__init__.py": "", **sources}, site=site, **options)


def overwriting(project, name, before, after, **keys):
    """A patch that writes the files of `after`, and deletes those that are None there."""
    edits = []
    for number, (path, text) in enumerate(after.items()):
        if text is None:
            edits.append({"file": path, "delete": True})
            continue
        project.write(f"patches/{name}/{number}", _source(text))
        edits.append({"file": path, "add": str(number)})
        if path in before:
            edits[-1]["replaces_sha256"] = hashlib.sha256(_source(before[path])).hexdigest()
    return project.patch(name, *edits, **keys)


def checked(project, before, after, others=None, **keys):
    """The JSON of a patch to the package `shop`, which lies above a layer with Python."""
    top = installed("shop", before) | (others or {})
    project.base.image([debian_python(), top], config=CONFIG)
    project.recipe(overwriting(project, "fix", {"shop/__init__.py": "", **before}, after, **keys))
    return only_patch(project)


def only_patch(project):
    run = project.run("check", expect=None)
    assert run.result["patches"], run.stderr
    (patch,) = run.result["patches"]
    assert patch["state"] == "applied", patch["notes"]
    assert run.code == any(each["severity"] == "error" for each in patch["findings"])
    return patch


def listed(patch):
    """Each finding as one line, with paths from the site folder."""
    return [
        "{severity} {kind} {file}:{line} {message}".format(**each).replace(f"{SITE}/", "")
        for each in patch["findings"]
    ]


def _source(text):
    return dedent(text).lstrip("\n").encode() if isinstance(text, str) else text
