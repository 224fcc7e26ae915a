"""A program: `port_relay.py FD PORT` passes a listening socket's connections to a local port.

It runs in a container's network namespace, and its socket belongs to the host's.
"""

import socket
import sys
import threading
from contextlib import suppress

# As with a port that Docker publishes, a server that listens only on 127.0.0.1 is out of reach.
_ADDRESS = "127.0.0.2"


def _copy(source: socket.socket, target: socket.socket) -> None:
    """Copy one socket's bytes to another until they end, and then shut that direction down."""
    with suppress(OSError):
        while data := source.recv(1 << 16):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def _relay(client: socket.socket, port: int) -> None:
    """Connect a client to the local port, and copy both ways until both are done."""
    with suppress(OSError), client, socket.create_connection((_ADDRESS, port)) as server:
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        requests = threading.Thread(target=_copy, args=(client, server))
        requests.start()
        _copy(server, client)
        requests.join()


if __name__ == "__main__":
    listener = socket.socket(fileno=int(sys.argv[1]))
    # It ends when the socket is shut down.
    with suppress(OSError):
        while True:
            accepted = (listener.accept()[0], int(sys.argv[2]))
            threading.Thread(target=_relay, args=accepted, daemon=True).start()
