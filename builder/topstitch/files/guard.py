"""The check before a user's file is replaced: it must still hold what the command read or wrote."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from topstitch.errors import InputError, Place

# The SHA-256 of each file as it was read, by its real path. None if there was no such file.
Checksums = Mapping[Path, str | None]


class FileChangedError(InputError):
    """A file holds something that the command has not read, so it was not replaced."""


def checksum(data: bytes) -> str:
    """Return the SHA-256 of some bytes, in hex."""
    return hashlib.sha256(data).hexdigest()


def file_checksum(file: Path) -> str | None:
    """Return a file's SHA-256 in hex, or None if there is no such file."""
    return file_sha256(file) if file.is_file() else None


def file_sha256(file: Path) -> str:
    """A file's SHA-256 in hex, read in pieces."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def checksums_now(files: Iterable[Path]) -> dict[Path, str | None]:
    """Hash the files as they are now.

    Call this before reading them, so that an edit between the two steps is noticed.
    """
    return {file.resolve(): file_checksum(file) for file in files}


def checksums_of(contents: Mapping[Path, bytes]) -> dict[Path, str | None]:
    """The checksums of files whose bytes were read already."""
    return {file.resolve(): checksum(data) for file, data in contents.items()}


def require_unchanged(file: Path, as_read: Checksums) -> None:
    """Raise unless the file is as it was read. A file that was not read must not exist."""
    real = file.resolve()
    is_special = os.path.lexists(real) and not real.is_file()
    if is_special or (real not in as_read and real.exists()):
        raise FileChangedError(
            "it exists already, and is not this command's to replace",
            "Move it away, and run the command again.",
            Place(file),
        )
    if file_checksum(real) != as_read.get(real):
        raise FileChangedError(
            "the file was changed while this command ran",
            "It stays as it was saved. Run the command again.",
            Place(file),
        )
