"""Merge one edit into other files, and write the diffs that take its place."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from topstitch.authoring.conflict_tree import Conflict
from topstitch.authoring.diffs import NewDiff, UnwritableError, diffs_between
from topstitch.authoring.merge import Merge, renames
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.snapshot import LiveFiles, Snapshot, changed_names
from topstitch.edits.outcome import Edit


@dataclass(frozen=True)
class MergedEdit:
    """The result of merging one edit: the diffs that replace it, or else the obstacle."""

    diffs: tuple[NewDiff, ...] = ()
    files: Snapshot = field(default_factory=dict)  # The files of the merge, after the diffs.
    conflict: Conflict | None = None
    notes: tuple[str, ...] = ()
    resolved_in: tuple[Path, ...] = ()  # The work trees whose resolutions it holds.
    is_refitted: bool = False  # A part of it fitted only with less context.
    waits_on: str | None = None  # The patch with a conflict in the lines that it touches.
    is_mergeable: bool = True
    is_settled: bool = False  # Conflicts were settled, or imports added, automatically.


def merge_edit(
    name: str,
    wanted: Merge,
    onto: LiveFiles,
    resolutions: Resolutions,
    edit: Edit | None = None,
    written_for: LiveFiles | None = None,
) -> MergedEdit:
    """Merge a change of the patch `name`. The diffs keep the form of `edit`, if that is a diff."""
    attempt = resolutions.merge(name, wanted)
    if attempt.files:
        return MergedEdit(conflict=attempt)
    files = attempt.merged.files
    names = changed_names(wanted.onto, files)
    try:
        diffs = diffs_between(onto, files, names, [edit] if edit else [], written_for)
    except UnwritableError as error:
        notes = tuple(f"after the merge, {problem.message}" for problem in error.problems)
        return MergedEdit(conflict=reopened(attempt, names), notes=notes)
    merged = attempt.merged
    moves = (f"{old} is now {new}" for old, new in renames(wanted.before, wanted.onto).items())
    notes = (*moves, *merged.moved, *merged.settled, *filter(None, (diff.note for diff in diffs)))
    is_refitted, is_settled = bool(merged.fell_back), bool(merged.settled)
    return MergedEdit(
        diffs, files, None, notes, attempt.sources, is_refitted, is_settled=is_settled
    )


def reopened(finished: Conflict, names: Sequence[str]) -> Conflict:
    """Mark these files of a finished merge as unresolved, so that a person must look at them."""
    return replace(finished, merged=replace(finished.merged, unaccepted=frozenset(names)))
