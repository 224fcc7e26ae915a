"""What a source of `capture` finds, and what `capture` returns."""

from dataclasses import dataclass

from topstitch.authoring.steps import WrittenPatch
from topstitch.importing.changes.conversion import NewEdits
from topstitch.importing.changes.noise import Omission


@dataclass(frozen=True)
class Captured:
    edits: NewEdits
    summary: str  # Unless the user gives one.
    left_out: tuple[Omission, ...] = ()
    not_expressed: tuple[Omission, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CapturedPatch(WrittenPatch):
    left_out: tuple[Omission, ...] = ()  # On purpose: bytecode, caches and the like.
    not_expressed: tuple[Omission, ...] = ()  # Changes that a patch cannot hold.
