"""`check` sees an unpatched copy of a patched package in the server's folder."""

import pytest

from tests.support.findings import CONFIG, SITE, installed
from tests.support.images import Item, symlink
from tests.support.python_images import debian_python

TILL = "a = 1\n"
EDIT = {"file": "shop/till.py", "replace": "1", "with": "2"}
PACKAGE = installed("shop", {"shop/till.py": TILL})


def checkout(folder):
    return {f"{folder}/shop/__init__.py": "", f"{folder}/shop/till.py": TILL}


def findings(project, layers, runtime, *edits, **keys):
    project.base.image([debian_python(), *layers], config=CONFIG | runtime)
    project.recipe(project.patch("fix", EDIT, *edits), **keys)
    run = project.run("check", expect=None)
    assert run.code == bool(run.result["findings"])
    return [each["message"] for each in run.result["findings"]]


@pytest.mark.parametrize("folder", ["/workspace/shop", "/work"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_checkout_is_found_above_and_below_the_package(project, order, folder):
    layers = [checkout(folder), PACKAGE][::order]

    (found,) = findings(project, layers, {"WorkingDir": folder})

    assert f"holds a second copy, {folder}/shop," in found
    project.run("publish", "--untested", expect=1)


def test_the_folder_is_the_one_that_the_entrypoints_script_changes_to(project):
    script = {"/start": Item("#!/bin/sh\ncd /srv\nexec python3 -m shop\n", mode=0o755)}

    (found,) = findings(project, [PACKAGE, checkout("/srv") | script], {"Cmd": ["/start"]})

    assert "patch /srv/shop/till.py too" in found


@pytest.mark.parametrize(
    ("files", "edits", "config"),
    [
        (checkout("/src"), [{**EDIT, "file": "/src/shop/till.py"}], {}),
        (checkout("/src"), [], {"workdir": "/"}),
        (checkout("/src"), [{"file": "/src/shop", "delete": True}], {}),
        ({"/src/shop": symlink(f"{SITE}/shop")}, [], {}),
        ({"/src/shop/till.py": TILL}, [], {}),
    ],
    ids=["patched too", "another folder", "deleted", "a link", "no package"],
)
def test_a_copy_that_cannot_undo_the_patch_is_no_finding(project, files, edits, config):
    assert findings(project, [PACKAGE | files], {"WorkingDir": "/src"}, *edits, config=config) == []
