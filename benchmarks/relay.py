"""A relay on loopback that behaves like the link to a hosted registry."""

import fcntl
import os
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

ROUND_TRIP = 0.04
# Bytes a second, for each connection and for all.
EACH, ALL = 40e6, 250e6
_CHUNK = 256 << 10


class _Pace:
    def __init__(self, rate: float):
        self._rate, self._free, self._lock = rate, 0.0, threading.Lock()

    def due(self, size: int) -> float:
        """When these bytes will have passed. A late wake-up may be made up for, briefly."""
        with self._lock:
            self._free = max(self._free, time.monotonic() - 0.005) + size / self._rate
            return self._free


class Relay:
    """Each connection, and each request on it, first waits for one round trip."""

    def __init__(self, upstream: str, host: str):
        self.host, self.round_trip, self.received = host, ROUND_TRIP, 0
        address, _, port = upstream.partition(":")
        self._upstream = (address, int(port))
        self._down, self._up, self._lock = _Pace(ALL), _Pace(ALL), threading.Lock()

    def serve(self, listener: socket.socket) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._join, args=listener.accept()[:1], daemon=True).start()

    def _join(self, near: socket.socket) -> None:
        time.sleep(self.round_trip)
        with near, suppress(OSError), socket.create_connection(self._upstream) as far:
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            is_answered = threading.Event()
            is_answered.set()
            sending = threading.Thread(target=self._copy, args=(near, far, is_answered, True))
            sending.start()
            self._copy(far, near, is_answered, False)
            sending.join()

    def _copy(
        self, source: socket.socket, to: socket.socket, is_answered: threading.Event, is_up: bool
    ) -> None:
        """Through a pipe in the kernel, since the relay shares its cores with what is measured."""
        own, shared = _Pace(EACH), self._up if is_up else self._down
        out, into = os.pipe()
        fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _CHUNK)
        with suppress(OSError):
            while size := os.splice(source.fileno(), into, _CHUNK):
                if not is_up:
                    is_answered.set()
                    with self._lock:
                        self.received += size
                elif is_answered.is_set():
                    is_answered.clear()
                    time.sleep(self.round_trip)
                time.sleep(max(0, max(own.due(size), shared.due(size)) - time.monotonic()))
                while size:
                    size -= os.splice(out, to.fileno(), size)
        for end in (source, to):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        os.close(out)
        os.close(into)


@contextmanager
def relaying(upstream: str) -> Iterator[Relay]:
    with socket.create_server(("127.0.0.1", 0), backlog=socket.SOMAXCONN) as listener:
        relay = Relay(upstream, f"127.0.0.1:{listener.getsockname()[1]}")
        threading.Thread(target=relay.serve, args=[listener], daemon=True).start()
        yield relay
