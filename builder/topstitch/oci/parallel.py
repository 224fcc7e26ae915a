"""Run requests concurrently on daemon threads, so no failure or Ctrl-C waits for a stalled one."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import TypeVar

# Enough to ask about every layer of a vendor's image at once.
MOST_REQUESTS = 32

T = TypeVar("T")
R = TypeVar("R")


def in_background(work: Callable[[], R]) -> "Future[R]":
    """Start a function in a daemon thread, and return a future for its result."""
    future: Future[R] = Future()

    def run() -> None:
        """Call the function, and set its result or its error on the future."""
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def in_order(work: Callable[[T], R], items: Iterable[T], ahead: int) -> Generator[R, None, None]:
    """Yield `work(item)` for each item in order, running at most `ahead` of them in advance."""
    started = (in_background(partial(work, item)) for item in items)
    running = deque(islice(started, ahead))
    while running:
        result = running.popleft().result()
        running.extend(islice(started, 1))
        yield result


def in_parallel(work: Callable[[T], R], items: Iterable[T], most: int = MOST_REQUESTS) -> list[R]:
    """Run `work` on the items in up to `most` threads, and return the results in order.

    The first failure is raised at once, and no further item is started.
    """
    pending = deque(enumerate(items))
    if len(pending) < 2:
        return [work(item) for _, item in pending]
    results: dict[int, R] = {}
    count, changed = len(pending), threading.Condition()
    failures: list[BaseException] = []

    def run() -> None:
        """In a worker thread, process pending items until none is left or one has failed."""
        while True:
            with changed:
                if failures or not pending:
                    return
                position, item = pending.popleft()
            try:
                results[position] = work(item)
            except BaseException as error:
                failures.append(error)
            with changed:
                changed.notify()

    try:
        for _ in range(min(most, count)):
            threading.Thread(target=run, daemon=True).start()
        with changed:
            changed.wait_for(lambda: failures or len(results) == count)
    finally:
        with changed:
            pending.clear()
    if failures:
        raise failures[0]
    return [results[position] for position in range(count)]
