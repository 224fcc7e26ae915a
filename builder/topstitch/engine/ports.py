"""Reach a container's port from this machine, wherever its daemon runs."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import SplitResult, urlsplit

from topstitch.engine.client import Engine
from topstitch.errors import OutsideError

_LOOPBACK = "127.0.0.1"
_TUNNEL_SECONDS = 60


def daemon_address(engine: Engine) -> SplitResult:
    url = engine.api.base_url
    if url == "http+docker://ssh":
        host = getattr(engine.api.get_adapter(url), "ssh_host")  # noqa: B009
        return urlsplit(f"ssh://{host.removeprefix('ssh://')}")
    return urlsplit(url)


def publishing_address(daemon: SplitResult) -> str:
    """Loopback; for a daemon on TCP, the one address on which this machine reaches it."""
    if daemon.scheme not in ("http", "https"):
        return _LOOPBACK
    addresses = socket.getaddrinfo(daemon.hostname, daemon.port, type=socket.SOCK_STREAM)
    return str(min(addresses, key=lambda each: each[0] != socket.AF_INET)[4][0])


@contextmanager
def reaching(daemon: SplitResult, published: int) -> Iterator[str]:
    """Yield the URL of a port that was published on `publishing_address`."""
    if daemon.scheme == "ssh":
        with _tunnel(daemon, published) as local:
            yield f"http://{_LOOPBACK}:{local}"
    else:
        host = publishing_address(daemon)
        yield f"http://[{host}]:{published}" if ":" in host else f"http://{host}:{published}"


@contextmanager
def _tunnel(daemon: SplitResult, remote: int) -> Iterator[int]:
    with socket.create_server((_LOOPBACK, 0)) as free:
        local = free.getsockname()[1]
    command = [
        *("ssh", "-N", "-L", f"{_LOOPBACK}:{local}:{_LOOPBACK}:{remote}"),
        # A shared connection would take the forwarding over, and keep it after we have gone.
        *("-o", "ExitOnForwardFailure=yes", "-o", "ControlPath=none"),
        *(("-l", daemon.username) if daemon.username else ()),
        *(("-p", str(daemon.port)) if daemon.port else ()),
        *("--", str(daemon.hostname)),
    ]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as ssh,
    ):
        try:
            deadline = time.monotonic() + _TUNNEL_SECONDS
            while not _is_listening(local):
                if ssh.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise OutsideError(
                        f"ssh opened no tunnel to {daemon.hostname}: {log.read().strip()}",
                        "Check that the host's sshd allows TCP forwarding.",
                    )
                time.sleep(0.05)
            yield local
        finally:
            ssh.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_LOOPBACK, port)) == 0
