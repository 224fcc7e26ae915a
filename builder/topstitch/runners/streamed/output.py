"""The end of what a container prints."""

import os
import threading
from typing import IO

_KEPT = 4 << 20


class Output:
    def __init__(self) -> None:
        self._both, self._stdout = bytearray(), bytearray()
        self._lock = threading.Lock()
        self._readers: list[threading.Thread] = []

    def follow(self, stdout: IO[bytes], stderr: IO[bytes]) -> None:
        self._readers = [
            threading.Thread(target=self._read, args=arguments, daemon=True)
            for arguments in ((stdout, self._both, self._stdout), (stderr, self._both))
        ]
        for reader in self._readers:
            reader.start()

    def finish(self) -> None:
        """Wait for the rest, once the writers have ended."""
        for reader in self._readers:
            reader.join()

    def text(self, stderr: bool) -> str:
        with self._lock:
            return (self._both if stderr else self._stdout).decode(errors="replace")

    def _read(self, pipe: IO[bytes], *buffers: bytearray) -> None:
        with pipe:
            while chunk := os.read(pipe.fileno(), 1 << 16):
                with self._lock:
                    for kept in buffers:
                        kept += chunk
                        del kept[:-_KEPT]
