"""Replace exact text."""

import keyword
import re
from dataclasses import dataclass

from topstitch.edits.nearest import nearest_text
from topstitch.edits.outcome import Outcome, State, conflict
from topstitch.edits.text_edit import TextEdit, miscounted, uses_crlf

# Shorter text occurs in many places by chance.
DISTINCTIVE_LENGTH = 16

ALREADY_THERE = Outcome(State.PRESENT, ("the new text is already there",))


@dataclass(frozen=True)
class Replace(TextEdit):
    old: str
    new: str
    count: int = 1

    def change(self, text: str) -> str | Outcome:
        old, new = self._as_in(text)
        # Where the new text contains the old, matches inside it are the edit's own result.
        pieces = text.split(new) if old in new else [text]
        found = sum(piece.count(old) for piece in pieces)
        if found == self.count:
            if cut := _cut_number(old, pieces):
                return conflict(f"the text matches only a part of the number in `{cut}`")
            return new.join(piece.replace(old, new) for piece in pieces)
        if found:
            starts = (match.start() for match in re.finditer(re.escape(old), text))
            lines = (text.count("\n", 0, start) + 1 for start in starts)
            return miscounted(self.count, "the text occurs", found, lines)
        if len(pieces) == self.count + 1 and whole_words(new).search(text):
            return ALREADY_THERE
        # New text that is part of the old proves nothing: upstream may have changed the rest.
        if proves_change(new, text, self.count) and not whole_words(new).search(old):
            return ALREADY_THERE
        lines_there = text.replace("\r\n", "\n").split("\n")
        near = nearest_text(self.old.splitlines(), lines_there)
        return conflict(f"the text to replace is not there{near}")

    def change_back(self, text: str) -> str:
        old, new = self._as_in(text)
        pieces = whole_words(new).split(text)
        return old.join(pieces) if len(pieces) == self.count + 1 else text

    def _as_in(self, text: str) -> tuple[str, str]:
        if uses_crlf(text) and "\r" not in self.old + self.new:
            return self.old.replace("\n", "\r\n"), self.new.replace("\n", "\r\n")
        return self.old, self.new


def whole_words(text: str) -> re.Pattern[str]:
    """A pattern for the text at word boundaries, so `size = 1` is not found in `size = 16`."""
    before = r"(?<!\w)" if re.match(r"\w", text) else ""
    after = r"(?!\w)" if re.search(r"\w\Z", text) else ""
    return re.compile(before + re.escape(text) + after)


def _cut_number(old: str, pieces: list[str]) -> str | None:
    """The line in which `size = 1` would match the start of `size = 16`."""
    text = re.escape(old)
    cuts = [rf"(?<=\d){text}"] * old[0].isdigit() + [rf"{text}(?=\d)"] * old[-1].isdigit()
    for piece in pieces if cuts else ():
        if cut := re.search("|".join(cuts), piece):
            start = piece.rfind("\n", 0, cut.end()) + 1
            return piece[start:].partition("\n")[0].strip()
    return None


def proves_change(new: str, text: str, count: int) -> bool:
    """Whether finding the new text means more than finding `pass`, `True` or `0` would."""
    if all(keyword.iskeyword(word) or word in "01" for word in re.findall(r"\w+", new)):
        return False
    if "#" not in new and not whole_words(new).search(re.sub(r"(?m)^[ \t]*#.*", "", text)):
        return False  # The text occurs only in comments.
    found = len(whole_words(new).findall(text))
    return found == count or (found > count and len(new.strip()) >= DISTINCTIVE_LENGTH)
