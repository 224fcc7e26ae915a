"""Apply patches in order, and judge every one of them."""

from collections.abc import Sequence

from topstitch.edits.outcome import Edit, Locate, Outcome, State
from topstitch.files.changes import Overlay
from topstitch.files.view import FileView


def apply_stack(
    patches: Sequence[Sequence[Edit]], files: FileView, locate: Locate
) -> tuple[list[Outcome], Overlay]:
    """One outcome for each patch, and the files with all that applied."""
    changed = Overlay(files)
    outcomes = []
    for edits in patches:
        outcome = apply_patch(edits, changed, locate)
        changed.merge(outcome.changes)
        outcomes.append(outcome)
    return outcomes, changed


def apply_patch(edits: Sequence[Edit], files: FileView, locate: Locate) -> Outcome:
    """All of a patch's edits apply, or none."""
    changed = Overlay(files)
    outcomes = []
    for edit in edits:
        outcomes.append(edit.apply(changed, locate))
        changed.merge(outcomes[-1].changes)
    states = {outcome.state for outcome in outcomes}
    notes = tuple(note for outcome in outcomes for note in outcome.notes)
    targets = tuple(dict.fromkeys(target for outcome in outcomes for target in outcome.targets))
    if states == {State.APPLIED}:
        return Outcome(State.APPLIED, notes, targets, changed.changes)
    if states == {State.PRESENT}:
        return Outcome(State.PRESENT, notes, targets)
    if State.MISSING in states and State.CONFLICT not in states:
        return Outcome(State.MISSING, notes, targets)
    if State.CONFLICT not in states:
        notes = ("the base holds only part of this patch", *notes)
    return Outcome(State.CONFLICT, notes, targets)
