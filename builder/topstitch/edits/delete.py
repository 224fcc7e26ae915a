"""Delete a file, link or folder."""

import posixpath
from dataclasses import dataclass

from topstitch.edits.outcome import Locate, Outcome, State
from topstitch.edits.targets import find_target, missing_file
from topstitch.files.changes import Overlay
from topstitch.files.view import FileView


@dataclass(frozen=True)
class Delete:
    """The edit that deletes a file, link or folder."""

    file: str

    def apply(self, files: FileView, locate: Locate) -> Outcome:
        """Delete the path. If it is absent from a folder that exists, the edit is already
        present.
        """
        target = find_target(self.file, files, locate, follow=False)
        if isinstance(target, Outcome):
            return target
        if files.entry(target.path) is None:
            absent = missing_file(target, files)
            # If the parent folder is missing too, the path is more likely wrong than deleted.
            has_folder = files.entry(posixpath.dirname(target.path))
            return Outcome(State.PRESENT, absent.notes, (target,)) if has_folder else absent
        changed = Overlay(files)
        changed.remove(target.path)
        return Outcome(State.APPLIED, (), (target,), changed.changes)

    def undo(self, files: FileView, locate: Locate) -> Outcome | None:
        """Return the outcome `present` if the path is absent already, or else None."""
        outcome = self.apply(files, locate)
        return outcome if outcome.state is State.PRESENT else None
