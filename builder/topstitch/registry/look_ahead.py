"""Answers that are asked for before they are needed, so that their round trips overlap."""

from collections.abc import Callable
from concurrent.futures import Future
from time import monotonic
from typing import Generic, TypeVar

from topstitch.oci.parallel import in_background

T = TypeVar("T")

# Another job may push what was absent. Within this time, it could also do so just after a new look.
_ABSENT_SECONDS = 0.5


class LookAhead(Generic[T]):
    """Holds early answers by key. Each is given once, and only while it is fresh.

    An early request that fails is forgotten: the one that replaces it retries and reports.
    """

    def __init__(self, fresh_seconds: float):
        self._fresh_seconds = fresh_seconds
        self._asked: dict[str, tuple[float, Future[T]]] = {}

    def start(self, key: str, ask: Callable[[], T]) -> None:
        """Ask in the background, unless a fresh answer is there or on its way.

        One that found nothing is asked again sooner.
        """
        if not self._stands(key):
            self._asked[key] = (monotonic(), in_background(ask))

    def take(self, key: str, ask: Callable[[], T]) -> T:
        """Wait for the early answer, or call `ask` if there is none."""
        answer = self._if_fresh(self._asked.pop(key, None))
        return answer.result() if answer and not answer.exception() else ask()

    def forget(self, key: str) -> None:
        self._asked.pop(key, None)

    def _stands(self, key: str) -> bool:
        """Whether an earlier question is still open, or has an answer that need not be renewed."""
        asked = self._asked.get(key)
        if not (asked and (answer := self._if_fresh(asked))):
            return False
        if not answer.done():
            return True
        is_recent = monotonic() - asked[0] < _ABSENT_SECONDS
        return not answer.exception() and (is_recent or bool(answer.result()))

    def _if_fresh(self, asked: "tuple[float, Future[T]] | None") -> "Future[T] | None":
        return asked[1] if asked and monotonic() - asked[0] < self._fresh_seconds else None
