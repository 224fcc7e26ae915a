"""Changes to several of the user's files that happen together or not at all."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from topstitch.files.atomic import replacing, write_atomically
from topstitch.files.journal import Journal, new_journal


class Transaction:
    def __init__(self, journal: Journal):
        self._journal = journal

    def write(self, path: Path, data: bytes) -> None:
        if self._prepare(path, data):
            write_atomically(path, [data])

    def write_all(self, contents: Mapping[Path, bytes]) -> None:
        """Write every file aside before renaming any, so that a full disk changes none."""
        with ExitStack() as renames:
            for path, data in contents.items():
                if self._prepare(path, data):
                    renames.enter_context(replacing(path)).write_bytes(data)

    def remove(self, file: Path) -> None:
        self._journal.changing(file, None)
        file.unlink()

    def copy(self, source: Path, to: Path) -> None:
        """Copy a file or a folder to a name that does not exist yet."""
        if source.is_dir():
            self._make_folder(to)
            for inner in sorted(source.iterdir()):
                self.copy(inner, to / inner.name)
        else:
            self.write(to, source.read_bytes())
            shutil.copymode(source, to)

    def move(self, source: Path, to: Path) -> None:
        self._make_folder(to.parent)
        self._journal.moving(source, to)
        shutil.move(source, to)

    def _prepare(self, path: Path, data: bytes) -> bool:
        """Record how to undo a write. False if the file already holds `data`."""
        if path.exists() and path.read_bytes() == data:
            return False
        self._make_folder(path.parent)
        self._journal.changing(path.resolve(), data)
        return True

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            self._journal.making_folder(folder)
            folder.mkdir()


@contextmanager
def all_or_nothing(folder: Path) -> Iterator[Transaction]:
    """Any exception in the block, an interrupt too, puts every file back.

    After a kill, `undo_interrupted(folder)` does; loading a recipe calls it for its folder.
    """
    with new_journal(folder) as journal:
        yield Transaction(journal)
