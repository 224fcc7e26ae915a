"""Find where each hunk belongs in a file. All of its context must match, in exactly one place."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from topstitch.edits.diff_model import Hunk


@dataclass(frozen=True)
class LineRange:
    """A range of a file's lines that a hunk matches."""

    start: int
    end: int
    is_done: bool  # The file has the hunk's new lines here, not its old ones.


@dataclass(frozen=True)
class PlacedHunk:
    """A hunk and the places in a file where it could apply."""

    hunk: Hunk
    spots: tuple[LineRange, ...]  # Exactly one if all is well.
    other_match: LineRange | None = (
        None  # A match in another class or function than the hunk's own.
    )
    why_not: str = ""  # Why the match in `other_match` is refused.
    matches: tuple[LineRange, ...] = ()  # Every place that has its lines.

    @property
    def spot(self) -> LineRange | None:
        """The hunk's place if it has exactly one, or else None."""
        return self.spots[0] if len(self.spots) == 1 else None


def place(hunks: Sequence[Hunk], lines: list[bytes], is_original: bool = False) -> list[PlacedHunk]:
    """Find the places where each hunk fits in a file's lines.

    `is_original` says that the diff was made from exactly these lines, so its line numbers hold.
    """
    index: defaultdict[bytes, list[int]] = defaultdict(list)
    for at, line in enumerate(lines):
        index[line].append(at)
    attempts = []
    for ending in (bytes, _with_crlf, _with_lf):
        converted = [hunk.with_lines(ending) for hunk in hunks]
        attempts.append([_matched(hunk, lines, index, is_original) for hunk in converted])
        if all(each.spots for each in attempts[-1]):
            break
    placed = max(attempts, key=lambda attempt: sum(bool(each.spots) for each in attempt))
    headings = _Headings(lines, hunks)
    placed = _without_overlaps(_narrowed(placed, len(lines), headings))
    return [_stray(each) if not is_original and headings.stray(each) else each for each in placed]


def _stray(placed: PlacedHunk) -> PlacedHunk:
    """Refuse a hunk's only match because it is outside the definition that its heading names."""
    why_not = (
        f"outside `{placed.hunk.heading.decode(errors='replace')}`; "
        "if the code has moved there, remove the heading after its @@"
    )
    return PlacedHunk(placed.hunk, (), placed.spot, why_not)


def apply_placed(
    placed: Sequence[PlacedHunk], lines: list[bytes]
) -> tuple[tuple[Hunk, ...], bytes]:
    """The hunks with their true line numbers, and the content that they give."""
    hunks, result, taken = [], [], 0
    for each in sorted(placed, key=lambda each: (each.spots[0].start, each.spots[0].end)):
        (spot,) = each.spots
        result += lines[taken : spot.start]
        hunks.append(replace(each.hunk, old_start=spot.start, new_start=len(result)))
        result += each.hunk.new
        taken = spot.end
    return tuple(hunks), b"".join(result + lines[taken:])


def _with_lf(line: bytes) -> bytes:
    return line[:-2] + b"\n" if line.endswith(b"\r\n") else line


def _with_crlf(line: bytes) -> bytes:
    return _with_lf(line).replace(b"\n", b"\r\n")


def _matched(
    hunk: Hunk, lines: list[bytes], index: dict[bytes, list[int]], is_original: bool
) -> PlacedHunk:
    """Find every place in a file's lines that a hunk matches."""
    matches = _spots(hunk, lines, index, False)
    spots = _spots(hunk, lines, index, True) if is_original else matches
    return PlacedHunk(hunk, spots, matches=matches)


def _spots(
    hunk: Hunk, lines: list[bytes], index: dict[bytes, list[int]], is_original: bool
) -> tuple[LineRange, ...]:
    """Find where the file has the hunk's old lines, or already has its new ones."""
    stated = LineRange(hunk.old_start, hunk.old_start + len(hunk.old), False)
    if (is_original or not lines) and lines[stated.start : stated.end] == hunk.old:
        return (stated,) if stated.end <= len(lines) else ()
    old = [LineRange(at, at + len(hunk.old), False) for at in _matches(hunk, lines, index)]
    new = [
        LineRange(at, at + len(hunk.new), True) for at in _matches(hunk.reversed(), lines, index)
    ]
    if not lines and not hunk.new:
        return (LineRange(0, 0, True),)
    if not any(line.startswith(b" ") for line in hunk.body):
        # Without context, a line like `return None` elsewhere is no sign of the change.
        new = [spot for spot in new if spot.start == hunk.new_start]
    # One side can be a part of the other; the longer match is then the true one.
    shorter, longer = (old, new) if len(hunk.old) < len(hunk.new) else (new, old)
    starts, slack = {spot.start for spot in longer}, abs(len(hunk.old) - len(hunk.new))
    apart = [s for s in shorter if starts.isdisjoint(range(s.start - slack, s.start + 1))]
    return tuple(sorted(longer + apart, key=lambda spot: spot.start))


def _matches(hunk: Hunk, lines: list[bytes], index: dict[bytes, list[int]]) -> list[int]:
    """Find the hunk's old lines in the file."""
    wanted = hunk.old
    if not wanted:
        return []
    rarest = min(range(len(wanted)), key=lambda at: len(index.get(wanted[at], ())))
    starts = [at - rarest for at in index.get(wanted[rarest], ()) if at >= rarest]
    # Lines that are added with no context on one side have the file's edge as their context.
    signs = [line[:1] for line in hunk.body]
    old_signs = [sign for sign in signs if sign != b"+"]
    if signs[0] == b"+" and old_signs[0] == b" ":
        starts = [at for at in starts if at == 0]
    ends_bare = bool(hunk.new) and not hunk.new[-1].endswith(b"\n")
    if ends_bare or (signs[-1] == b"+" and old_signs[-1] == b" "):
        starts = [at for at in starts if at + len(wanted) == len(lines)]
    return [at for at in starts if lines[at : at + len(wanted)] == wanted]


def _narrowed(placed: list[PlacedHunk], length: int, headings: "_Headings") -> list[PlacedHunk]:
    """Choose among a hunk's places by its distance from its neighbours, then by its heading."""
    placed = list(placed)
    for at in [*range(len(placed)), *reversed(range(len(placed)))]:
        if len(placed[at].spots) > 1:
            above = placed[at - 1] if at else None
            below = placed[at + 1] if at + 1 < len(placed) else None
            placed[at] = _between(above, placed[at], below, length, headings)
    return placed


def _between(
    above: PlacedHunk | None,
    each: PlacedHunk,
    below: PlacedHunk | None,
    length: int,
    headings: "_Headings",
) -> PlacedHunk:
    """A hunk with only those of its places that agree with its neighbours and its heading."""
    floor = above.spot.end if above and above.spot else 0
    ceiling = below.spot.start if below and below.spot else length
    spots = [spot for spot in each.spots if floor <= spot.start and spot.end <= ceiling]
    in_step = [
        spot
        for spot in spots
        if (spot.start - floor == _gap(above, each) and (not above or above.spot))
        or (below and below.spot and ceiling - spot.end == _gap(each, below))
    ]
    headed = [spot for spot in spots if headings.agree(each.hunk, spot)]
    # Where line and heading point to different places, neither is trusted.
    chosen = [spot for spot in in_step if spot in headed] or in_step + headed or spots
    return replace(each, spots=tuple(chosen or each.spots))


def _gap(above: PlacedHunk | None, below: PlacedHunk) -> int:
    """The number of old lines between a hunk and the one above it, or the top of the file."""
    return below.hunk.old_start - (above.hunk.old_start + len(above.hunk.old) if above else 0)


class _Headings:
    """The lines of a file that diff could use as a hunk's heading, after its `@@`.

    By default, diff takes the last line above the hunk that starts with a letter, `_` or `$`.
    """

    def __init__(self, lines: list[bytes], hunks: Sequence[Hunk]):
        self._lines, self._hunks = lines, hunks

    @cached_property
    def _at(self) -> list[int]:
        return [
            at for at, line in enumerate(self._lines) if line[:1].isalpha() or line[:1] in b"_$"
        ]

    @cached_property
    def _definitions(self) -> set[bytes | None]:
        return {_definition(self._lines[at]) for at in self._at}

    @cached_property
    def _changed(self) -> set[bytes | None]:
        """The definitions whose heading a hunk adds or removes."""
        changed = (line[1:] for hunk in self._hunks for line in hunk.body if line[:1] != b" ")
        return set(map(_definition, changed))

    def above(self, spot: LineRange) -> bytes:
        """Return the nearest heading line above a place, or nothing."""
        count = bisect_left(self._at, spot.start)
        return self._lines[self._at[count - 1]] if count else b""

    def agree(self, hunk: Hunk, spot: LineRange) -> bool:
        """Whether the heading line above `spot` is the one that the hunk names."""
        return bool(hunk.heading) and self.above(spot).startswith(hunk.heading)

    def stray(self, each: PlacedHunk) -> bool:
        """Whether the hunk's only match is outside the class or function that its heading names."""
        wanted = _definition(each.hunk.heading)
        first = next((line for line in each.hunk.old if line.strip()), b"")
        if not (each.spot and wanted and wanted in self._definitions and first[:1].isspace()):
            return False
        found = _definition(self.above(each.spot))
        # Headings describe the old file, and the diff itself may split or join definitions.
        is_defined_by_patch = each.spot.is_done and not self._changed.isdisjoint((wanted, found))
        return found not in (wanted, None) and not is_defined_by_patch


def _definition(line: bytes) -> bytes | None:
    """The name of the top-level class or function that a line defines, or None."""
    found = re.match(rb"(?:class|def|async def) (\w+)[(:\[]", line)
    return found[1] if found else None


def _without_overlaps(placed: list[PlacedHunk]) -> list[PlacedHunk]:
    """Unplace each hunk whose match overlaps that of a hunk above it."""
    spots = sorted(
        (each.spot.start, each.spot.end, at) for at, each in enumerate(placed) if each.spot
    )
    result, reach = list(placed), 0
    for start, end, at in spots:
        if start < reach:
            result[at] = replace(placed[at], spots=())
        reach = max(reach, end)
    return result
