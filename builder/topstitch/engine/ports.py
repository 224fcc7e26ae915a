"""Reach a container's port from this machine, wherever its daemon runs."""

import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from urllib.parse import SplitResult, urlsplit

from topstitch.engine.client import Engine
from topstitch.errors import OutsideError

LOOPBACK = "127.0.0.1"
_TUNNEL_SECONDS = 60


def daemon_address(engine: Engine) -> SplitResult:
    """The daemon's URL, with the real host name for an SSH connection."""
    url = engine.api.base_url
    if url == "http+docker://ssh":
        host = getattr(engine.api.get_adapter(url), "ssh_host")  # noqa: B009
        return urlsplit(f"ssh://{host.removeprefix('ssh://')}")
    return urlsplit(url)


def is_on_tcp(engine: Engine) -> bool:
    """Whether the daemon is reached over TCP.

    A port published on such a host for us to reach would be open to its whole network.
    """
    return daemon_address(engine).scheme in ("http", "https")


@contextmanager
def reaching(daemon: SplitResult, published: int) -> Iterator[str]:
    """Yield the URL of a port that was published on the loopback of a local or SSH host."""
    with _tunnel(daemon, published) if daemon.scheme == "ssh" else nullcontext(published) as local:
        yield f"http://{LOOPBACK}:{local}"


@contextmanager
def _tunnel(daemon: SplitResult, remote: int) -> Iterator[int]:
    """Forward a free local port to a loopback port of an SSH host, and yield the local port."""
    with socket.create_server((LOOPBACK, 0)) as free:
        local = free.getsockname()[1]
    command = [
        *("ssh", "-N", "-L", f"{LOOPBACK}:{local}:{LOOPBACK}:{remote}"),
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
        return probe.connect_ex((LOOPBACK, port)) == 0
