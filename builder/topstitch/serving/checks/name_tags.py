"""Give each request a made-up name, which reveals answers that get mixed up between requests."""

import random
import re
from collections.abc import Collection, Iterator
from difflib import SequenceMatcher

_VOWELS, _CONSONANTS = "aeiou", "bdfgklmnprstv"
_LETTERS = ("Z", _VOWELS, *(_CONSONANTS, _VOWELS) * 3, "x")
_NAME = re.compile("".join(f"[{letters}]" for letters in _LETTERS), re.IGNORECASE)
# A model that misspells its own name by one letter may hit on another.
_MISSPELT = 0.85


def name_tags(seed: int) -> Iterator[str]:
    """Distinct names such as Zomirukax, which are no word of any language."""
    draw, used = random.Random(f"names {seed}").random, set()
    while True:
        name = "".join(letters[int(draw() * len(letters))] for letters in _LETTERS)
        if name not in used:
            used.add(name)
            yield name


def names_in(text: str) -> list[str]:
    """List the made-up names that occur in a text, capitalised."""
    return [name.capitalize() for name in _NAME.findall(text)]


def foreign_name(text: str, own: str, given: Collection[str]) -> str | None:
    """The first name in `text` that was given to another request."""
    others = (name for name in names_in(text) if name in given)
    return next((n for n in others if SequenceMatcher(None, n, own).ratio() < _MISSPELT), None)
