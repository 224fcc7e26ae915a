"""Refit a diff that would apply only with fuzz, by dropping context that does not match."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from topstitch.authoring.snapshot import File, LiveFiles, Snapshot
from topstitch.edits.diff.edit import Diff, ResolvedDiff
from topstitch.edits.diff.placement import place
from topstitch.edits.diff_model import FileDiff, Hunk, split_lines
from topstitch.edits.outcome import Edit, Outcome, State
from topstitch.files.view import read_file

_MOST_FUZZ = 2  # As GNU patch's default.
_DEFINITION = re.compile(rb"\s*(?:class|def|async def) ")


def refitted_edits(edits: Sequence[Edit], live: LiveFiles) -> list[Edit]:
    """Refit each of a patch's edits, on the files as the edits before it leave them."""
    fitted = []
    for edit in edits:
        fitted.append(refitted(edit, live))
        live = live.apply(fitted[-1:])[1]
    return fitted


def refitted_files(edit: Edit, live: LiveFiles) -> Snapshot:
    """The patched content of each file that the diff changes once and that needs fuzz."""
    fitted = refitted(edit, live)
    resolved = fitted.resolve(live.files, live.locate) if isinstance(fitted, Diff) else None
    if not isinstance(edit, Diff) or not isinstance(resolved, ResolvedDiff):
        return {}
    counts = Counter(change.target for change in resolved.changes)
    found: dict[str, File] = {}
    for change in resolved.changes:
        if change.diff not in edit.parsed.files and counts[change.target] == 1:
            outcome = change.apply(live.files)
            if outcome.state is State.APPLIED:
                found |= live.with_changes(outcome).snapshot(live.names_in(outcome))
    return found


def refitted(edit: Edit, live: LiveFiles) -> Edit:
    """The edit with the context trimmed from each hunk that then fits in exactly one place.

    Unlike `patch`, this keeps a line of context at each end.
    """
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
    """The hunk with the least context trimmed that makes it fit. Unchanged if that is unsafe."""
    for fuzz in range(_MOST_FUZZ + 1):
        (placed,) = place([trimmed := _trimmed(hunk, fuzz)], lines)
        if placed.matches:
            spot, above = placed.matches[0], trimmed.old_start - hunk.old_start
            is_sure = (
                len(placed.matches) == 1
                and _keeps_its_scope(hunk, trimmed, lines[max(spot.start - above, 0) : spot.start])
                and _is_best_match(hunk, spot.start - above, lines)
            )
            return trimmed if is_sure else hunk
    return hunk


def _keeps_its_scope(hunk: Hunk, trimmed: Hunk, there: list[bytes]) -> bool:
    """Whether a trimmed hunk still makes its change in the same function or class.

    `there` has the file's lines that stand where the trimmed context was.
    """
    lost = [line.rstrip() for line in hunk.old[: trimmed.old_start - hunk.old_start]]
    lost = [line for line in lost if line not in map(bytes.rstrip, there)]
    first, *rest = [line for line in trimmed.body if line[1:].strip()] or [b" "]
    below = next((line for line in rest if not line.startswith(b"+")), None)
    if lost and first.startswith(b"+"):
        # Only blank lines are left above the new code, so the code below must tell its scope.
        return below is not None and _indent(first[1:]) <= _indent(below[1:])
    return not any(map(_DEFINITION.match, lost))


def _indent(line: bytes) -> int:
    """Return the width of a line's indentation."""
    return len(line) - len(line.lstrip())


def _is_best_match(hunk: Hunk, start: int, lines: list[bytes]) -> bool:
    """Whether more of the hunk's lines match at `start` than at any other place."""
    wanted, bare = ([line.rstrip() for line in each] for each in (hunk.old, lines))
    votes = Counter(
        at - offset
        for offset, own in enumerate(wanted)
        for at, line in enumerate(bare)
        if own and line == own
    )
    return all(count < votes[start] for other, count in votes.items() if other != start)


def _trimmed(hunk: Hunk, fuzz: int) -> Hunk:
    """The hunk with up to `fuzz` lines of context cut from each end. One line always stays."""
    changed = [at for at, line in enumerate(hunk.body) if not line.startswith(b" ")]
    above, below = (
        max(0, min(fuzz, context - 1)) for context in (changed[0], len(hunk.body) - 1 - changed[-1])
    )
    body = hunk.body[above : len(hunk.body) - below]
    return replace(
        hunk, old_start=hunk.old_start + above, new_start=hunk.new_start + above, body=body
    )
