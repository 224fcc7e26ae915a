import errno
from pathlib import Path

import pytest

from topstitch.files.atomic import replacing
from topstitch.files.transaction import all_or_nothing


def test_interrupt_puts_every_file_back(tmp_path):
    old = tmp_path / "old"
    old.write_text("before")

    def interrupted():
        with all_or_nothing() as transaction:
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
    with pytest.raises(OSError, match="No space"), all_or_nothing() as transaction:
        transaction.write_all(dict.fromkeys(files, b"after"))
    assert {file: file.read_text() for file in tmp_path.iterdir()} == dict.fromkeys(files, "before")


def test_replacement_is_private_until_it_takes_the_old_mode(tmp_path):
    file = tmp_path / ".env"
    file.touch()
    file.chmod(0o640)
    with replacing(file) as partial:
        assert partial.stat().st_mode & 0o777 == 0o600
    assert file.stat().st_mode & 0o777 == 0o640
