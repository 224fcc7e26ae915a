"""The interface that every edit implements, and the outcome that it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

from topstitch.edits.diff_model import Hunk, HunkLocation
from topstitch.files.changes import Changes
from topstitch.files.view import FileView

# Maps a path that starts with a Python package's name to its absolute path in the image. Returns
# None if the image lacks that package.
Locate = Callable[[str], str | None]


class State(StrEnum):
    """How an edit fares on an image's files."""

    APPLIED = "applied"
    PRESENT = "present"
    CONFLICT = "conflict"
    MISSING = "missing"

    @property
    def is_fine(self) -> bool:
        """Whether the edit applied, or was already present."""
        return self in (State.APPLIED, State.PRESENT)


@dataclass(frozen=True)
class Target:
    """A file that an edit touches: the name that the patch uses, and its path in the image."""

    name: str  # Absolute, or starting with a Python package.
    path: str  # The real path in the image.


@dataclass(frozen=True)
class AppliedHunks:
    """One file's hunks, placed at their real lines, and the content that Git must produce."""

    path: str
    before: bytes
    hunks: tuple[Hunk, ...]
    expected: bytes


@dataclass(frozen=True)
class Outcome:
    """The result of an edit or a patch: its state, notes for the user, and the file changes."""

    state: State
    notes: tuple[str, ...] = ()
    targets: tuple[Target, ...] = ()
    changes: Changes = field(default_factory=dict)
    # Hunks that Git has yet to verify. `apply_stack` runs Git once for all of them.
    applications: tuple[AppliedHunks, ...] = field(default=(), repr=False)
    locations: tuple[HunkLocation, ...] = field(default=(), repr=False)  # Where each hunk applied.


class Edit(Protocol):
    """One change to an image's files, as a pure function of a file view."""

    def apply(self, files: FileView, locate: Locate) -> Outcome:
        """Work out what the edit does to these files, without changing them."""

    def undo(self, files: FileView, locate: Locate) -> Outcome | None:
        """The changes that revert the edit, as far as possible. None if it is not present."""


def conflict(note: str) -> Outcome:
    """Return the outcome `conflict`, with a note that says why."""
    return Outcome(State.CONFLICT, (note,))


def combined(parts: Sequence[Outcome], changes: Changes) -> Outcome:
    """Merge several outcomes into one. A mix of applied and present parts is a conflict."""
    states = {part.state for part in parts}
    notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
    targets = tuple(dict.fromkeys(target for part in parts for target in part.targets))
    if states == {State.APPLIED}:
        applications = tuple(each for part in parts for each in part.applications)
        locations = tuple(location for part in parts for location in part.locations)
        return Outcome(State.APPLIED, notes, targets, changes, applications, locations)
    if states == {State.PRESENT}:
        return Outcome(State.PRESENT, notes, targets)
    if State.MISSING in states and State.CONFLICT not in states:
        return Outcome(State.MISSING, notes, targets)
    if State.CONFLICT not in states:
        notes = ("the base holds only part of this patch", *notes)
    return Outcome(State.CONFLICT, notes, targets)
