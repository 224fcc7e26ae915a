"""Apply patches in order, and report the outcome of each."""

from collections.abc import Sequence
from dataclasses import replace

from topstitch.edits.diff.git_apply import apply_with_git
from topstitch.edits.outcome import Edit, Locate, Outcome, State, combined
from topstitch.files.changes import Overlay
from topstitch.files.view import FileView

Patches = Sequence[Sequence[Edit]]


def apply_stack(patches: Patches, files: FileView, locate: Locate) -> tuple[list[Outcome], Overlay]:
    """Apply the patches in order, and return each one's outcome and the changed files."""
    changed = Overlay(files)
    present = _already_present(patches, 0, files, locate)
    touched: set[str] = set()  # Paths changed since `present` was computed.
    outcomes = []
    for number, edits in enumerate(patches):
        outcome = present.get(number)
        if outcome is None:
            outcome = _forward(edits, changed, locate)
        elif not touched.isdisjoint(target.path for target in outcome.targets):
            outcome = _forward(edits, changed, locate)
            if outcome.state is not State.PRESENT:
                present, touched = _already_present(patches, number, changed, locate), set()
                outcome = present.get(number, outcome)
        changed.merge(outcome.changes)
        touched.update(outcome.changes)
        outcomes.append(outcome)
    apply_with_git([each for outcome in outcomes for each in outcome.applications])
    return [replace(outcome, applications=()) for outcome in outcomes], changed


def apply_patch(edits: Sequence[Edit], files: FileView, locate: Locate) -> Outcome:
    """Apply one patch: all of its edits, or none."""
    return apply_stack([edits], files, locate)[0][0]


def _forward(edits: Sequence[Edit], files: FileView, locate: Locate) -> Outcome:
    """Apply one patch's edits in order, and combine their outcomes."""
    changed = Overlay(files)
    outcomes = []
    for edit in edits:
        outcomes.append(edit.apply(changed, locate))
        changed.merge(outcomes[-1].changes)
    return combined(outcomes, changed.changes)


def _already_present(
    patches: Patches, first: int, files: FileView, locate: Locate
) -> dict[int, Outcome]:
    """Find the patches from index `first` on that are already present, with their outcomes.

    A later patch can rewrite the lines of an earlier one, so they are reverted last to first.
    """
    rewound = Overlay(files)
    present = {}
    for number in reversed(range(first, len(patches))):
        without = Overlay(rewound)
        outcomes: list[Outcome] = []
        for edit in reversed(patches[number]):
            undone = edit.undo(without, locate)
            if undone is None:
                break
            without.merge(undone.changes)
            outcomes.insert(0, undone)
        else:
            rewound.merge(without.changes)
            present[number] = combined(outcomes, {})
    return present


def needed_by_last(patches: Patches, files: FileView, locate: Locate) -> list[int] | None:
    """Return the indexes of the earlier patches that the last patch needs in order to apply.

    Return None if the last patch does not apply even after all of them.
    """
    outcomes, _ = apply_stack(patches, files, locate)
    if outcomes[-1].state is not State.APPLIED:
        return None
    paths, needed = {target.path for target in outcomes[-1].targets}, list[int]()
    for number in reversed(range(len(patches) - 1)):
        own = {target.path for target in outcomes[number].targets}
        if outcomes[number].state is State.APPLIED and own & paths:
            paths |= own
            needed.insert(0, number)
    for number in needed[::-1]:
        others = [each for each in needed if each != number]
        tried, _ = apply_stack([*(patches[each] for each in others), patches[-1]], files, locate)
        if all(outcome.state is State.APPLIED for outcome in tried):
            needed = others
    return needed
