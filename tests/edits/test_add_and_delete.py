import hashlib
import os
import re

import pytest

from tests.support.edits import Files
from tests.support.images import SITE, Item, distribution, symlink
from topstitch.edits.add import Add
from topstitch.edits.delete import Delete
from topstitch.files.view import LARGEST_READ
from topstitch.recipe.local_files import list_files

APP = {"app/__init__.py": "", "app/core.py": "x = 1\n", "app/old/a.py": ""}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def test_folder_is_added_whatever_the_local_modes_and_litter(project):
    project.base.image([distribution("app", APP)])
    project.write("patches/p/files/sub/é.json", "{}").chmod(0o600)
    project.write("patches/p/files/run.sh", "true").chmod(0o700)
    project.write("patches/p/files/__pycache__/a.pyc", "")
    (project.folder / "patches/p/files/link").symlink_to("/etc/hostname")
    secret = {"add": "files\\run.sh", "file": "/etc/key", "mode": "0400"}
    project.recipe(project.patch("p", {"add": "files/", "file": "app/new/"}, secret))

    files = project.built_files()

    new = f"{SITE}/app/new"
    assert files.names(new) == ["link", "run.sh", "sub"]
    assert files.entry(f"{new}/link").link == "/etc/hostname"
    modes = [files.entry(path).mode for path in (f"{new}/sub/é.json", f"{new}/run.sh", "/etc/key")]
    assert modes == [0o644, 0o755, 0o400]
    assert b"app/new/run.sh,sha256=" in files.read(f"{SITE}/app-1.0.dist-info/RECORD")


def test_file_past_the_limit_for_editing_is_replaced_whole(project):
    old, new = bytes(LARGEST_READ + 1), bytes(LARGEST_READ) + b"new"
    project.base.image([{"/lib/big.so": Item(old, mode=0o555, owner=(7, 8))}])
    project.write("patches/p/big.so", new)
    edit = {"add": "big.so", "file": "/lib/big.so", "replaces_sha256": sha256(old).upper()}
    project.recipe(project.patch("p", edit))

    files = project.built_files()

    entry = files.entry("/lib/big.so")
    assert (entry.mode, entry.uid, entry.gid) == (0o555, 7, 8)
    assert sha256(files.read("/lib/big.so")) == sha256(new)


@pytest.mark.parametrize(
    ("name", "content", "replaces", "state", "note"),
    [
        ("app/core.py", "x = 1\n", (), "present", "same content"),
        ("app/core.py", "x = 2\n", (), "conflict", "replaces_sha256: " + sha256(b"x = 1\n")),
        ("app/gone.py", "x = 2\n", ("0" * 64,), "missing", "there is no file"),
        ("app/old", "x = 2\n", (), "conflict", "app/old/local.py"),
        ("app/core.py/a", "x = 2\n", (), "conflict", "is not a folder"),
        ("app/new.py", "x = (\n", (), "conflict", "no longer parses"),
        ("other/a.py", "", (), "missing", "absolute path"),
    ],
)
def test_add_that_changes_nothing(tmp_path, name, content, replaces, state, note):
    (tmp_path / "local.py").write_text(content)
    outcome = Files(APP).apply(Add(name, list_files(tmp_path / "local.py"), None, replaces))
    assert (outcome.state, outcome.changes) == (state, {})
    assert note in outcome.notes[0]


def test_delete_takes_files_folders_and_links_but_not_what_links_lead_to(project):
    project.base.image([{**distribution("app", APP), "/etc/a": "a", "/etc/b": symlink("a")}])
    edits = [{"file": name, "delete": True} for name in ("app/core.py", "app/old", "/etc/b")]
    project.recipe(project.patch("p", *edits))

    files = project.built_files()

    assert (files.names(f"{SITE}/app"), files.names("/etc")) == (["__init__.py"], ["a"])
    record = files.read(f"{SITE}/app-1.0.dist-info/RECORD")
    assert re.findall(rb"app/[^,]+", record) == [b"app/__init__.py"]


def test_delete_of_what_is_not_there():
    outcome = Files(APP).apply(Delete("app/cor.py"))
    assert outcome.state == "present"
    assert "did you mean core.py?" in outcome.notes[0]
    assert Files(APP).apply(Delete("app/nowhere/core.py")).state == "missing"


def test_special_files_are_refused_unread(project):
    project.base.image([distribution("app", APP)])
    project.recipe(project.patch("p", {"add": "files", "file": "/opt/x"}))
    (project.folder / "patches/p/files").mkdir()
    os.mkfifo(project.folder / "patches/p/files/pipe")
    assert "only files, folders and links" in project.run("check", expect=2).stdout
