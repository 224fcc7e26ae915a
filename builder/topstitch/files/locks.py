"""File locks between processes, which log a message when they have to wait."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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


@contextmanager
def locked_folder(folder: Path) -> Iterator[None]:
    """Lock a folder against other Topstitch processes for a short step, without a lock file."""
    with ExitStack() as stack:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # NFS cannot lock a folder.
                descriptor = os.open(folder, os.O_RDONLY)
                stack.callback(os.close, descriptor)
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
