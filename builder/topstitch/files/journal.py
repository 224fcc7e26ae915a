"""A record on disk of how to undo changes to files, which outlives the process that made them."""

import glob
import json
import logging
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from topstitch.errors import InputError, Place
from topstitch.files.atomic import PARTIAL_SUFFIX, copy_with_owner
from topstitch.files.guard import file_checksum

_PREFIX = ".topstitch-journal-"

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Step:
    """One recorded change. Paths are relative to the journal, so a moved project still works."""

    kind: Literal["file", "folder", "move"]
    path: str
    other: str | None = None  # The copy of a file's old content, or where it was moved.
    sha256: str | None = None  # The checksum of a file's new content; None if it was removed.


class Journal:
    """An undo log for file changes. Record each change before making it."""

    def __init__(self, folder: Path):
        self._folder = folder.resolve()
        self._steps = self._folder / "steps"
        self._copies = 0

    def changing(self, file: Path, sha256: str | None) -> None:
        """Back up a file before it is written or removed.

        `sha256` is the checksum of the new content, or None for a removal.
        """
        copy = None
        if os.path.lexists(file):
            self._copies += 1
            copy = f"old-{self._copies}"
            copy_with_owner(file, self._folder / copy)
        self._append(_Step("file", self._relative(file), copy, sha256))

    def making_folder(self, folder: Path) -> None:
        """Record that a folder is about to be created."""
        self._append(_Step("folder", self._relative(folder)))

    def moving(self, source: Path, to: Path) -> None:
        """Record that a path is about to be moved."""
        self._append(_Step("move", self._relative(source), self._relative(to)))

    def commit(self) -> None:
        """Make the changes final by deleting the recorded steps."""
        self._steps.unlink(missing_ok=True)

    def undo(self) -> int:
        """Undo the steps, last first, and return their number.

        It writes no new data, so it works on a full disk.
        """
        # A last line without its end was cut off before its step began.
        lines = self._steps.read_bytes().split(b"\n")[:-1] if self._steps.exists() else []
        steps, size = self._parsed(lines), sum(len(line) + 1 for line in lines)
        for line, step in zip(reversed(lines), reversed(steps), strict=True):
            self._undo(step)
            size -= len(line) + 1
            os.truncate(self._steps, size)
        return len(steps)

    @property
    def _stamp(self) -> int:
        """The mtime of the journal's `.gitignore`, which ties its steps to this checkout.

        Git does not keep mtimes, so a journal that came with a commit does not match.
        """
        return (self._folder / ".gitignore").stat().st_mtime_ns

    def _append(self, step: _Step) -> None:
        """Add a step to the journal's file, and sync it to disk."""
        with self._steps.open("a") as steps:
            steps.write(json.dumps([self._stamp, asdict(step)]) + "\n")
            steps.flush()
            os.fsync(steps.fileno())

    def _parsed(self, lines: list[bytes]) -> list[_Step]:
        """Parse the journal's lines into steps. Raise if they are damaged, or another
        checkout's.
        """
        with suppress(ValueError, TypeError, RecursionError, FileNotFoundError):
            records = [json.loads(line) for line in lines]
            if all(stamp == self._stamp for stamp, _ in records):
                return [_Step(**fields) for _, fields in records]
        raise InputError(
            "this journal of an interrupted command is damaged, or was made in another checkout",
            "Check the project's files, for instance with `git status`, and delete this folder.",
            Place(self._folder),
        )

    def _relative(self, path: Path) -> str:
        """Convert a path to one relative to the journal's folder."""
        return os.path.relpath(path.parent.resolve() / path.name, self._folder)

    def _absolute(self, path: str) -> Path:
        """Convert a path that is relative to the journal's folder back to an absolute one."""
        return Path(os.path.normpath(self._folder / path))

    def _undo(self, step: _Step) -> None:
        """Reverse one recorded step: remove a new folder, restore a file, or move a path back."""
        path = self._absolute(step.path)
        other = self._absolute(step.other) if step.other else None
        if step.kind == "folder":
            with suppress(OSError):  # It was never made, or someone has put a file in it.
                path.rmdir()
        elif step.kind == "file":
            _restore(path, other, step.sha256)
        elif other and os.path.lexists(other) and not os.path.lexists(path):
            shutil.move(other, path)


@contextmanager
def new_journal(folder: Path, other_folders: Iterable[Path] = ()) -> Iterator[Journal]:
    """Yield a new journal in `folder`. It is undone if the block raises, and else committed.

    Each of `other_folders` gets a link to it, so that `undo_interrupted` finds it from there too.
    """
    from filelock import FileLock

    journal_folder = Path(tempfile.mkdtemp(prefix=_PREFIX, dir=folder))
    journal = Journal(journal_folder)
    links = [
        each / journal_folder.name
        for each in {*map(Path.resolve, other_folders)} - {folder.resolve()}
    ]
    try:
        with FileLock(journal_folder / "lock"):
            try:
                (journal_folder / ".gitignore").write_text("*\n")
                for link in links:
                    link.symlink_to(os.path.relpath(journal_folder.resolve(), link.parent))
                yield journal
            except BaseException:
                journal.undo()
                journal.commit()
                raise
            journal.commit()
    finally:
        # If the undoing failed too, the steps stay for the next run.
        if not (journal_folder / "steps").exists():
            shutil.rmtree(journal_folder, ignore_errors=True)
            for link in links:
                link.unlink(missing_ok=True)


def undo_interrupted(folder: Path) -> None:
    """Undo what killed commands left half done. A journal that is still in use is left alone."""
    for entry in sorted(folder.glob(f"{_PREFIX}*")):
        if entry.is_dir() and entry.resolve().name == entry.name:
            _undo_unless_in_use(entry.resolve() if entry.is_symlink() else entry)
        if entry.is_symlink() and not entry.exists():
            entry.unlink(missing_ok=True)


def _undo_unless_in_use(journal_folder: Path) -> None:
    """Undo and delete the journal of an interrupted command, unless a process still locks it."""
    from filelock import FileLock, Timeout

    with suppress(Timeout), FileLock(journal_folder / "lock", blocking=False):
        journal = Journal(journal_folder)
        if journal.undo():
            _log.warning("an earlier command was interrupted; its changes are now undone")
        journal.commit()
        shutil.rmtree(journal_folder, ignore_errors=True)


def _restore(file: Path, old: Path | None, sha256: str | None) -> None:
    """Put back a file's old content, or remove a new file, unless it was edited since."""
    for partial in file.parent.glob(f".{glob.escape(file.name)}.*{PARTIAL_SUFFIX}"):
        partial.unlink()
    now = file_checksum(file)
    if now == sha256 and old is None:
        file.unlink(missing_ok=True)
    elif now == sha256 and old and os.path.lexists(old):
        shutil.move(old, file)
    elif now is not None and (old is None or file_checksum(old) not in (now, None)):
        _log.warning(
            "%s was edited after the unfinished command read it, so it stays as it is", file
        )
