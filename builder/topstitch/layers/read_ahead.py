"""Produce chunks on a second core while the first one consumes them."""

import queue
import threading
from collections.abc import Generator
from contextlib import closing, suppress

_DEPTH = 8


def read_ahead(chunks: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
    """Yield `chunks`, which a background thread produces a few ahead of the consumer.

    Inflating and hashing release the interpreter's lock, so a thread is enough. That thread also
    closes `chunks`, since a running generator cannot be closed from another thread.
    """
    ready: queue.Queue[bytes | BaseException | None] = queue.Queue(_DEPTH)
    abandoned = threading.Event()

    def produce() -> None:
        """In the background thread, queue each chunk, and then None or the error."""
        try:
            with closing(chunks):
                for chunk in chunks:
                    ready.put(chunk)
                    if abandoned.is_set():
                        return
            ready.put(None)
        except BaseException as error:
            ready.put(error)

    # A daemon, so that Ctrl-C does not wait for a stalled download.
    threading.Thread(target=produce, daemon=True).start()
    try:
        while (item := ready.get()) is not None:
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        abandoned.set()
        with suppress(queue.Empty):
            while True:
                ready.get_nowait()
