"""Collect a container's output, keeping the last 4 MiB."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

_KEPT = 4 << 20


@dataclass
class _Tail:
    """The last bytes of a stream, and the count of all its bytes."""

    data: bytearray = field(default_factory=bytearray)
    total: int = 0

    def add(self, chunk: bytes) -> None:
        """Append a chunk, dropping the oldest bytes past the limit."""
        self.data += chunk
        self.total += len(chunk)
        del self.data[:-_KEPT]


class Output:
    """A container's standard output and error, read by background threads."""

    def __init__(self) -> None:
        self._both, self._stdout, self._stderr = _Tail(), _Tail(), _Tail()
        self._changed = threading.Condition()
        self._open_pipes = 0

    def collect(self, stdout: IO[bytes], stderr: IO[bytes]) -> None:
        """Start reading both pipes in the background."""
        with self._changed:
            self._open_pipes += 2
        for arguments in ((stdout, self._stdout), (stderr, self._stderr)):
            threading.Thread(target=self._read, args=arguments, daemon=True).start()

    def finish(self) -> None:
        """Wait until both pipes have been read to their end."""
        with self._changed:
            self._changed.wait_for(lambda: not self._open_pipes)

    def text(self, stderr: bool) -> str:
        """The kept standard output, mixed with standard error if `stderr` is set."""
        with self._changed:
            return (self._both if stderr else self._stdout).data.decode(errors="replace")

    def follow(self, stderr: bool) -> Iterator[bytes]:
        """Yield standard output, or else standard error, as it arrives, until the pipes close."""
        tail, given = self._stderr if stderr else self._stdout, 0
        while True:
            with self._changed:
                while tail.total == given and self._open_pipes:
                    self._changed.wait()
                if tail.total == given:
                    return
                chunk, given = bytes(tail.data[given - tail.total :]), tail.total
            yield chunk

    def _read(self, pipe: IO[bytes], tail: _Tail) -> None:
        """Copy a pipe into its own tail and the combined one until it closes, waking any
        readers.
        """
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                with self._changed:
                    tail.add(chunk)
                    self._both.add(chunk)
                    self._changed.notify_all()
        with self._changed:
            self._open_pipes -= 1
            self._changed.notify_all()
