"""Changes to several of the user's files that happen together or not at all."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from topstitch.files.atomic import replacing, write_atomically
from topstitch.files.guard import (
    Checksums,
    FileChangedError,
    checksum,
    checksums_now,
    checksums_of,
    file_checksum,
    require_unchanged,
)
from topstitch.files.journal import Journal, new_journal


class Transaction:
    """A set of file changes that a journal can undo.

    A file is replaced, removed, moved or copied only if it is unchanged since it was read or
    written.
    """

    def __init__(self, journal: Journal, as_read: Checksums):
        self._journal = journal
        self._known = dict(as_read)

    def write(self, path: Path, data: bytes) -> None:
        """Write one file, in a way that can be undone."""
        self.write_all({path: data})

    def write_all(self, contents: Mapping[Path, bytes]) -> None:
        """Write all files to temporary names, then rename them, so a full disk changes none."""
        # Several names may be links to one file.
        by_file = {path.resolve(): (path, data) for path, data in contents.items()}
        with ExitStack() as renames:
            for path, data in by_file.values():
                if self._prepare(path, checksum(data)):
                    renames.enter_context(replacing(path, self._known)).write_bytes(data)
        self._known |= checksums_of(contents)

    def write_large(self, path: Path, chunks: Iterable[bytes], sha256: str) -> None:
        """Write content that may not fit in memory, and whose checksum is known."""
        if self._prepare(path, sha256):
            write_atomically(path, chunks, self._known)
        self._known[path.resolve()] = sha256

    def update(self, path: Path, new_content: Callable[[], bytes]) -> None:
        """Change a file that other commands add to, such as a lock.

        `new_content` must read the file itself. It is called again if the file changes meanwhile.
        """
        self._known |= checksums_now([path])
        with suppress(FileChangedError):
            self.write(path, new_content())
            return
        self._known |= checksums_now([path])
        self.write(path, new_content())

    def remove(self, file: Path) -> None:
        """Delete a file in a way that can be undone. Raise if it changed since it was read."""
        require_unchanged(file, self._known)
        self._journal.changing(file, None)
        file.unlink()
        self._known.pop(file.resolve(), None)

    def copy(self, source: Path, to: Path) -> None:
        """Copy a file or a folder to a name that does not exist yet."""
        if source.is_dir():
            self._make_folder(to)
            for inner in sorted(source.iterdir()):
                self.copy(inner, to / inner.name)
        else:
            self.write(to, source.read_bytes())
            self._require_unchanged_below(source)
            shutil.copymode(source, to)

    def move(self, source: Path, to: Path) -> None:
        """Move a file or a folder to a name that does not exist yet."""
        self._require_unchanged_below(source)
        require_unchanged(to, {})
        self._make_folder(to.parent)
        self._journal.moving(source, to)
        shutil.move(source, to)
        self._known = {file: sha for file, sha in self._known.items() if os.path.lexists(file)}

    def _require_unchanged_below(self, path: Path) -> None:
        """Raise if any file at or below a path has changed since it was read."""
        real = path.resolve()
        for file in self._known:
            if file.is_relative_to(real):
                require_unchanged(path / file.relative_to(real), self._known)

    def _prepare(self, path: Path, sha256: str) -> bool:
        """Record how to undo a write. False if the file already has this checksum."""
        if file_checksum(path) == sha256:
            return False
        require_unchanged(path, self._known)
        self._make_folder(path.parent)
        self._journal.changing(path.resolve(), sha256)
        return True

    def _make_folder(self, folder: Path) -> None:
        """Create a folder and its missing parents, recording each in the journal."""
        if not folder.is_dir():
            self._make_folder(folder.parent)
            self._journal.making_folder(folder)
            folder.mkdir()


@contextmanager
def all_or_nothing(
    folder: Path, as_read: Checksums | None = None, other_folders: Iterable[Path] = ()
) -> Iterator[Transaction]:
    """Start a transaction, which may replace only the files in `as_read` and those that it makes.

    Any exception in the block, an interrupt too, puts every file back. After a kill,
    `undo_interrupted` does, for `folder` or any of `other_folders`; loading a recipe calls it.
    """
    with new_journal(folder, other_folders) as journal:
        yield Transaction(journal, as_read or {})
