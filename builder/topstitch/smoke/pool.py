"""A thread pool that runs tests in parallel."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Self, TypeVar

Value = TypeVar("Value")


class TestPool:
    """Runs up to `jobs` tests at once.

    Its threads are daemons, so that Ctrl-C waits for no test. The runner removes the tests'
    containers.
    """

    __test__ = False

    def __init__(self, jobs: int):
        self._slots = threading.Semaphore(jobs) if jobs > 1 else None
        self._is_open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False

    def submit(self, test: Callable[[], Value]) -> Future[Value]:
        """Schedule a test. With only one job, it runs at once, on this thread."""
        future: Future[Value] = Future()

        def run(slots: threading.Semaphore) -> None:
            """Wait for a free slot, run the test unless the pool has closed, and set its future."""
            with slots:
                try:
                    if self._is_open:
                        future.set_result(test())
                except BaseException as error:
                    future.set_exception(error)

        if self._slots:
            threading.Thread(target=run, args=[self._slots], daemon=True).start()
        else:
            future.set_result(test())
        return future
