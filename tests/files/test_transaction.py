import errno
import itertools
import os
import shutil
from pathlib import Path

import pytest

from tests.support.killing import killed_at
from topstitch.errors import InputError
from topstitch.files.atomic import replacing
from topstitch.files.guard import FileChangedError, checksums_now
from topstitch.files.journal import undo_interrupted
from topstitch.files.transaction import all_or_nothing


def changing(folder):
    """A transaction of a command that has just read every file."""
    return all_or_nothing(folder, checksums_now(filter(Path.is_file, folder.rglob("*"))))


def test_interrupt_puts_every_file_back(tmp_path):
    old = tmp_path / "old"
    old.write_text("before")

    def interrupted():
        with changing(tmp_path) as transaction:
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
    with pytest.raises(OSError, match="No space"), changing(tmp_path) as transaction:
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
    with changing(folder) as transaction:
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
        with changing(folder) as transaction:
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


@pytest.mark.parametrize("name", ["recipe", "gone", "patch/a.diff"])
@pytest.mark.parametrize("edit", [lambda file: file.write_text("by hand"), Path.unlink])
def test_a_file_that_changed_since_it_was_read_stops_every_change(tmp_path, name, edit):
    started = changing(small_project(tmp_path))
    edit(tmp_path / name)
    before = tree(tmp_path)

    def change():
        with started as transaction:
            transaction.write_all({tmp_path / "new": b"new", tmp_path / "recipe": b"new"})
            transaction.remove(tmp_path / "gone")
            transaction.move(tmp_path / "patch", tmp_path / "dropped")

    with pytest.raises(FileChangedError, match=f"{name}: the file was changed"):
        change()
    assert tree(tmp_path) == before


def test_a_file_that_was_never_read_is_not_replaced(tmp_path):
    before = tree(small_project(tmp_path))
    with pytest.raises(FileChangedError, match="exists already"), all_or_nothing(tmp_path) as each:
        each.write(tmp_path / "recipe", b"new")
    assert tree(tmp_path) == before


def test_an_edit_just_before_the_rename_is_kept(tmp_path):
    file = small_project(tmp_path) / "recipe"

    def write():
        with replacing(file, checksums_now([file])) as partial:
            partial.write_text("new")
            file.write_text("by hand")

    with pytest.raises(FileChangedError):
        write()
    assert file.read_text() == "by hand"


def test_an_update_keeps_what_another_command_adds_meanwhile(tmp_path):
    file = tmp_path / "lock"
    file.write_text("a")

    def with_c():
        read = file.read_bytes()
        file.write_text("ab")
        return read + b"c"

    with all_or_nothing(tmp_path) as transaction:
        transaction.update(file, with_c)
    assert file.read_text() == "abc"
