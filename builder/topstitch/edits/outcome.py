"""What every kind of edit takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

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
class Outcome:
    state: State
    notes: tuple[str, ...] = ()
    targets: tuple[Target, ...] = ()
    changes: Changes = field(default_factory=dict)


class Edit(Protocol):
    def apply(self, files: FileView, locate: Locate) -> Outcome: ...
