"""The base class of edits that change the text of one file."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import islice

from topstitch.edits.outcome import Locate, Outcome, State, Target, conflict
from topstitch.edits.targets import find_target, missing_file
from topstitch.files.changes import Changes, Overlay
from topstitch.files.view import FileView, read_file
from topstitch.syntax.python import broken_syntax


@dataclass(frozen=True)
class TextEdit(ABC):
    """The base class of edits that change one file's text. A subclass writes `change`."""

    file: str

    @abstractmethod
    def change(self, text: str) -> str | Outcome:
        """The new text, or the outcome that explains why there is none."""

    def change_back(self, text: str) -> str:
        """The text with the edit reverted, or unchanged if the edit cannot be reverted."""
        return text

    def apply(self, files: FileView, locate: Locate) -> Outcome:
        """Run `change` on the file's text. No change, or newly broken syntax, is a conflict."""
        opened = self._open(files, locate)
        if isinstance(opened, Outcome):
            return opened
        target, text = opened
        result = self.change(text)
        if isinstance(result, Outcome):
            return self._about(target, result)
        if result == text:
            return self._about(target, conflict("the edit would change nothing"))
        if problem := broken_syntax(target.path, _encoded(text), _encoded(result)):
            return self._about(target, conflict(problem))
        return Outcome(State.APPLIED, (), (target,), _written(files, target, result))

    def undo(self, files: FileView, locate: Locate) -> Outcome | None:
        """If the edit is already present, return the outcome that reverses it, or else None."""
        opened = self._open(files, locate)
        if isinstance(opened, Outcome):
            return None
        target, text = opened
        result = self.change(text)
        if not isinstance(result, Outcome) or result.state is not State.PRESENT:
            return None
        changes = _written(files, target, self.change_back(text))
        return replace(self._about(target, result), changes=changes)

    def _open(self, files: FileView, locate: Locate) -> tuple[Target, str] | Outcome:
        """Find and read the edit's file, or return the outcome that says why not."""
        target = find_target(self.file, files, locate)
        if isinstance(target, Outcome):
            return target
        data = read_file(files, target.path)
        if data is None:
            return missing_file(target, files)
        return target, data.decode(errors="surrogateescape")

    def _about(self, target: Target, outcome: Outcome) -> Outcome:
        """Attach the target to an outcome, and prefix its notes with the file's name."""
        notes = tuple(f"{self.file}: {note}" for note in outcome.notes)
        return Outcome(outcome.state, notes, (target,))


def miscounted(count: int, what: str, found: int, lines: Iterable[int]) -> Outcome:
    """Build the conflict for a number of matches that differs from the edit's `count`."""
    listed = ", ".join(map(str, islice(lines, 10)))
    return conflict(f"`count` is {count}, but {what} {found} time(s) (line {listed})")


def uses_crlf(text: str) -> bool:
    """Whether most of a text's lines end in CRLF."""
    return 2 * text.count("\r\n") > text.count("\n")


def with_line_ends_of(text: str, old: str, new: str) -> tuple[str, str]:
    """Convert `old` and `new` to CRLF if the file uses CRLF and neither has a CR already."""
    if uses_crlf(text) and "\r" not in old + new:
        return old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    return old, new


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _written(files: FileView, target: Target, text: str) -> Changes:
    """Return the changes that write this text to the target."""
    changed = Overlay(files)
    changed.write(target.path, _encoded(text))
    return changed.changes
