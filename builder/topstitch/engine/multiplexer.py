"""Carry many TCP connections over one stream. As a program, `multiplexer.py PORT` is the far end.

The far end runs on an image's own Python, so this file keeps to the standard library of Python 3.7.
A frame is a connection's number, a length and that many bytes. An empty frame closes it.
"""

from __future__ import annotations

import os
import selectors
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress

FRAME = struct.Struct("!II")
# Each end sends this first. No connection has the number 0.
GREETING = FRAME.pack(0, 0)
CHUNK = 1 << 16
# As with a port that Docker publishes, a server that listens only on 127.0.0.1 is out of reach.
_SERVER_ADDRESS = "127.0.0.2"


class Multiplexer:
    """The connections at one end of the stream.

    Its owner feeds it what arrives on the stream, and sends what is in `outgoing`.
    """

    def __init__(self, connect: Callable[[], socket.socket] | None = None):
        """With `connect`, a frame with a new number opens a connection."""
        # Each key's data is the function to call with its events.
        self.selector = selectors.DefaultSelector()
        self.outgoing = bytearray()
        self._connect = connect
        self._incoming = bytearray()
        self._sockets: dict[int, socket.socket] = {}
        self._unsent: dict[int, bytearray] = {}
        self._closing: set[int] = set()
        self._seen: set[int] = {0}

    def add(self, connection: socket.socket, number: int) -> None:
        """Start carrying a socket's traffic under this connection number."""
        connection.setblocking(False)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets[number], self._unsent[number] = connection, bytearray()
        self._seen.add(number)
        self.selector.register(
            connection, selectors.EVENT_READ, lambda events: self._serve(number, events)
        )

    def feed(self, data: bytes) -> None:
        """Take bytes from the stream, and queue each complete frame for its connection."""
        self._incoming += data
        while len(self._incoming) >= FRAME.size:
            number, size = FRAME.unpack_from(self._incoming)
            if len(self._incoming) < FRAME.size + size:
                return
            body = self._incoming[FRAME.size : FRAME.size + size]
            del self._incoming[: FRAME.size + size]
            if body and self._connect and number not in self._seen:
                self.add(self._connect(), number)
            if number in self._sockets:
                self._unsent[number] += body
                if not body:
                    self._closing.add(number)
                self._watch(self._sockets[number], selectors.EVENT_READ | selectors.EVENT_WRITE)

    def step(self) -> None:
        """Wait for socket events, and handle them."""
        for key, events in self.selector.select():
            key.data(events)

    def close(self) -> None:
        """Close all connections and the selector."""
        for connection in self._sockets.values():
            connection.close()
        self.selector.close()

    def _serve(self, number: int, events: int) -> None:
        """Handle a socket's events: frame what it has sent, and write what is queued for it."""
        connection, unsent = self._sockets[number], self._unsent[number]
        try:
            if events & selectors.EVENT_READ:
                data = connection.recv(CHUNK)
                if not data:
                    self._drop(number)
                    return
                self.outgoing += FRAME.pack(number, len(data)) + data
            if events & selectors.EVENT_WRITE:
                del unsent[: connection.send(unsent)]
                if not unsent and number in self._closing:
                    self._drop(number)
                elif not unsent:
                    self._watch(connection, selectors.EVENT_READ)
        except BlockingIOError:
            pass
        except OSError:
            self._drop(number)

    def _watch(self, connection: socket.socket, events: int) -> None:
        """Change the events for which a socket is watched."""
        self.selector.modify(connection, events, self.selector.get_key(connection).data)

    def _drop(self, number: int) -> None:
        """Close a connection, and tell the other end with an empty frame."""
        connection = self._sockets.pop(number)
        del self._unsent[number]
        self._closing.discard(number)
        self.selector.unregister(connection)
        connection.close()
        self.outgoing += FRAME.pack(number, 0)


def _serve_standard_streams(port: int) -> None:
    """Run the far end: relay between stdin and stdout and connections to the server's port."""
    import resource

    def connect() -> socket.socket:
        """Begin a non-blocking connection to the server's port."""
        connection = socket.socket()
        connection.setblocking(False)
        connection.connect_ex((_SERVER_ADDRESS, port))
        return connection

    def read(events: int) -> None:
        """Feed what has come on stdin to the multiplexer, and exit when stdin ends."""
        data = os.read(0, CHUNK)
        if not data:
            sys.exit()
        connections.feed(data)

    with suppress(ValueError, OSError):
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    connections = Multiplexer(connect)
    connections.selector.register(0, selectors.EVENT_READ, read)
    connections.outgoing += GREETING
    while True:
        # Reading comes first: Docker's client loses what is sent along with the HTTP headers.
        connections.step()
        while connections.outgoing:
            del connections.outgoing[: os.write(1, connections.outgoing)]


if __name__ == "__main__":
    _serve_standard_streams(int(sys.argv[1]))
