"""The data model of a parsed diff: files, hunks and lines. All content is bytes."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

SYMLINK_MODE = 0o120000
SUBMODULE_MODE = 0o160000

_OPPOSITE = {b"+": b"-", b"-": b"+", b" ": b" "}


@dataclass(frozen=True)
class Hunk:
    """One `@@` block of a diff: where it starts on both sides, and its lines."""

    line: int  # The line number of its header in the diff.
    old_start: int  # The number of lines above the hunk in the old file.
    new_start: int
    # Each starts with a space, + or -, and ends as it does in the file.
    body: tuple[bytes, ...]
    heading: bytes = b""

    @cached_property
    def old(self) -> list[bytes]:
        """The lines before the change: context and removed lines."""
        return [line[1:] for line in self.body if not line.startswith(b"+")]

    @cached_property
    def new(self) -> list[bytes]:
        """The lines after the change: context and added lines."""
        return [line[1:] for line in self.body if not line.startswith(b"-")]

    def reversed(self) -> "Hunk":
        """Return the hunk that undoes this one."""
        body = tuple(_OPPOSITE[line[:1]] + line[1:] for line in self.body)
        return replace(self, old_start=self.new_start, new_start=self.old_start, body=body)

    def with_lines(self, change: Callable[[bytes], bytes]) -> "Hunk":
        """Return the hunk with a function applied to each line of its body."""
        return replace(self, body=tuple(map(change, self.body)))


@dataclass(frozen=True)
class FileDiff:
    """One commit's change to one file. Paths are without `a/` and `b/`."""

    line: int
    old_path: str | None  # None for a new file.
    new_path: str | None  # None for a deleted one.
    hunks: tuple[Hunk, ...] = ()
    old_mode: int | None = None
    new_mode: int | None = None
    old_id: str = ""  # Git's blob hash, often abbreviated.
    new_id: str = ""
    is_copy: bool = False
    # Git's forward and backward blocks; none where the diff only says that the files differ.
    binary: tuple[bytes, ...] | None = None
    text: bytes = field(default=b"", compare=False, repr=False)  # This file's raw diff text.

    @property
    def path(self) -> str:
        """The file's new path, or its old one if it is deleted."""
        return self.new_path or self.old_path or ""

    @property
    def paths(self) -> list[str]:
        """The file's old and new path, without a repeat."""
        return list(dict.fromkeys(filter(None, (self.old_path, self.new_path))))


@dataclass(frozen=True)
class ParsedDiff:
    """A whole diff: the change of each file, and the prose around them."""

    file: Path
    files: tuple[FileDiff, ...]  # In the order in which they apply.
    prose: str = ""  # The text above the first file.
    left_out: tuple[str, ...] = ()  # Files that `diff -r` names without their content.
    later_prose: tuple[str, ...] = ()  # Between the files, and below the last.


@dataclass(frozen=True)
class HunkLocation:
    """A record of the Python function in which a hunk applied, kept in the lock."""

    file: str
    hunk: str  # A hash that identifies the hunk.
    function: str  # A dotted name; empty for the top level of the module.
    also_matched: tuple[str, ...] = ()  # Other functions that had the same lines.


# Maps a hunk's hash to the functions where it applied, which can differ from base to base.
HunkLocations = Mapping[str, Sequence[HunkLocation]]


def split_lines(data: bytes) -> list[bytes]:
    """Split at line feeds only, as diff does."""
    *whole, rest = data.split(b"\n")
    return [line + b"\n" for line in whole] + ([rest] if rest else [])


def has_id(data: bytes, blob_id: str) -> bool:
    """Whether `blob_id`, which may be abbreviated, is the Git blob hash of `data`."""
    blob = b"blob %d\0%b" % (len(data), data)
    return bool(blob_id) and any(
        hashlib.new(name, blob, usedforsecurity=False).hexdigest().startswith(blob_id)
        for name in ("sha1", "sha256")
    )
