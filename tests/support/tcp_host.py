"""This machine posing as a Docker host on TCP, open only to one fresh client certificate."""

import asyncio
import os
import ssl
import threading
from contextlib import contextmanager, suppress
from functools import partial
from subprocess import PIPE

import trustme

# Loopback, but not the address on which a local daemon's ports are published.
ADDRESS = "127.0.0.2"


async def _copy(source, sink):
    with suppress(OSError):
        while data := await source.read(1 << 16):
            sink.write(data)
            await sink.drain()
    sink.close()


async def _relay(environment, reader, writer):
    daemon = await asyncio.create_subprocess_exec(
        "docker", "system", "dial-stdio", stdin=PIPE, stdout=PIPE, env=environment
    )
    await asyncio.gather(_copy(reader, daemon.stdin), _copy(daemon.stdout, writer), daemon.wait())


def _tls(folder):
    authority = trustme.CA()
    client = authority.issue_cert("client")
    authority.cert_pem.write_to_path(folder / "ca.pem")
    client.cert_chain_pems[0].write_to_path(folder / "cert.pem")
    client.private_key_pem.write_to_path(folder / "key.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    authority.issue_cert(ADDRESS).configure_cert(context)
    return context


@contextmanager
def tcp_host(folder):
    """Yield the variables that point a Docker client at it."""
    loop = asyncio.new_event_loop()
    relay = partial(_relay, dict(os.environ))
    server = loop.run_until_complete(asyncio.start_server(relay, ADDRESS, 0, ssl=_tls(folder)))
    serving = threading.Thread(target=loop.run_forever, daemon=True)
    serving.start()

    async def finish():
        server.close()
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})

    try:
        yield {
            "DOCKER_HOST": f"tcp://{ADDRESS}:{server.sockets[0].getsockname()[1]}",
            "DOCKER_TLS_VERIFY": "1",
            "DOCKER_CERT_PATH": str(folder),
        }
    finally:
        asyncio.run_coroutine_threadsafe(finish(), loop).result(60)
        loop.call_soon_threadsafe(loop.stop)
        serving.join()
        loop.close()
