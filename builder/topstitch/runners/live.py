"""The containers that a runner has made and not yet removed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from topstitch.container import CannotRunError


class LiveContainers:
    """Tracks a runner's containers, so that `close` can remove those of every thread.

    Ctrl-C interrupts only the main thread, so the other threads would not remove their own.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: set[_Held] = set()
        self._closed = False

    @contextmanager
    def holding(self, create: Callable[[], None], remove: Callable[[], None]) -> Iterator[None]:
        """Call `create`, run the block, and then call `remove`.

        `remove` is called once, even if `create` fails, and never while `create` runs.
        """
        held = _Held(remove)
        try:
            with held.lock:
                with self._lock:
                    if self._closed:
                        held.is_removed = True
                        raise CannotRunError("the run was stopped")
                    self._held.add(held)
                create()
            yield
        finally:
            held.remove()
            with self._lock:
                self._held.discard(held)

    def close(self) -> None:
        """Remove all containers that are still held, and accept no new ones."""
        with self._lock, ExitStack() as removals:
            self._closed = True
            for held in self._held:
                removals.callback(held.remove)


class _Held:
    """One container's removal, guarded by a lock so that it happens once."""

    def __init__(self, remove: Callable[[], None]):
        self.lock = threading.Lock()
        self.is_removed = False
        self._remove = remove

    def remove(self) -> None:
        """Remove the container, unless that has been done."""
        with self.lock:
            if not self.is_removed:
                self._remove()
                self.is_removed = True
