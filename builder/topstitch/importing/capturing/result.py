"""What a source of `capture` finds, and what `capture` returns."""

from dataclasses import dataclass

from topstitch.authoring.steps import WrittenPatch
from topstitch.importing.changes.conversion import NewEdits
from topstitch.importing.changes.omissions import Omission


@dataclass(frozen=True)
class CapturedEdits:
    """The edits that a source of `capture` gives, and the changes that they leave out."""

    edits: NewEdits
    summary: str  # Used unless the user gives one.
    left_out: tuple[Omission, ...] = ()
    not_expressed: tuple[Omission, ...] = ()
    notes: tuple[str, ...] = ()
    held_back: tuple[Omission, ...] = ()


@dataclass(frozen=True)
class CapturedPatch(WrittenPatch):
    """A patch that `capture` wrote, with the changes that it leaves out."""

    left_out: tuple[Omission, ...] = ()  # On purpose: bytecode, caches and the like.
    not_expressed: tuple[Omission, ...] = ()  # Changes that a patch cannot hold.
    held_back: tuple[Omission, ...] = ()  # Changed files that hold a secret.

    @property
    def exit_code(self) -> int:
        """1 if any change was held back from the patch, or else 0."""
        return 1 if self.held_back else 0
