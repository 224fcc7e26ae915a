"""Make a diff apply that `patch` takes only with fuzz, by dropping context that does not match."""

import re
from collections import Counter
from dataclasses import replace

from topstitch.authoring.snapshot import LiveFiles
from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff.placement import place
from topstitch.edits.diff_model import FileDiff, Hunk, split_lines
from topstitch.edits.outcome import Edit, Outcome
from topstitch.files.view import read_file

_MOST_FUZZ = 2  # As GNU patch's default.
_DEFINITION = re.compile(rb"\s*(?:class|def|async def) ")


def refitted(edit: Edit, live: LiveFiles) -> Edit:
    """Unlike `patch`, this keeps a line of context at each end, and needs one place alone."""
    resolved = edit.resolve(live.files, live.locate) if isinstance(edit, Diff) else None
    if not isinstance(edit, Diff) or resolved is None or isinstance(resolved, Outcome):
        return edit
    fitted: dict[FileDiff, FileDiff] = {}
    for change in resolved.changes:
        if change.source and (content := read_file(live.files, change.source.path)):
            lines = split_lines(content)
            hunks = tuple(_fitting(hunk, lines) for hunk in change.diff.hunks)
            fitted[change.diff] = replace(change.diff, hunks=hunks)
    files = tuple(fitted.get(each, each) for each in edit.parsed.files)
    return replace(edit, parsed=replace(edit.parsed, files=files))


def _fitting(hunk: Hunk, lines: list[bytes]) -> Hunk:
    for fuzz in range(_MOST_FUZZ + 1):
        (placed,) = place([trimmed := _trimmed(hunk, fuzz)], lines)
        if placed.matches:
            spot, above = placed.matches[0], trimmed.old_start - hunk.old_start
            is_sure = len(placed.matches) == 1 and _is_own_place(
                hunk, spot.start - above, above, lines
            )
            return trimmed if is_sure else hunk
    return hunk


def _is_own_place(hunk: Hunk, start: int, above: int, lines: list[bytes]) -> bool:
    """Not a twin: no definition above it differs, and no other place has as many of its lines."""
    wanted, bare = ([line.rstrip() for line in each] for each in (hunk.old, lines))
    there = bare[max(start, 0) : start + above]
    if any(_DEFINITION.match(line) and line not in there for line in wanted[:above]):
        return False
    votes = Counter(
        at - offset
        for offset, own in enumerate(wanted)
        for at, line in enumerate(bare)
        if own and line == own
    )
    return all(count < votes[start] for other, count in votes.items() if other != start)


def _trimmed(hunk: Hunk, fuzz: int) -> Hunk:
    changed = [at for at, line in enumerate(hunk.body) if not line.startswith(b" ")]
    above, below = (
        max(0, min(fuzz, context - 1)) for context in (changed[0], len(hunk.body) - 1 - changed[-1])
    )
    body = hunk.body[above : len(hunk.body) - below]
    return replace(
        hunk, old_start=hunk.old_start + above, new_start=hunk.new_start + above, body=body
    )
