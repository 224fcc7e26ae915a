"""Find which of many texts hold a phrase, as whole words."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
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
            is_early = len(self._known) < _SEARCHES_WITHOUT_INDEX
            found = self._among(self._texts, phrase) if is_early else self.by_index(phrase)
            self._known[phrase] = list(found)
        return self._known[phrase]

    def by_index(self, phrase: str) -> Iterable[str]:
        """The same names, one by one, from the texts in which the index has the rarest word."""
        words = phrase.encode().translate(_ONLY_WORDS).split()
        names = min((self._index.get(word, ()) for word in words), key=len, default=self._texts)
        return names if words == [phrase.encode()] else self._among(names, phrase)

    def _among(self, names: Iterable[str], phrase: str) -> Iterator[str]:
        wanted = phrase.encode()
        return (name for name in names if _has(self._texts[name], wanted))

    @cached_property
    def _index(self) -> dict[bytes, tuple[str, ...]]:
        """For each word, the names of the texts that have it."""
        index = defaultdict(list)
        for name, text in self._texts.items():
            for word in set(text.translate(_ONLY_WORDS).split()):
                index[word].append(name)
        return {word: tuple(names) for word, names in index.items()}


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
