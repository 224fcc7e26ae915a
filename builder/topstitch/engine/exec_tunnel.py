"""Reach a container's port through Docker's API, so that its host opens no port for it."""

import inspect
import itertools
import selectors
import socket
import ssl
import struct
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from topstitch.container import CannotRunError
from topstitch.engine import multiplexer
from topstitch.engine.client import Engine, docker_errors
from topstitch.engine.multiplexer import CHUNK, GREETING, Multiplexer
from topstitch.engine.ports import LOOPBACK

# Docker's own framing of a process's output: the stream's number, and the length.
_OUTPUT_HEADER = struct.Struct("!B3xI")
_STDOUT = 1
_START_SECONDS = 60
_REMEDY = "Use DOCKER_HOST=ssh://HOST, which needs nothing in the image."
_NOT_NOW = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class ExecTunnel:
    """Passes a local socket's connections to a Python process in the container, on one thread."""

    def __init__(self, stream: socket.socket, listener: socket.socket):
        self.url = f"http://{LOOPBACK}:{listener.getsockname()[1]}"
        self.failure: str | None = None  # Why the tunnel broke, if it did.
        self._stream, self._listener = stream, listener
        self._connections = Multiplexer()
        self._numbers = itertools.count(1)
        self._received, self._errors = bytearray(), bytearray()
        self._is_stopped = False

    def greet(self) -> None:
        """Exchange greetings with the process in the container, or raise CannotRunError."""
        answer = b""
        self._stream.settimeout(_START_SECONDS)
        with suppress(OSError):
            self._stream.sendall(GREETING)
            while answer != GREETING:
                answer += self._receive()
            return
        said = (answer + self._errors).decode(errors="replace").strip() or "it did not start"
        message = f"on a tcp:// Docker host, a server is reached through its python3: {said}"
        raise CannotRunError(message, _REMEDY)

    def run(self, stop: socket.socket) -> None:
        """Relay connections until `stop` becomes readable, or the stream ends."""
        selector, connections = self._connections.selector, self._connections
        self._stream.setblocking(False)
        selector.register(stop, selectors.EVENT_READ, self._stop)
        selector.register(self._listener, selectors.EVENT_READ, self._accept)
        selector.register(self._stream, selectors.EVENT_READ, self._exchange)
        with closing(connections), self._listener:
            try:
                while not self._is_stopped:
                    writing = selectors.EVENT_WRITE if connections.outgoing else 0
                    selector.modify(self._stream, selectors.EVENT_READ | writing, self._exchange)
                    connections.step()
            except OSError as error:
                self.failure = self._errors.decode(errors="replace").strip() or str(error)

    def _stop(self, events: int) -> None:
        """Make the tunnel's loop end."""
        self._is_stopped = True

    def _accept(self, events: int) -> None:
        """Accept a local connection, and start carrying it through the tunnel."""
        self._connections.add(self._listener.accept()[0], next(self._numbers))

    def _exchange(self, events: int) -> None:
        """Send pending frames to the container, and take in what it has sent, without blocking."""
        outgoing = self._connections.outgoing
        with suppress(*_NOT_NOW):
            if outgoing:
                del outgoing[: self._stream.send(outgoing[:CHUNK])]
        with suppress(*_NOT_NOW):
            while True:
                self._connections.feed(self._receive())

    def _receive(self) -> bytes:
        """Read from the stream once, and return the standard output in its complete frames."""
        if not (data := self._stream.recv(CHUNK)):
            raise ConnectionError("Docker closed the connection")
        self._received += data
        output = bytearray()
        while len(self._received) >= _OUTPUT_HEADER.size:
            kind, size = _OUTPUT_HEADER.unpack_from(self._received)
            if len(self._received) < (end := _OUTPUT_HEADER.size + size):
                break
            (output if kind == _STDOUT else self._errors).extend(
                self._received[_OUTPUT_HEADER.size : end]
            )
            del self._received[:end]
        return bytes(output)


@contextmanager
def exec_tunnel(
    engine: Engine, container: str, port: int, local_port: int | None
) -> Iterator[ExecTunnel]:
    """Open a tunnel from loopback to the port of a running container."""
    command = ["python3", "-S", "-c", inspect.getsource(multiplexer), str(port)]
    with ExitStack() as held:
        with docker_errors("open a tunnel to a container"):
            process = engine.api.exec_create(container, command, stdin=True, workdir="/")
            attached: Any = engine.api.exec_start(process["Id"], socket=True)
        # docker-py ties the response to the socket in a cycle, which keeps its connections open.
        held.enter_context(vars(attached).pop("_response"))
        # Without TLS, it hands over a file object that wraps the socket.
        stream = getattr(attached, "_sock", attached)
        listener = socket.create_server((LOOPBACK, local_port or 0), backlog=socket.SOMAXCONN)
        tunnel = ExecTunnel(stream, held.enter_context(listener))
        tunnel.greet()
        stop, stopped = map(held.enter_context, socket.socketpair())
        thread = threading.Thread(target=tunnel.run, args=[stopped], daemon=True)
        thread.start()
        held.callback(thread.join)
        held.callback(stop.close)
        yield tunnel
