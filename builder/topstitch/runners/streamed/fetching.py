"""What the runner needs of a layer, and fetching a large file ahead of its reader."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import Protocol

from topstitch.layers.listing import Row
from topstitch.layers.view import LazyLayer
from topstitch.layers.working_set import WorkingSet

_FETCHES_AT_ONCE = 8
# In spans, which are about a megabyte each.
_MOST_AHEAD = 8


class StreamedLayer(LazyLayer, Protocol):
    """A layer whose files can be read in parts, by fetching only the spans that hold them."""

    def __hash__(self) -> int: ...

    def read_at(self, row: Row, offset: int, size: int) -> bytes:
        """Read and verify a range of a file's bytes. Raises OutsideError."""

    def working_set(self) -> WorkingSet | None:
        """What earlier tests read of this layer, if that is known."""

    def read_again(self, path: str, row: Row, offset: int, size: int) -> bytes | None:
        """Read a range of a file from the working set, or return None if that lacks it."""

    def spans_of(self, row: Row, offset: int, size: int) -> range:
        """The numbers of the spans that hold this range of a file."""

    def fetches(self, spans: Iterable[int]) -> list[Callable[[], None]]:
        """A function that fetches each span that is not cached yet. The functions never raise."""


class ReadAhead:
    """Fetches as many spans past a read as were read in a row before it, within the same file.

    So a program that touches a few pages of a huge library fetches little more than those.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read: defaultdict[StreamedLayer, set[int]] = defaultdict(set)
        self._asked: defaultdict[StreamedLayer, set[int]] = defaultdict(set)
        self._waiting: deque[Callable[[], None]] = deque()
        self._threads = 0

    def note(self, layer: StreamedLayer, row: Row, offset: int, size: int) -> None:
        """Record a read, and start fetching the spans that are likely to be read next."""
        needed = layer.spans_of(row, offset, size)
        with self._lock:
            read, asked = self._read[layer], self._asked[layer]
            if read.issuperset(needed):
                return
            read.update(needed)
        whole, last = layer.spans_of(row, 0, row.size), needed[-1]
        run = next((n for n in range(_MOST_AHEAD) if last - n not in read), _MOST_AHEAD)
        ahead = [n for n in range(last + 1, last + 1 + run) if n in whole and n not in asked]
        asked.update(ahead)
        for fetch in layer.fetches(ahead):
            self._submit(fetch)

    def close(self) -> None:
        """Drop the fetches that have not started."""
        with self._lock:
            self._waiting.clear()

    def _submit(self, fetch: Callable[[], None]) -> None:
        """Queue a fetch, and start another thread for the queue if there are too few."""
        with self._lock:
            self._waiting.append(fetch)
            if self._threads < _FETCHES_AT_ONCE:
                self._threads += 1
                threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        """Run queued fetches in this thread until none is left."""
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                fetch = self._waiting.popleft()
            fetch()
