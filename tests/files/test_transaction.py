import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

from tests.support.killing import killed_at
from topstitch.errors import InputError
from topstitch.files.atomic import replacing
from topstitch.files.journal import undo_interrupted
from topstitch.files.transaction import all_or_nothing


def test_interrupt_puts_every_file_back(tmp_path):
    old = tmp_path / "old"
    old.write_text("before")

    def interrupted():
        with all_or_nothing(tmp_path) as transaction:
            transaction.write_all({old: b"after", tmp_path / "folder/new": b"new"})
            assert old.read_text() == "after"
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert list(tmp_path.iterdir()) == [old]
    assert old.read_text() == "before"


def test_full_disk_replaces_no_file(tmp_path, monkeypatch):
    files = [tmp_path / "a", tmp_path / "b"]
    for file in files:
        file.write_text("before")
    write = Path.write_bytes

    def filling(self, data):
        assert [file.read_text() for file in files] == ["before", "before"]
        if self.name.startswith(".b."):
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(self, data)

    monkeypatch.setattr(Path, "write_bytes", filling)
    with pytest.raises(OSError, match="No space"), all_or_nothing(tmp_path) as transaction:
        transaction.write_all(dict.fromkeys(files, b"after"))
    assert {file: file.read_text() for file in tmp_path.iterdir()} == dict.fromkeys(files, "before")


def test_replacement_is_private_until_it_takes_the_old_mode(tmp_path):
    file = tmp_path / ".env"
    file.touch()
    file.chmod(0o640)
    with replacing(file) as partial:
        assert partial.stat().st_mode & 0o777 == 0o600
    assert file.stat().st_mode & 0o777 == 0o640


def tree(folder):
    return {
        str(path.relative_to(folder)): (path.is_file() and path.read_bytes(), path.stat().st_mode)
        for path in folder.rglob("*")
    }


def small_project(folder):
    (folder / "patch").mkdir(parents=True)
    for name in ("recipe", "gone", "patch/a.diff"):
        (folder / name).write_text(name)
    (folder / "recipe").chmod(0o640)
    return folder


def change_everything(folder):
    with all_or_nothing(folder) as transaction:
        transaction.copy(folder / "patch", folder / "copy")
        transaction.write(folder / "copy/a.diff", b"rebased")
        transaction.write_all({folder / "recipe": b"new", folder / "deep/er/lock": b"new"})
        transaction.remove(folder / "gone")
        transaction.move(folder / "patch", folder / "dropped/patch")


def test_a_kill_at_any_point_leaves_the_old_files_or_the_new(tmp_path):
    before = tree(small_project(tmp_path / "whole"))
    change_everything(tmp_path / "whole")
    after, seen = tree(tmp_path / "whole"), []
    for point in itertools.count():
        folder = small_project(tmp_path / str(point))
        if not killed_at(point, folder, lambda folder=folder: change_everything(folder)):
            break
        # The undoing can be killed too.
        killed_at(point % 7, folder, lambda folder=folder: undo_interrupted(folder))
        undo_interrupted(folder)
        seen.append([before, after].index(tree(folder)))
    assert seen == sorted(seen)
    assert seen.count(0) > 20
    assert 1 in seen


def killed_after_writing(folder):
    def write():
        with all_or_nothing(folder) as transaction:
            transaction.write_all({folder / "recipe": b"new", folder / "gone": b"new"})
            os.kill(os.getpid(), 9)

    assert killed_at(1000, small_project(folder), write)
    return folder


def test_a_file_that_was_edited_after_the_kill_stays(tmp_path, caplog):
    folder = killed_after_writing(tmp_path / "project")
    (folder / "recipe").write_text("by hand")
    undo_interrupted(folder)
    assert [(folder / name).read_text() for name in ("recipe", "gone")] == ["by hand", "gone"]
    assert "recipe was edited after" in caplog.text


def test_a_moved_project_is_restored_but_a_checked_out_journal_is_refused(tmp_path):
    folder = killed_after_writing(tmp_path / "project").rename(tmp_path / "moved")
    clone = shutil.copytree(folder, tmp_path / "clone", copy_function=shutil.copy)
    os.utime(next(clone.glob("*/.gitignore")), (0, 0))
    with pytest.raises(InputError, match="another checkout"):
        undo_interrupted(clone)
    undo_interrupted(folder)
    assert [(each / "recipe").read_text() for each in (folder, clone)] == ["recipe", "new"]


def test_a_running_transaction_is_not_undone(tmp_path):
    with all_or_nothing(tmp_path) as transaction:
        transaction.write(tmp_path / "file", b"new")
        undo_interrupted(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
