"""What every kind of edit takes and returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from topstitch.edits.diff_model import Home, Hunk
from topstitch.files.changes import Changes
from topstitch.files.view import FileView

# From a path that starts with a Python package to where it lies; None without that package.
Locate = Callable[[str], str | None]


class State(StrEnum):
    APPLIED = "applied"
    PRESENT = "present"
    CONFLICT = "conflict"
    MISSING = "missing"

    @property
    def is_fine(self) -> bool:
        return self in (State.APPLIED, State.PRESENT)


@dataclass(frozen=True)
class Target:
    name: str  # Absolute, or starting with a Python package.
    path: str  # The real path in the image.


@dataclass(frozen=True)
class Application:
    """Hunks at the lines where they were found, and the bytes that they must give."""

    path: str
    before: bytes
    hunks: tuple[Hunk, ...]
    expected: bytes


@dataclass(frozen=True)
class Outcome:
    state: State
    notes: tuple[str, ...] = ()
    targets: tuple[Target, ...] = ()
    changes: Changes = field(default_factory=dict)
    # Hunks that are still to go through Git, which the stack starts once for all of them.
    applications: tuple[Application, ...] = field(default=(), repr=False)
    homes: tuple[Home, ...] = field(default=(), repr=False)  # Of the hunks that applied.


class Edit(Protocol):
    def apply(self, files: FileView, locate: Locate) -> Outcome: ...

    def undo(self, files: FileView, locate: Locate) -> Outcome | None:
        """The changes that revert the edit, as far as possible. None if it is not present."""


def conflict(note: str) -> Outcome:
    return Outcome(State.CONFLICT, (note,))


def combined(parts: Sequence[Outcome], changes: Changes) -> Outcome:
    """The outcome of parts that must all apply, or all be present."""
    states = {part.state for part in parts}
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    targets = tuple(dict.fromkeys(target for part in parts for target in part.targets))
    if states == {State.APPLIED}:
        applications = tuple(each for part in parts for each in part.applications)
        homes = tuple(home for part in parts for home in part.homes)
        return Outcome(State.APPLIED, notes, targets, changes, applications, homes)
    if states == {State.PRESENT}:
        return Outcome(State.PRESENT, notes, targets)
    if State.MISSING in states and State.CONFLICT not in states:
        return Outcome(State.MISSING, notes, targets)
    if State.CONFLICT not in states:
        notes = ("the base holds only part of this patch", *notes)
    return Outcome(State.CONFLICT, notes, targets)
