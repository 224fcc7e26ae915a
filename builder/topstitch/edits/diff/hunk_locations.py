"""Keep each hunk in the Python function where it applied on the locked base.

A diff's heading names only the class, so two methods with the same lines look alike to it.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence

from topstitch.edits.diff.placement import LineRange, PlacedHunk
from topstitch.edits.diff_model import FileDiff, Hunk, HunkLocation, HunkLocations
from topstitch.syntax.outline import Outline, outline_of


def hunk_locations(
    diff: FileDiff, placed: Sequence[PlacedHunk], source: bytes
) -> Iterator[HunkLocation]:
    """Yield a record of the function that each placed hunk changes, for the lock."""
    outline = outline_of(source)
    for each in placed:
        function = _function(outline, each.hunk, each.spots[0])
        also_matched = {_function(outline, each.hunk, spot) for spot in each.matches} - {function}
        yield HunkLocation(
            diff.path, _hunk_id(diff, each.hunk), function, tuple(sorted(also_matched))
        )


def kept_in_locked_functions(
    diff: FileDiff, placed: list[PlacedHunk], source: bytes, locations: HunkLocations
) -> list[PlacedHunk]:
    """Return the hunks, unplacing any that would land outside the function the lock records."""
    changed = b"".join(line for hunk in diff.hunks for line in hunk.body if line[:1] != b" ")
    defined = set(re.findall(r"\b(?:class|def)\s+(\w+)", changed.decode(errors="replace")))
    kept = list(placed)
    for at, each in enumerate(placed):
        known = locations.get(_hunk_id(diff, each.hunk))
        if not (known and each.spot):
            continue
        outline = outline_of(source)
        function = _function(outline, each.hunk, each.spot)
        is_defined_by_patch = each.spot.is_done and not defined.isdisjoint(function.split("."))
        if not is_defined_by_patch and not any(
            _admits(location, function, outline) for location in known
        ):
            reason = (
                f"in {_described(function)}, but on the locked base it changed "
                f"{_described(known[0].function)}; move the base with `topstitch bump`, "
                "which merges it, or make the diff again on this base"
            )
            kept[at] = PlacedHunk(each.hunk, (), each.spot, reason)
    return kept


def _admits(location: HunkLocation, function: str, outline: Outline) -> bool:
    """Whether a hunk recorded in `location` may apply in `function`.

    Another function is allowed if the recorded one is gone, and so was presumably renamed, unless
    that other function already had the same lines on the locked base.
    """
    is_renamed = location.function not in outline.names and function not in location.also_matched
    return function == location.function or is_renamed


def _function(outline: Outline, hunk: Hunk, spot: LineRange) -> str:
    """The dotted name of the function that a hunk changes at `spot`.

    The first changed line decides, since the context can reach into other functions.
    """
    changed = [at for at, line in enumerate(hunk.body) if line[:1] != b" "]
    first = next((at for at in changed if hunk.body[at][1:].strip()), changed[0])
    absent = b"-" if spot.is_done else b"+"
    above = sum(line[:1] != absent for line in hunk.body[:first])
    return outline.function_at(spot.start + above, hunk.body[first][1:].decode(errors="replace"))


def _hunk_id(diff: FileDiff, hunk: Hunk) -> str:
    """Hash a hunk with its path, original blob and line.

    A hunk regenerated against other content gets a new id, so the old record does not bind it.
    """
    origin = f"{diff.path} {diff.old_id} {hunk.old_start}".encode(errors="surrogateescape")
    lines = (line.rstrip(b"\r\n") for line in hunk.body)
    return hashlib.sha256(b"\n".join([origin, *lines])).hexdigest()[:12]


def _described(function: str) -> str:
    """Name a function for a message, or the module's top level if the name is empty."""
    return f"`{function}`" if function else "the module's top level"
