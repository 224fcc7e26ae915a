"""Merge three versions of one file."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

from topstitch.authoring.snapshot import File
from topstitch.errors import OutsideError
from topstitch.git import scratch_git

# Longer than Git's usual seven, so that a file which holds conflict markers is read correctly.
_MARKER_SIZE = 61
_GIT_CONFLICT = re.compile(
    rb"^<{%d} onto\r?\n(.*?)^\|{%d} before\r?\n(.*?)^={%d}\r?\n(.*?)^>{%d} after\r?\n"
    % ((_MARKER_SIZE,) * 4),
    re.MULTILINE | re.DOTALL,
)
PLACEHOLDER = re.compile(rb"(topstitch-overlap-[0-9a-f]{32}\n)")


@dataclass(frozen=True)
class Overlap:
    """Lines that the patch and the base changed in different ways."""

    before: bytes
    after: bytes
    onto: bytes
    is_whole_file: bool = False  # The file is binary, or one side deleted it.

    @property
    def placeholder(self) -> bytes:
        """One line that stands for this overlap, and is the same wherever the overlap recurs."""
        sides = b"".join(
            hashlib.sha256(side).digest() for side in (self.before, self.after, self.onto)
        )
        return b"topstitch-overlap-%b\n" % hashlib.sha256(sides).hexdigest()[:32].encode()

    @property
    def marked(self) -> bytes:
        """The text that `git merge` would leave for it."""
        if self.is_whole_file:
            return self.onto or self.after
        end = b"\r\n" if (self.onto or self.after).endswith(b"\r\n") else b"\n"
        markers = (b"<<<<<<< HEAD", b"||||||| ancestor", b"=======", b">>>>>>> patch")
        sides = (self.onto, self.before, self.after, b"")
        return b"".join(marker + end + side for marker, side in zip(markers, sides, strict=True))


@dataclass(frozen=True)
class MergedFile:
    """A file after a merge: the text that merged, and the overlaps in between."""

    parts: tuple[bytes | Overlap, ...]
    executable: bool = False

    @property
    def overlaps(self) -> list[Overlap]:
        """The parts of the file that did not merge."""
        return [part for part in self.parts if isinstance(part, Overlap)]

    @property
    def with_markers(self) -> File:
        """The file with conflict markers around each overlap."""
        return self._joined(lambda overlap: overlap.marked)

    @property
    def with_placeholders(self) -> File:
        """The file with one placeholder line for each overlap."""
        return self._joined(lambda overlap: overlap.placeholder)

    @property
    def with_base_side(self) -> File:
        """The file with the base's version of each overlap."""
        return self._joined(lambda overlap: overlap.onto)

    def _joined(self, text_of: Callable[[Overlap], bytes]) -> File:
        """Join the parts into one file, with `text_of` supplying the text of each overlap."""
        texts = (text_of(part) if isinstance(part, Overlap) else part for part in self.parts)
        return File(b"".join(texts), self.executable)


def merge_file(before: File | None, after: File | None, onto: File | None) -> MergedFile | None:
    """Make the change from `before` to `after` in `onto`. None stands for a missing file."""
    if after in (before, onto):
        return unmerged(onto) if onto else None
    if onto == before:
        return unmerged(after) if after else None
    old, new, base = (file.data if file else b"" for file in (before, after, onto))
    if after is None or onto is None:
        executable = any(file and file.executable for file in (after, onto))
        return MergedFile((Overlap(old, new, base, is_whole_file=True),), executable)
    keeps_mode = before is not None and before.executable == after.executable
    executable = onto.executable if keeps_mode else after.executable
    if new in (old, base) or base == old:
        return MergedFile((new if base == old else base,), executable)
    if any(b"\0" in side for side in (old, new, base)):
        return MergedFile((Overlap(old, new, base, is_whole_file=True),), executable)
    return MergedFile(_merge_lines(old, new, base), executable)


def unmerged(file: File) -> MergedFile:
    """Wrap a file as a merge result that has no overlaps."""
    return MergedFile((file.data,), file.executable)


@lru_cache(maxsize=128)  # A backport tries the same merge in several stacks.
def _merge_lines(before: bytes, after: bytes, onto: bytes) -> tuple[bytes | Overlap, ...]:
    """Merge three versions with `git merge-file`, into runs of merged text and overlaps."""
    sides = {"onto": onto, "before": before, "after": after}
    with scratch_git() as git:
        for name, data in sides.items():
            (git.folder / name).write_bytes(data)
        options = ("--stdout", "--diff3", f"--marker-size={_MARKER_SIZE}")
        done = git.run("merge-file", *options, *sides, check=False)
    if not 0 <= done.status < 128:  # Up to 127, the status counts the conflicts.
        raise OutsideError(f"git merge-file failed: {done.stderr}")
    parts: list[bytes | Overlap] = []
    end = 0
    for found in _GIT_CONFLICT.finditer(done.stdout):
        parts += [done.stdout[end : found.start()], Overlap(found[2], found[3], found[1])]
        end = found.end()
    return (*parts, done.stdout[end:])
