"""`replace` as release 0.1.0 matched it: anywhere in the text. Published digests depend on it."""

import re
from dataclasses import dataclass

from topstitch.edits.outcome import Outcome, conflict
from topstitch.edits.presence import ALREADY_THERE, proves_change, whole_words
from topstitch.edits.text_edit import TextEdit, with_line_ends_of


@dataclass(frozen=True)
class SubstringReplace(TextEdit):
    old: str
    new: str
    count: int = 1

    def change(self, text: str) -> str | Outcome:
        old, new = with_line_ends_of(text, self.old, self.new)
        # Where the new text contains the old, matches inside it are the edit's own result.
        pieces = text.split(new) if old in new else [text]
        found = sum(piece.count(old) for piece in pieces)
        if found == self.count:
            return new.join(piece.replace(old, new) for piece in pieces)
        if found:
            return conflict(f"`count` is {self.count}, but the text occurs {found} time(s)")
        if len(pieces) == self.count + 1 and whole_words(new).search(text):
            return ALREADY_THERE
        # New text that is part of the old proves nothing: upstream may have changed the rest.
        if proves_change(new, count_words(new, text), self.count) and not whole_words(new).search(
            old
        ):
            return ALREADY_THERE
        return conflict("the text to replace is not there")

    def change_back(self, text: str) -> str:
        old, new = with_line_ends_of(text, self.old, self.new)
        pieces = whole_words(new).split(text)
        return old.join(pieces) if len(pieces) == self.count + 1 else text


def count_words(new: str, text: str) -> int:
    """How often the text occurs at word boundaries; 0 if only on lines that are comments."""
    if "#" not in new and not whole_words(new).search(re.sub(r"(?m)^[ \t]*#.*", "", text)):
        return 0
    return len(whole_words(new).findall(text))
