"""Find which of many texts hold a phrase, as whole words."""

import re
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

# Building the index costs about as much as this many passes, which a small patch never makes.
_SEARCHES_WITHOUT_INDEX = 60
_IS_WORD = re.compile(rb"\w").match
_ONLY_WORDS = bytes(byte if _IS_WORD(bytes([byte])) else ord(" ") for byte in range(256))


class WordSearch:
    """Searches texts one by one at first, and through an index of their words once that pays."""

    def __init__(self, texts: Mapping[str, bytes]):
        self._texts, self._known = texts, dict[str, list[str]]()

    def holders(self, phrase: str) -> list[str]:
        """The names of the texts that have this phrase, and not as a part of longer words."""
        if phrase not in self._known:
            self._known[phrase] = self._search(phrase.encode())
        return self._known[phrase]

    def _search(self, phrase: bytes) -> list[str]:
        """Search all texts, or only those in which the index has the phrase's rarest word."""
        words = phrase.translate(_ONLY_WORDS).split()
        if len(self._known) < _SEARCHES_WITHOUT_INDEX or not words:
            return [name for name, text in self._texts.items() if _has(text, phrase)]
        names = min((self._index.get(word, []) for word in words), key=len)
        return names if words == [phrase] else [it for it in names if _has(self._texts[it], phrase)]

    @cached_property
    def _index(self) -> dict[bytes, list[str]]:
        """For each word, the names of the texts that have it."""
        index = defaultdict(list)
        for name, text in self._texts.items():
            for word in set(text.translate(_ONLY_WORDS).split()):
                index[word].append(name)
        return index


def _has(text: bytes, phrase: bytes) -> bool:
    """Whether a text has a phrase whose first and last words do not go on."""
    start = text.find(phrase)
    while start >= 0:
        end = start + len(phrase)
        is_joined = start and _IS_WORD(text, start - 1) and _IS_WORD(phrase)
        if not (is_joined or (_IS_WORD(text, end) and _IS_WORD(text, end - 1))):
            return True
        start = text.find(phrase, start + 1)
    return False
