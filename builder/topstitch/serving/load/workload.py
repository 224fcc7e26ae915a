"""The load to offer, held fixed so that figures can be compared."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, islice

from topstitch.errors import InputError
from topstitch.recipe.check_model import LONGEST_PROMPT, MOST_CONCURRENCY
from topstitch.serving.client.chat import NO_THINKING, Request, asking
from topstitch.serving.load.noise import MOST_REPEATS

_MOST_REQUESTS = 1_000_000
_MOST_WORKERS = 64
_REQUESTS_PER_STREAM = 4
# Each is one token in the common vocabularies.
_WORDS = "the old road runs from town to a small farm by one long river and over green hills"
_TASK = "Continue this story at length:"
_TOKENS_BESIDE_WORDS = 24


@dataclass(frozen=True, kw_only=True)
class Workload:
    """The settings of a load test.

    `concurrency` and `requests` are for each endpoint, and `requests` is for each repeat.
    """

    concurrency: Sequence[int] = (1, 2, 4, 8)  # One number means a list of one.
    requests: int | None = None  # By default, four for each stream.
    input_tokens: int = 128  # Roughly; the report gives the server's own count.
    output_tokens: int = 128
    repeats: int = 3
    stream: bool = True
    workers: int | None = None  # Processes. By default, as many as the load needs.

    def __post_init__(self) -> None:
        loads = [self.concurrency] if isinstance(self.concurrency, int) else self.concurrency
        object.__setattr__(self, "concurrency", tuple(sorted(set(loads))))
        limits = [
            *(("concurrency", each, MOST_CONCURRENCY) for each in self.concurrency or [0]),
            ("requests", 1 if self.requests is None else self.requests, _MOST_REQUESTS),
            ("input tokens", self.input_tokens, LONGEST_PROMPT),
            ("output tokens", self.output_tokens, 1_000_000),
            ("repeats", self.repeats, MOST_REPEATS),
            ("workers", 1 if self.workers is None else self.workers, _MOST_WORKERS),
        ]
        for name, value, most in limits:
            if not 1 <= value <= most:
                raise InputError(f"{name} cannot be {value}", f"Choose from 1 to {most:,}.")

    def requests_at(self, concurrency: int) -> int:
        """Return the number of requests for a run, which is at least one for each stream."""
        return max(self.requests or _REQUESTS_PER_STREAM * concurrency, concurrency)

    def request(self, prefix: str) -> Request:
        """Build a request that begins with `prefix` and forces an answer of `output_tokens`."""
        words = islice(cycle(_WORDS.split()), max(1, self.input_tokens - _TOKENS_BESIDE_WORDS))
        fixed = {"ignore_eos": True, "min_tokens": self.output_tokens, **NO_THINKING}
        return asking(f"{prefix} {_TASK} {' '.join(words)}", self.output_tokens) | fixed

    def requests_to_send(self, count: int) -> list[Request]:
        """Build `count` requests, each with a random prefix so that none hits the prefix cache."""
        # A prefix that no earlier run has used either, or the server's cache would answer.
        return [self.request(f"{secrets.randbelow(10**16):016}") for _ in range(count)]

    def require_first_token(self, max_ttft_p95: float | None) -> None:
        """Refuse a limit on the time to the first token, where that cannot be measured."""
        if max_ttft_p95 is not None and not self.stream:
            raise InputError(
                "the time to the first token has a limit, and only a stream shows it",
                "Leave out --no-stream, or the limit (--max-ttft-p95, or `max_ttft_p95`).",
            )
