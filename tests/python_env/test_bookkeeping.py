"""Bytecode and RECORD after an edit."""

import pytest

from tests.support.images import SITE, distribution
from tests.support.python_images import flattened, view_of
from topstitch.files.changes import Overlay
from topstitch.layers.writer import write_layer
from topstitch.python_env.bookkeeping import keep_install_consistent
from topstitch.python_env.records import record_hash

RECORD = f"{SITE}/app-1.0.dist-info/RECORD"
BYTECODE = ["core.cpython-311.pyc", "core.cpython-311.opt-2.pyc", "core.cpython-312.pyc"]
APP = distribution(
    "app",
    {
        "app/__init__.py": "",
        "app/core.py": "old",
        "app/sub/a.py": "",
        **{f"app/__pycache__/{name}": b"\0" for name in [*BYTECODE, "core2.cpython-311.pyc"]},
    },
)


def edited(files, changes):
    changed = Overlay(files)
    for name, data in changes.items():
        path = f"{SITE}/{name}"
        changed.remove(path) if data is None else changed.write(path, data)
    keep_install_consistent(changed)
    return changed


def row(name, data, newline="\n"):
    return f"{name},{record_hash([data])},{len(data)}{newline}".encode()


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_only_the_edited_modules_bytecode_and_rows_change(newline, tmp_path):
    before = APP[RECORD].replace(b"\n", newline.encode())
    files = view_of(tmp_path, [APP | {RECORD: before, f"{SITE}/app/core.pyc": b"\0"}])

    after = edited(files, {"app/core.py": b"new"})

    assert after.names(f"{SITE}/app/__pycache__") == ["core2.cpython-311.pyc"]
    assert after.entry(f"{SITE}/app/core.pyc") is None
    for name in BYTECODE:
        before = before.replace(row(f"app/__pycache__/{name}", b"\0", newline), b"")
    old, new = (row("app/core.py", data, newline) for data in (b"old", b"new"))
    assert after.read(RECORD) == before.replace(old, new)


def test_added_files_are_listed_and_a_removed_folders_are_not(tmp_path):
    after = edited(view_of(tmp_path, [APP]), {"app/sub": None, "app/new/a,b.py": b"x"})

    kept = APP[RECORD].replace(row("app/sub/a.py", b""), b"")
    assert after.read(RECORD) == kept + row('"app/new/a,b.py"', b"x")
    assert f"{SITE}/app/new/__pycache__" not in after.changes


def test_a_namespaces_file_is_recorded_by_the_distribution_that_owns_it(tmp_path):
    lower = distribution("lower", {"space/a/__init__.py": "", "space/a/x.py": "old"})
    upper = distribution("upper", {"space/b/__init__.py": ""})

    after = edited(view_of(tmp_path, [lower, upper]), {"space/a/x.py": b"x", "space/a/y.py": b"y"})

    record = after.read(f"{SITE}/lower-1.0.dist-info/RECORD")
    assert row("space/a/x.py", b"x") in record
    assert row("space/a/y.py", b"y") in record
    assert f"{SITE}/upper-1.0.dist-info/RECORD" not in after.changes


def test_bytecode_in_an_unread_layer_is_hidden_too(tmp_path):
    older = {f"{SITE}/app/__pycache__/core.cpython-311.pyc": b"\0"}
    newer = distribution("app", {"app/__init__.py": "", "app/core.py": "old"})

    after = edited(view_of(tmp_path, [older, newer], unreadable=1), {"app/core.py": b"new"})

    assert after.entry(*older) is None


@pytest.mark.parametrize("top", [APP, distribution("app", {"app/core.py": "old"})])
def test_the_layer_is_the_same_however_deep_the_base_was_read(top, tmp_path):
    files = view_of(tmp_path, [distribution("other", {"other.py": ""}), top])

    layers = [edited(view, {"app/core.py": b"new"}) for view in (files, flattened(files))]

    assert write_layer(layers[0], 0).diff_id == write_layer(layers[1], 0).diff_id


@pytest.mark.parametrize(
    ("beside", "is_hidden"),
    [
        ("core/__init__.py", True),
        ("core.cpython-311-x86_64-linux-gnu.so", True),
        ("core/data.json", False),
        ("core_ops.abi3.so", False),
    ],
)
def test_module_that_something_beside_it_hides_is_an_error(project, beside, is_hidden):
    files = {"app/__init__.py": "", "app/core.py": "old = 1\n", f"app/{beside}": ""}
    project.base.image([distribution("app", files)])
    project.recipe(project.patch("p", {"file": "app/core.py", "replace": "old", "with": "new"}))
    assert ("has no effect" in project.run("check", expect=is_hidden).stderr) == is_hidden
