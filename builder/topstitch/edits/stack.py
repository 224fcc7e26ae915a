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
    held = _held(patches, 0, files, locate)
    touched: set[str] = set()  # Paths changed since `held` was computed.
    outcomes = []
    for number, edits in enumerate(patches):
        outcome = held.get(number)
        if outcome is None:
            outcome = _forward(edits, changed, locate)
        elif not touched.isdisjoint(target.path for target in outcome.targets):
            outcome = _forward(edits, changed, locate)
            if outcome.state is not State.PRESENT:
                held, touched = _held(patches, number, changed, locate), set()
                outcome = held.get(number, outcome)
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


def _held(patches: Patches, first: int, files: FileView, locate: Locate) -> dict[int, Outcome]:
    """Find the patches from index `first` on that are already present, with their outcomes.

    A later patch can rewrite the lines of an earlier one, so they are reverted last to first.
    """
    rewound = Overlay(files)
    held = {}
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
            held[number] = combined(outcomes, {})
    return held
