"""File locks between processes, which say when they have to wait."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A shorter wait is over before a line about it could be read.
_QUIET_SECONDS = 0.25

_log = logging.getLogger(__name__)


@contextmanager
def locked(file: Path, what: str) -> Iterator[None]:
    """Hold the lock `file`, which guards `what`, waiting for as long as another holds it."""
    from filelock import FileLock, Timeout

    lock = FileLock(file)
    try:
        lock.acquire(timeout=_QUIET_SECONDS)
    except Timeout:
        # Not a warning, which Python would print for a caller of the library too.
        _log.info("Waiting for %s: another task holds %s", what, file)
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
