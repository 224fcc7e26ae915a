"""Local writes that happen whole or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from topstitch.files.guard import Checksums, require_unchanged
from topstitch.files.locks import locked_folder

PARTIAL_SUFFIX = ".partial"


@contextmanager
def replacing(path: Path, as_read: Checksums | None = None) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` if the block does not raise.

    Pass `as_read` for any file that a person may edit: it is then replaced only if it is unchanged.
    """
    named, path = path, path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")
    try:
        if path.is_file():
            _create_private(partial, path.stat())
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        if as_read is None:
            partial.replace(path)
        else:
            with locked_folder(path.parent):
                require_unchanged(named, as_read)
                partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _create_private(partial: Path, replaced: os.stat_result) -> None:
    """Create a file that only its owner can read, owned like the one that it will replace."""
    # The file may hold secrets, as a `.env` does, so it gets its mode only once it is written.
    partial.touch(0o600)
    if hasattr(os, "chown"):
        with suppress(OSError):  # Only root can give a file to another user.
            os.chown(partial, replaced.st_uid, replaced.st_gid)


def copy_with_owner(source: Path, to: Path) -> None:
    """Copy a file with its owner, mode and times, so that it can be restored. Links stay links."""
    if not source.is_symlink():
        _create_private(to, source.stat())
    shutil.copy2(source, to, follow_symlinks=False)


def write_atomically(path: Path, chunks: Iterable[bytes], as_read: Checksums | None = None) -> None:
    with replacing(path, as_read) as partial, partial.open("wb") as file:
        file.writelines(chunks)
