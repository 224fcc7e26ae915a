"""Copy blobs to a destination, several at a time."""

import queue
import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from topstitch.errors import OutsideError
from topstitch.oci.image import Blob, ImageDestination

_SECONDS_TO_STOP = 1


def put_blobs(blobs: Sequence[Blob], destination: ImageDestination) -> None:
    """Copy the blobs in parallel, and raise the first failure.

    The threads are daemons, so neither a failure nor Ctrl-C waits for a stalled transfer.
    """
    pending = iter(blobs)
    outcomes: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()
    stopped = threading.Event()

    def work() -> None:
        """In a worker thread, push pending blobs until none is left, and report how that ended."""
        try:
            while not stopped.is_set() and (blob := next(pending, None)):
                destination.put_blob(replace(blob, chunks=partial(_chunks_until, stopped, blob)))
            outcomes.put(None)
        except BaseException as error:
            outcomes.put(error)

    count = min(len(blobs), destination.blobs_at_once)
    workers = [threading.Thread(target=work, daemon=True) for _ in range(count)]
    try:
        for worker in workers:
            worker.start()
        for _ in workers:
            if error := outcomes.get():
                raise error
    finally:
        stopped.set()
        deadline = time.monotonic() + _SECONDS_TO_STOP
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join(max(deadline - time.monotonic(), 0))


def _chunks_until(stopped: threading.Event, blob: Blob) -> Iterator[bytes]:
    """Yield a blob's chunks, and fail as soon as the copy is stopped."""
    for chunk in blob.chunks():
        if stopped.is_set():
            raise OutsideError("the push was stopped")
        yield chunk
