"""The places at which torch.compile stopped, over several starts of one image."""

from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from topstitch.authoring.snapshot import LiveFiles, put_file
from topstitch.errors import CheckError
from topstitch.files.changes import Overlay
from topstitch.importing.capturing.compile_log import CompileStop, Frame, stops_in
from topstitch.importing.capturing.logging_calls import (
    logging_frame,
    path_in_image,
    remove_logging_calls,
    source_text,
)
from topstitch.python_env.bookkeeping import keep_install_consistent
from topstitch.syntax.python import scopes
from topstitch.syntax.tree import parse


@dataclass(frozen=True)
class CompileBreak:
    """A place in the image's code at which torch.compile stopped."""

    file: str
    line: int  # In the recipe's image, before any call was removed.
    function: str  # With the classes around it.
    reason: str | None  # In Dynamo's words.
    removed: bool  # It was a logging call, and later starts ran without it.

    def __str__(self) -> str:
        return f"{self.function}, at {self.file}:{self.line}"


class CompileBreaks:
    """Collects compile breaks from server logs, and removes the logging calls that cause them.

    Every edit is made anew from the image's own files, so that together they are one patch.
    """

    def __init__(self, live: LiveFiles):
        self.logging_stops: list[
            CompileStop
        ] = []  # With the line numbers of the image's own files.
        self._removal_notes: tuple[str, ...] = ()
        self._refusals: list[str] = []
        self._removed: list[CompileBreak] = []
        self._others: list[CompileBreak] = []
        self._original = self._edited = live

    @property
    def found(self) -> tuple[CompileBreak, ...]:
        """All compile breaks so far, those whose logging calls were removed first."""
        return tuple(dict.fromkeys([*self._removed, *self._others]))

    @property
    def notes(self) -> tuple[str, ...]:
        """What to check about the removed calls, and why others could not be removed."""
        return tuple(dict.fromkeys([*self._removal_notes, *self._refusals]))

    def read(self, log: str) -> bool:
        """Record the breaks in a start's log. Return whether more logging calls were removed."""
        stops = [self._in_original_lines(stop) for stop in stops_in(log)]
        before, removed_before = self._edited, set(self._removed)
        self._others = []
        for stop in stops:
            try:
                frame = logging_frame(stop, self._original)
                if frame and self._break(stop, frame, removed=True) not in removed_before:
                    self._remove(stop, frame)
                    continue
            except CheckError as error:  # The call cannot be removed, as when its value is used.
                frame = None
                self._refusals.append(error.problems[0].message)
            self._others.append(self._break(stop, frame or _innermost_own(stop), removed=False))
        return any(
            source_text(before, each.file) != source_text(self._edited, each.file)
            for each in self._removed
        )

    def changes(self) -> Overlay:
        """The image's files without the removed calls, and without their stale bytecode."""
        files = Overlay(self._original.files)
        for path, file in self._edited.snapshot(each.file for each in self._removed).items():
            put_file(files, path, file)
        keep_install_consistent(files)
        return files

    def _remove(self, stop: CompileStop, frame: Frame) -> None:
        """Remove the logging calls at a stop from the files, and record the break as removed."""
        captured, self._edited = remove_logging_calls([*self.logging_stops, stop], self._original)
        self.logging_stops.append(stop)
        self._removal_notes = captured.notes
        self._removed.append(self._break(stop, frame, removed=True))

    def _in_original_lines(self, stop: CompileStop) -> CompileStop:
        """Undo the shift of line numbers that earlier removals caused."""
        frames = (replace(frame, line=self._original_line(frame)) for frame in stop.frames)
        return replace(stop, frames=tuple(frames))

    def _original_line(self, frame: Frame) -> int:
        """Map a frame's line in the edited file back to its line in the image's own file."""
        path = path_in_image(frame, self._original)
        if path is None or all(each.file != path for each in self._removed):
            return frame.line
        edited, original = (
            source_text(live, path).split("\n") for live in (self._edited, self._original)
        )
        blocks = SequenceMatcher(None, edited, original, autojunk=False).get_matching_blocks()
        shifts = (block.b - block.a for block in reversed(blocks[:-1]) if block.a < frame.line)
        return frame.line + next(shifts, 0)

    def _break(self, stop: CompileStop, frame: Frame, *, removed: bool) -> CompileBreak:
        """Describe a stop at this frame, with the function's qualified name."""
        path = path_in_image(frame, self._original)
        definitions = scopes(parse(source_text(self._original, path))) if path else ()
        around = [
            name
            for name, node in definitions
            if name.rpartition(".")[2] == frame.function
            and node.range().start.line < frame.line <= node.range().end.line + 1
        ]
        function = max(around, key=len, default=frame.function)
        return CompileBreak(path or frame.path, frame.line, function, stop.reason, removed)


def _innermost_own(stop: CompileStop) -> Frame:
    """The innermost frame outside PyTorch, whose own code a user would not change."""
    own = [frame for frame in stop.frames if "-packages/torch/" not in frame.path]
    return (own or stop.frames)[-1]
