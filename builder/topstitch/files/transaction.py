"""Changes to several of the user's files that happen together or not at all."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from topstitch.files.atomic import replacing, write_atomically


class Transaction:
    def __init__(self, undo: ExitStack):
        self._undo = undo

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
        self._undo.callback(_restore, file, file.read_bytes())
        file.unlink()

    def copy(self, source: Path, to: Path) -> None:
        """Copy a file or a folder to a name that does not exist yet."""
        if source.is_dir():
            self._undo.callback(shutil.rmtree, to, ignore_errors=True)
            shutil.copytree(source, to)
        else:
            self.write(to, source.read_bytes())

    def move(self, source: Path, to: Path) -> None:
        self._make_folder(to.parent)
        shutil.move(source, to)
        self._undo.callback(shutil.move, to, source)

    def _prepare(self, path: Path, data: bytes) -> bool:
        """Record how to undo a write. False if the file already holds `data`."""
        old = path.read_bytes() if path.exists() else None
        if old == data:
            return False
        self._make_folder(path.parent)
        if old is None:
            self._undo.callback(path.unlink, missing_ok=True)
        else:
            self._undo.callback(_restore, path, old)
        return True

    def _make_folder(self, folder: Path) -> None:
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir()
            self._undo.callback(folder.rmdir)


@contextmanager
def all_or_nothing() -> Iterator[Transaction]:
    """Any exception in the block, an interrupt too, puts every file back."""
    with ExitStack() as undo:
        yield Transaction(undo)
        undo.pop_all()


def _restore(path: Path, data: bytes) -> None:
    if not path.exists() or path.read_bytes() != data:
        write_atomically(path, [data])
