"""Detect token salad (random tokens of many scripts), as distinct from multilingual text.

Sound text changes script at punctuation, or leaves one main script for a word and comes back, or
goes through its languages in a fixed order. Random tokens go from any script to any other.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import NamedTuple

_WINDOW = 1500
_FEWEST_SCRIPTS = 3
_ODD_CHANGES = 4
# Japanese and Korean mix these within a word.
_HAN_FAMILY = {"CJK", "HIRAGANA", "KATAKANA", "BOPOMOFO", "IDEOGRAPHIC"}
# These put a space between a word and a foreign one. Others have no spaces, or attach endings.
_SPACED = {"LATIN", "CYRILLIC", "GREEK", "ARABIC", "HEBREW", "ARMENIAN", "GEORGIAN"}
_SHORTEST_PART = 2


class _Stretch(NamedTuple):
    """A run of letters in one script."""

    script: str
    start: int
    end: int


class _ScriptChange(NamedTuple):
    """Two scripts with at most a space between them."""

    before: str
    after: str
    is_glued: bool
    is_inside_word: bool


def is_token_salad(text: str) -> bool:
    """Whether any stretch of a text mixes scripts at random, as garbled output does."""
    if text.isascii():
        return False
    starts = range(0, max(1, len(text) - _WINDOW // 2), _WINDOW // 2)
    return any(_is_salad(text[start : start + _WINDOW]) for start in starts)


def _is_salad(text: str) -> bool:
    """Whether one window of text jumps between too many scripts to be a language."""
    changes = list(_changes(unicodedata.normalize("NFKC", text)))
    scripts = {script for change in changes for script in change[:2]}
    # Whole words with spaces between them are a list of translations.
    if len(scripts) < _FEWEST_SCRIPTS or not any(change.is_glued for change in changes):
        return False
    # Pairs of neighbouring scripts, beyond those that one main script or one order accounts for.
    pairs = {frozenset(change[:2]) for change in changes}
    surplus = max(0, len(pairs) - len(scripts) + 1)
    return surplus + sum(change.is_inside_word for change in changes) >= _ODD_CHANGES


def _changes(text: str) -> Iterator[_ScriptChange]:
    """Yield each place where the script changes with at most a space in between."""
    for left, right in pairwise(_stretches(text)):
        gap = text[left.end : right.start]
        shorter, longer = sorted(each.end - each.start for each in (left, right))
        # Single letters side by side are a formula or a face.
        if left.script != right.script and gap in ("", " ") and longer > 1:
            is_spaced = {left.script, right.script} <= _SPACED and shorter >= _SHORTEST_PART
            # Arabic and Hebrew attach articles and prepositions to the front of foreign words.
            is_prefix = left.script in ("ARABIC", "HEBREW") and left.end - left.start <= 3
            is_inside_word = not gap and is_spaced and not is_prefix
            yield _ScriptChange(left.script, right.script, not gap, is_inside_word)


def _stretches(text: str) -> Iterator[_Stretch]:
    """Each run of letters in one script, with its accents and vowel signs."""
    # An escape or a placeholder in a string is no part of the word after it.
    text = re.sub(r"[\\%][a-z]", "..", text)
    script, start = None, 0
    for position, letter in enumerate(text + " "):
        if (own := _script(letter)) not in (script, ""):
            if script:
                yield _Stretch(script, start, position)
            script, start = own, position


@cache
def _script(letter: str) -> str | None:
    """Return a letter's script, "" for an accent or modifier, and None for any other character."""
    category = unicodedata.category(letter)
    if category in ("Mn", "Mc", "Lm"):
        return ""
    if not category.startswith("L"):
        return None
    name = unicodedata.name(letter, "CJK").split()[0]
    return "CJK" if name in _HAN_FAMILY else name
