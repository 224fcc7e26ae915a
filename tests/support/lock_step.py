"""A relay that counts a command's round trips in a row, with no clock.

It answers only when the command can do nothing more without an answer, and then answers all that
is waiting. Each such turn is one round trip. A new connection first waits for a turn of its own.
"""

import http.client
import io
import socket
import subprocess
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

from tests.support.registry import Registry


class LockStepRelay:
    """Fronts registries, each on a port of its own."""

    def __init__(self, stack):
        self._stack, self._listeners, self._connections = stack, {}, {}

    def front(self, registry):
        listener = self._stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=256))
        listener.setblocking(False)
        self._listeners[listener] = registry.host
        return Registry(f"127.0.0.1:{listener.getsockname()[1]}", registry.folder)

    def run(self, command):
        """Run a command that must succeed. Return its turns, each as a list of what it asked."""
        turns = []
        with subprocess.Popen(list(map(str, command)), start_new_session=True) as process:
            self._stack.callback(process.kill)
            while _waits(process):
                answers = [*self._answers()]
                connected = self._accept()
                for connection, _, answer in answers:
                    connection.sendall(answer)
                turns += filter(None, [[asked for _, asked, _ in answers] + connected])
        assert process.returncode == 0
        return turns

    def _accept(self):
        accepted = []
        for listener, upstream in self._listeners.items():
            with suppress(BlockingIOError):
                while connection := self._stack.enter_context(listener.accept()[0]):
                    self._connections[connection] = (upstream, bytearray())
                    accepted.append("connect")
        return accepted

    def _answers(self):
        """Each connection that holds a whole request, with its first line and the answer."""
        for connection, (upstream, received) in self._connections.items():
            with suppress(BlockingIOError, ConnectionError):
                while chunk := connection.recv(1 << 20, socket.MSG_DONTWAIT):
                    received += chunk
            if b"\r\n\r\n" not in received:
                continue
            request = io.BytesIO(received)
            method, path, _ = request.readline().decode().split()
            headers, body = http.client.parse_headers(request), request.read()
            if len(body) == int(headers.get("Content-Length", 0)):
                received.clear()
                yield connection, f"{method} {path}", _ask(upstream, method, path, headers, body)


@contextmanager
def lock_step():
    with ExitStack() as stack:
        yield LockStepRelay(stack)


def _ask(upstream, method, path, headers, body):
    with closing(http.client.HTTPConnection(upstream)) as real:
        real.request(method, path, body, dict(headers))
        reply = real.getresponse()
        data, kept = reply.read(), dict(reply.getheaders())
    kept.pop("Transfer-Encoding", None)
    lines = [f"{name}: {value}" for name, value in ({"Content-Length": len(data)} | kept).items()]
    return "\r\n".join([f"HTTP/1.1 {reply.status} {reply.reason}", *lines, "", ""]).encode() + data


def _waits(process):
    """Return True once every thread of the process sleeps, and False if it has ended."""
    last = None
    while process.poll() is None:
        time.sleep(0.015)  # Longer than a thread that wants the interpreter's lock sleeps.
        try:
            now = [each.read_text() for each in Path(f"/proc/{process.pid}/task").glob("*/status")]
        except OSError:
            continue
        # A status counts the thread's turns on the processor, so an equal one shows a sound sleep.
        if now == last and all("State:\tS" in each for each in now) and not _has_child(process):
            return True
        last = now
    return False


def _has_child(process):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if stat.read_text().rpartition(")")[2].split()[1] == str(process.pid):
                return True
    return False
