"""Replace exact text."""

import difflib
from dataclasses import dataclass

from topstitch.edits.outcome import Outcome, State, conflict
from topstitch.edits.text_edit import TextEdit

# Shorter text, such as `True`, stands in many places by chance and proves nothing.
_DISTINCTIVE_LENGTH = 16


@dataclass(frozen=True)
class Replace(TextEdit):
    old: str
    new: str
    count: int = 1

    def change(self, text: str) -> str | Outcome:
        old, new = self.old, self.new
        if 2 * text.count("\r\n") > text.count("\n") and "\r" not in old + new:
            old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
        # Where the new text contains the old, matches inside it are the edit's own result.
        pieces = text.split(new) if old in new else [text]
        found = sum(piece.count(old) for piece in pieces)
        if found == self.count:
            return new.join(piece.replace(old, new) for piece in pieces)
        if found:
            return conflict(f"`count` is {self.count}, but the text occurs {found} time(s)")
        done = text.count(new) if new.strip() else 0
        if done == self.count or (done > self.count and len(new.strip()) >= _DISTINCTIVE_LENGTH):
            return Outcome(State.PRESENT, ("the new text is already there",))
        return conflict(f"the text to replace is not there{_nearest(old, text)}")


def _nearest(wanted: str, text: str) -> str:
    lines, length = text.splitlines(), max(1, len(wanted.splitlines()))
    windows = {"\n".join(lines[at : at + length]): at for at in reversed(range(len(lines)))}
    close = difflib.get_close_matches(wanted, windows, 1, 0.4)
    return f"; the nearest is at line {windows[close[0]] + 1}:\n{close[0]}" if close else ""
