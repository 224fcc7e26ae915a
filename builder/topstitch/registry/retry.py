"""Retries with backoff for transient failures."""

import random
from collections.abc import Callable
from time import sleep
from typing import TypeVar

from topstitch.errors import OutsideError
from topstitch.progress import Progress

ATTEMPTS = 6
_FIRST_PAUSE = 0.2
_LONGEST_PAUSE = 120

T = TypeVar("T")


class TransientError(OutsideError):
    """The same request may succeed later, after `pause` seconds if the server named a time."""

    def __init__(
        self, message: str, remedy: str, *, pause: float | None = None, attempts: int = ATTEMPTS
    ):
        super().__init__(message, remedy)
        self.pause = pause
        self.attempts = attempts


class Backoff:
    """Counts consecutive failures, and waits longer after each one."""

    def __init__(self, progress: Progress):
        self._progress = progress
        self._failures = 0

    def reset(self) -> None:
        """Forget the failures so far, so that the next pause is short again."""
        self._failures = 0

    def wait_after(self, error: TransientError) -> None:
        """Return when it is time to try again; raise if it is time to give up."""
        self._failures += 1
        (problem,) = error.problems
        if self._failures >= error.attempts:
            message = f"{problem.message} (tried {self._failures} times)"
            raise OutsideError(message, problem.remedy) from None
        pause = error.pause or _FIRST_PAUSE * 2 ** (self._failures - 1) * random.uniform(1, 1.5)
        if pause > _LONGEST_PAUSE:
            message = f"{problem.message}; it asks for a pause of {pause:.0f} s"
            raise OutsideError(message, problem.remedy) from None
        self._progress.warn(f"{problem.message}; trying again in {pause:.1f} s")
        sleep(pause)


def retrying(attempt: Callable[[], T], progress: Progress) -> T:
    """Call `attempt` until it returns, waiting after each TransientError until the limit."""
    backoff = Backoff(progress)
    while True:
        try:
            return attempt()
        except TransientError as error:
            backoff.wait_after(error)
