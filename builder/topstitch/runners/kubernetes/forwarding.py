"""A port on loopback that leads to a pod's, through the API server.

The client library's own forwarder takes a thread and a select() call for each connection, which
fails at the hundreds of streams that `sweep` opens. So this one speaks its protocol with aiohttp.
"""

import asyncio
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

import aiohttp

from topstitch.container import CannotRunError
from topstitch.runners.kubernetes.client import ROLE_REMEDY, Cluster

# Each message starts with its channel: 0 for data, 1 for errors.
_DATA = b"\0"
_ATTEMPTS = 3
_CONNECT_SECONDS = 30
# Load balancers in front of an API server drop a tunnel that is silent for a minute.
_HEARTBEAT_SECONDS = 40


class Forwarder:
    """Forwards a loopback port to a pod's port. `failure` is set if forwarding fails."""

    def __init__(self, cluster: Cluster, pod: str, port: int, is_listening: Callable[[], bool]):
        """Set up a forwarder that drops connections until `is_listening` returns true.

        A forwarded connection arrives on the pod's loopback, so it would also reach a server that
        listens nowhere else, and that no client could use.
        """
        self.failure: CannotRunError | None = None
        self._cluster = cluster
        self._url = cluster.url(f"pods/{pod}/portforward", ports=port)
        self._options = cluster.connection_options()
        self._is_listening = is_listening
        self._is_open = False

    @contextmanager
    def running(self, host_port: int | None) -> Iterator[str]:
        """Forward connections on a background thread during the block, and yield the local URL."""
        stop: Future[None] = Future()
        address = ("127.0.0.1", host_port or 0)
        with socket.create_server(address, backlog=socket.SOMAXCONN) as listener:
            serving = self._serve(listener, stop)
            thread = threading.Thread(target=asyncio.run, args=[serving], daemon=True)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            thread.start()
            try:
                yield url
            finally:
                stop.set_result(None)
                thread.join()

    async def _serve(self, listener: socket.socket, stop: Future[None]) -> None:
        """Accept local connections and relay each to the pod, until told to stop."""
        connector = aiohttp.TCPConnector(limit=0)
        timeout = aiohttp.ClientTimeout(total=_CONNECT_SECONDS)
        relays: set[asyncio.Task[None]] = set()
        async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:

            def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
                """Start a task that relays one new connection."""
                relays.add(relay := asyncio.create_task(self._relay(session, reader, writer)))
                relay.add_done_callback(relays.discard)

            server = await asyncio.start_server(accept, sock=listener, backlog=socket.SOMAXCONN)
            await asyncio.wrap_future(stop)
            server.close()
            for relay in relays:
                relay.cancel()
            await asyncio.gather(*relays, return_exceptions=True)

    async def _relay(
        self,
        session: aiohttp.ClientSession,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        """Carry one local connection to the pod, or drop it if the server is not listening yet."""
        try:
            self._is_open = self._is_open or await asyncio.to_thread(self._is_listening)
            if self._is_open:
                async with await self._connect(session) as tunnel:
                    await _copy_both_ways(reader, writer, tunnel)
        except CannotRunError as error:
            self.failure = error
        finally:
            writer.close()

    async def _connect(self, session: aiohttp.ClientSession) -> aiohttp.ClientWebSocketResponse:
        """Open a port-forwarding WebSocket to the pod, trying a few times."""
        for attempt in range(_ATTEMPTS):
            await asyncio.sleep(attempt / 2)
            try:
                tunnel: aiohttp.ClientWebSocketResponse = await session.ws_connect(
                    self._url,
                    protocols=["v4.channel.k8s.io"],
                    headers=self._cluster.login(),
                    heartbeat=_HEARTBEAT_SECONDS,
                    **self._options,
                )
                return tunnel
            except aiohttp.WSServerHandshakeError as error:
                said, is_denied = f"it answered {error.status}", error.status == 403
            except (aiohttp.ClientError, OSError) as error:
                said, is_denied = str(error) or "it did not answer in time", False
        remedy = ROLE_REMEDY if is_denied else "Check that `kubectl port-forward` works."
        raise CannotRunError(
            f"the cluster did not forward a port (pods/portforward): {said}", remedy
        )


async def _copy_both_ways(
    reader: asyncio.StreamReader,
    writer: asyncio.StreamWriter,
    tunnel: aiohttp.ClientWebSocketResponse,
) -> None:
    """Copy between a local connection and a tunnel until either side ends.

    A broken tunnel raises CannotRunError, so that it is not taken for a server that hung up.
    """

    async def send() -> None:
        """Copy the local client's bytes into the tunnel."""
        with suppress(aiohttp.ClientError, OSError):
            while data := await reader.read(1 << 16):
                await tunnel.send_bytes(_DATA + data)

    async def receive() -> None:
        """Copy the tunnel's data to the local client, and raise if the tunnel breaks."""
        start = 3  # A channel's first message also holds the port's number.
        with suppress(aiohttp.ClientError, OSError):
            while (message := await tunnel.receive()).type is aiohttp.WSMsgType.BINARY:
                if message.data[:1] == _DATA:
                    writer.write(message.data[start:])
                    start = 1
                    await writer.drain()
            # Not `close_code`, which also blames a peer that left before our own goodbye.
            if message.type is not aiohttp.WSMsgType.CLOSE:
                said = "the connection to the cluster broke while it forwarded a port"
                raise CannotRunError(said, "Run it again.")

    tasks = [asyncio.create_task(send()), asyncio.create_task(receive())]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await asyncio.gather(*ended)
    finally:
        for task in tasks:
            task.cancel()
