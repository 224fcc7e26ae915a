"""The files of an image, wherever they are read from. Paths are absolute and normalised."""

import posixpath
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import Protocol

from topstitch.errors import InputError

# Linux gives up at the same count.
_MOST_LINKS = 40
LARGEST_READ = 64 << 20


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    SYMLINK = "symlink"
    SPECIAL = "special"


@dataclass(frozen=True)
class Entry:
    """A path's kind and attributes, without its content."""

    kind: Kind
    mode: int
    uid: int = 0
    gid: int = 0
    size: int = 0
    link: str = ""
    xattrs: tuple[tuple[str, str], ...] = ()


DEFAULT_FOLDER = Entry(Kind.FOLDER, 0o755)


class FileView(Protocol):
    """Read-only access to an image's files. No method follows links: use `real_path` first."""

    def entry(self, path: str) -> Entry | None:
        """Return a path's kind and attributes, or None if it is absent."""

    def names(self, folder: str) -> list[str]:
        """The folder's children, sorted; none if it is not a folder."""

    def read(self, path: str) -> bytes:
        """The content of a regular file."""

    def find(self, name: str) -> list[str]:
        """Every path with this last component, sorted."""

    def top_views(self) -> Iterator["FileView"]:
        """Views of the newest layer alone, then of the newest two, and so on down to all.

        Proving that something is absent means reading every layer. A caller that can settle its
        question on an early view spares the download of the rest.
        """


def real_path(files: FileView, path: str) -> str:
    """Resolve links inside the image, as the kernel would. The path need not exist."""
    pending = path.split("/")[::-1]
    resolved, links = "/", 0
    while pending:
        part = pending.pop()
        candidate = posixpath.normpath(posixpath.join(resolved, part))
        entry = files.entry(candidate) if part not in ("", ".", "..") else None
        if entry is None or entry.kind is not Kind.SYMLINK:
            resolved = candidate
            continue
        links += 1
        if links > _MOST_LINKS:
            raise InputError(
                f"{path} leads into a loop of symbolic links at {candidate}",
                "Name the real file instead.",
            )
        resolved = "/" if entry.link.startswith("/") else resolved
        pending.extend(entry.link.split("/")[::-1])
    return resolved


def kind_at(files: FileView, path: str) -> Kind | None:
    """What the path leads to, following links."""
    entry = files.entry(real_path(files, path))
    return entry.kind if entry else None


def read_file(files: FileView, path: str) -> bytes | None:
    """The content that the path leads to, or None if that is not a regular file."""
    real = real_path(files, path)
    entry = files.entry(real)
    if entry is None or entry.kind is not Kind.FILE:
        return None
    if entry.size > LARGEST_READ:
        raise InputError(
            f"{path} is {entry.size >> 20} MiB; the limit for editing is {LARGEST_READ >> 20} MiB",
            "Replace the whole file with `add`, or change it in a `run` step.",
        )
    return files.read(real)


def ancestors(path: str) -> list[str]:
    """The folders above a path, outermost first, without the root."""
    parts = path.split("/")
    return ["/".join(parts[:end]) for end in range(2, len(parts))]


def walk(files: FileView, folder: str) -> Iterator[tuple[str, Entry]]:
    """Everything below a folder, parents first."""
    for name in files.names(folder):
        path = posixpath.join(folder, name)
        if entry := files.entry(path):
            yield path, entry
            if entry.kind is Kind.FOLDER:
                yield from walk(files, path)
