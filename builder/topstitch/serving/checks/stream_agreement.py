"""Check that a server's streams hold the same answers as its non-streamed (whole) responses.

A sound server can word an answer differently each time, as batches and caches change its rounding.
So a stream is held only to what the whole answers before and after it have in common.
"""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from topstitch.serving.checks.traits import Trait
from topstitch.serving.client.answer import Answer

_NAME = "streams the same text as it gives whole"
# By chance, both streams differ on at most one prompt in 14, so on four of six once in 3,000.
_MANY_PROMPTS = 4
# Two sound answers of equal length can differ by a word at their ends.
_WORDS_TO_SPARE = 3
_WORD = re.compile(r"[A-Za-z0-9']+|\S")


@dataclass(frozen=True)
class RepeatedAnswers:
    """The answers to one request, sent several times."""

    wholes: list[Answer]
    streams: list[Answer]

    @property
    def answers(self) -> list[Answer]:
        """All answers: the whole ones, and then the streamed ones."""
        return [*self.wholes, *self.streams]

    @property
    def streams_stand_apart(self) -> bool:
        """Whether every stream diverges from the whole answers before those diverge from each
        other.
        """
        if any(answer.error for answer in self.answers):
            return False
        wholes = [_words(answer) for answer in self.wholes]
        shared = _shared_length(wholes)
        return all(_words(stream)[:shared] != wholes[0][:shared] for stream in self.streams) or (
            self._wholes_agree and all(_words(stream) != wholes[0] for stream in self.streams)
        )

    @property
    def has_damaged_stream(self) -> bool:
        """Whether a stream of the same tokens lacks or repeats words, which no rounding does."""
        whole = self.wholes[0]
        return self._wholes_agree and any(
            not stream.error
            and stream.output_tokens == whole.output_tokens
            and _is_cut_or_padded(_words(whole), _words(stream))
            for stream in self.streams
        )

    @property
    def _wholes_agree(self) -> bool:
        """Whether all unstreamed answers succeeded, with the same words."""
        return all(
            not each.error and _words(each) == _words(self.wholes[0]) for each in self.wholes
        )


async def ask_repeatedly(ask: Callable[..., Awaitable[Answer]]) -> RepeatedAnswers:
    """Send a request non-streamed, streamed and non-streamed again, by `ask(stream=...)`.

    If the stream differs from the other answers, send it once more in each form.
    """
    asked = RepeatedAnswers([], [])
    # The two streams are an odd number of requests apart, so that a balancer that alternates
    # between two replicas does not send both to the same one.
    for turns in ((False, True, False), (False, True)):
        for stream in turns:
            (asked.streams if stream else asked.wholes).append(await ask(stream=stream))
        if not asked.streams_stand_apart:
            break
    return asked


def stream_agreement(prompts: Sequence[RepeatedAnswers]) -> Trait:
    """Return the trait of streams matching whole answers, from the results for several prompts."""
    apart = [each for each in prompts if each.streams_stand_apart]
    damaged = [each for each in prompts if each.has_damaged_stream]
    if damaged or len(apart) >= _MANY_PROMPTS:
        example = (damaged or apart)[0]
        stream, whole = (_text(each[0])[:120] for each in (example.streams, example.wholes))
        return Trait(_NAME, False, f"a stream holds {stream!r}, and the whole answer {whole!r}")
    has_answers = any(not any(answer.error for answer in each.answers) for each in prompts)
    return Trait(_NAME, True if has_answers else None)


def _text(answer: Answer) -> str:
    """Return an answer's reasoning and content as one text."""
    return f"{answer.reasoning} {answer.text}".strip()


def _words(answer: Answer) -> list[str]:
    """The words and marks. A character that `max_tokens` cut in two is left out, as are spaces."""
    return _WORD.findall(_text(answer).replace("\ufffd", ""))


def _shared_length(texts: Sequence[list[str]]) -> int:
    """The number of words with which all the texts begin."""
    return len([*takewhile(lambda words: len(set(words)) == 1, zip(*texts, strict=False))])


def _is_cut_or_padded(whole: list[str], stream: list[str]) -> bool:
    """Whether one list of words is the other with words dropped, other than at the very end."""
    shorter, longer = sorted((whole, stream), key=len)
    remaining = iter(longer)
    parts_early = _shared_length([whole, stream]) + _WORDS_TO_SPARE <= len(shorter)
    return parts_early and all(word in remaining for word in shorter)
