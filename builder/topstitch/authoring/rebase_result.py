"""What becomes of a patch that is carried over to other files."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from topstitch.authoring.conflict_tree import Conflict
from topstitch.authoring.diffs import NewDiff
from topstitch.authoring.edit_merge import MergedEdit
from topstitch.edits.outcome import Edit
from topstitch.recipe.patch import Patch

# From the index of an edit to what takes its place. The index past the last edit appends.
Rewrite = Mapping[int, tuple[NewDiff, ...]]


class RebaseState(Enum):
    """What became of a patch on a new base."""

    APPLIES = auto()
    PRESENT = auto()
    ABSORBED = auto()  # It no longer fits, and merging it changes nothing.
    OBSOLETE = auto()
    RETIRED = auto()  # The user asked to drop it.
    REBASED = auto()
    CONFLICT = auto()
    WAITING = auto()  # For the conflict of an earlier patch, whose lines it touches.


@dataclass(frozen=True)
class RebaseResult:
    """The result of carrying one patch to a new base: its state, new diffs and conflicts."""

    state: RebaseState
    notes: tuple[str, ...] = ()
    rewrite: Rewrite | None = None  # Only if rebased.
    conflicts: tuple[Conflict, ...] = ()  # At most one for each edit.
    resolved_in: tuple[Path, ...] = ()
    waits_on: str | None = None
    is_refitted: bool = False
    correction: Conflict | None = None  # The work tree for a patch that would not work.
    is_corrected: bool = False  # The rewrite holds a person's edits from that work tree.


def rewritten(edits: Sequence[Edit], rewrite: Rewrite) -> list[Edit]:
    """A patch's edits after a rewrite."""
    replaced = {index: [diff.edit for diff in diffs] for index, diffs in rewrite.items()}
    kept = [each for index, edit in enumerate(edits) for each in replaced.get(index, [edit])]
    return [*kept, *replaced.get(len(edits), ())]


def combined_result(patch: Patch, steps: Mapping[int, MergedEdit]) -> RebaseResult:
    """A patch's result, from those of its edits that did not apply as they are."""
    others = [step.waits_on for step in steps.values() if step.waits_on != patch.name]
    waits_on = next(filter(None, others), None)
    if stopped := [step for step in steps.values() if step.conflict or not step.is_mergeable]:
        notes = tuple(note for step in stopped for note in step.notes)
        conflicts = tuple(step.conflict for step in stopped if step.conflict)
        return RebaseResult(RebaseState.CONFLICT, notes, None, conflicts, waits_on=waits_on)
    if waits_on:
        return RebaseResult(RebaseState.WAITING, waits_on=waits_on)
    rewrite = {index: step.diffs for index, step in steps.items()}
    resolved_in = tuple(tree for step in steps.values() for tree in step.resolved_in)
    if not rewritten(patch.edits, rewrite):
        return RebaseResult(RebaseState.ABSORBED, resolved_in=resolved_in)
    return RebaseResult(
        RebaseState.REBASED,
        tuple(note for step in steps.values() for note in step.notes),
        rewrite,
        resolved_in=resolved_in,
        is_refitted=any(step.is_refitted for step in steps.values()),
    )
