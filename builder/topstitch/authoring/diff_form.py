"""Write a new diff in the form of the one that it replaces, so that little is left to review."""

import posixpath
import re
from collections.abc import Collection, Iterator, Sequence

from topstitch.edits.diff_model import FileDiff, Hunk, ParsedDiff, split_lines

# What diff and quilt print above each file, and the statistics of `git format-patch`.
_ABOVE_A_FILE = re.compile(r"(?:^(?:diff |Index: |={10}).*\n)+\Z", re.MULTILINE)
_STATISTICS = re.compile(
    r"^(?: \S.* \| +(?:\d+|Bin).*\n)+(?: \d+ files? changed.*\n)?(?: \w+ mode \d{6} .*\n)*",
    re.MULTILINE,
)


def in_old_form(
    new: ParsedDiff, olds: Sequence[ParsedDiff], kept: Collection[FileDiff]
) -> tuple[bytes, bytes]:
    """Lay out a new diff like the old ones, and return its header and the rest.

    The files keep their old order and the prose between them. The `kept` parts stay byte for byte,
    and the others are replaced by the parts of `new`.
    """
    kept_paths = {part.path for part in kept}
    unused = {part.path: part for part in new.files if part.path not in kept_paths}
    old_paths = {part.path for old in olds for part in old.files}
    pieces: list[bytes] = []
    for prose, old in _with_prose(olds):
        if old in kept:
            pieces += [_encoded(prose), old.text]
            continue
        moved = (p for p in unused if p not in old_paths and _file_name(p) == _file_name(old.path))
        part = unused.pop(old.path if old.path in unused else next(moved, ""), None)
        is_same_file = part is not None and part.path == old.path
        pieces.append(_encoded(prose if is_same_file else _ABOVE_A_FILE.sub("", prose)))
        pieces.append(_like(part, old) if part else b"")
    pieces += [_like(part, olds[0].files[0]) for part in unused.values()]
    pieces += map(_encoded, olds[-1].later_prose[-1:])
    return pieces[0], b"".join(pieces[1:])


def _with_prose(olds: Sequence[ParsedDiff]) -> Iterator[tuple[str, FileDiff]]:
    """Each file's part in the order of the text, with the prose above it."""
    last = ""
    for old in olds:
        *above, last = (last + old.prose, *old.later_prose)
        yield from zip(above, sorted(old.files, key=lambda part: part.line), strict=True)


def _like(new: FileDiff, old: FileDiff) -> bytes:
    """The text of a file's new diff, in the old one's header style and with equal hunks reused."""
    if not new.hunks or not old.hunks:
        return new.text
    (new_head, new_hunks), (old_head, old_hunks) = _split(new), _split(old)
    bodies = {_sides(hunk): lines[1:] for hunk, lines in zip(old.hunks, old_hunks, strict=True)}
    is_plain = new.new_mode in (None, new.old_mode or 0o100644) and len(new.paths) == 1
    if is_plain and not old_head[0].startswith(b"diff --git"):
        has_same_names = (old.old_path, old.new_path) == (new.old_path, new.new_path)
        new_head = old_head if has_same_names else new_head[-2:]
    hunks = (
        [lines[0], *bodies.get(_sides(hunk), lines[1:])]
        for hunk, lines in zip(new.hunks, new_hunks, strict=True)
    )
    return b"".join(line for lines in (new_head, *hunks) for line in lines)


def _split(part: FileDiff) -> tuple[list[bytes], list[list[bytes]]]:
    """The lines of a part's header, and those of each of its hunks."""
    lines = split_lines(part.text)
    starts = [hunk.line - part.line for hunk in part.hunks]
    ends = [*starts[1:], len(lines)]
    return lines[: starts[0]], [lines[start:end] for start, end in zip(starts, ends, strict=True)]


def _sides(hunk: Hunk) -> tuple[bytes, bytes]:
    """Return a hunk's old and new text."""
    return b"".join(hunk.old), b"".join(hunk.new)


def _file_name(path: str) -> str:
    return posixpath.basename(path)


def _encoded(prose: str) -> bytes:
    """Encode prose without its diffstat, which the new diff would make wrong."""
    return _STATISTICS.sub("", prose).encode(errors="surrogateescape")
