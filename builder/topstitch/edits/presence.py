"""Decide whether finding an edit's new text in a file shows that the edit was already made."""

import keyword
import re

from topstitch.edits.outcome import Outcome, State

# Shorter text occurs in many places by chance.
DISTINCTIVE_LENGTH = 16

ALREADY_THERE = Outcome(State.PRESENT, ("the new text is already there",))


def proves_change(new: str, found: int, count: int) -> bool:
    """Whether finding the new text `found` times shows that an edit of `count` places was made.

    Trivial text such as `pass` or `0` never does.
    """
    if all(keyword.iskeyword(word) or word in "01" for word in re.findall(r"\w+", new)):
        return False
    return found == count or (found > count and len(new.strip()) >= DISTINCTIVE_LENGTH)


def whole_words(text: str) -> re.Pattern[str]:
    """A pattern for the text at word boundaries, so `size = 1` is not found in `size = 16`."""
    before = r"(?<!\w)" if re.match(r"\w", text) else ""
    after = r"(?!\w)" if re.search(r"\w\Z", text) else ""
    return re.compile(before + re.escape(text) + after)
