"""A container's network: outbound through slirp4netns, and inbound through a port relay."""

import os
import resource
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from topstitch.container import CannotRunError
from topstitch.runners.streamed import port_relay
from topstitch.runners.streamed.namespace import Namespace
from topstitch.runners.streamed.runtime_config import NETWORK_NAMESPACE

SLIRP = "slirp4netns"
# Where slirp4netns puts the container, and its own name server.
_ADDRESS, _NAME_SERVER = "10.0.2.100", "10.0.2.3"
_LOOPBACK = "127.0.0.1"


def write_network_files(bundle: Path, *, online: bool) -> None:
    """Write the container's hostname, hosts and resolv.conf files into its bundle."""
    own = f"{_ADDRESS if online else '127.0.1.1'}\t{bundle.name}\n"
    texts = {
        "hostname": f"{bundle.name}\n",
        "hosts": f"{_LOOPBACK}\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n{own}",
        "resolv.conf": f"nameserver {_NAME_SERVER}\n{_search_domains()}" if online else "",
    }
    for name, text in texts.items():
        (bundle / name).write_text(text)
        (bundle / name).chmod(0o644)


def _search_domains() -> str:
    """Return the `search`, `domain` and `options` lines of the host's resolv.conf."""
    with suppress(OSError), open("/etc/resolv.conf", errors="replace") as lines:
        return "".join(line for line in lines if line.startswith(("search", "domain", "options")))
    return ""


@contextmanager
def connected(namespace: Namespace, bundle: Path) -> Iterator[None]:
    """Provide a network namespace, mounted in `bundle`, for the length of the block.

    It reaches whatever this machine reaches, except this machine's loopback.
    """
    (bundle / NETWORK_NAMESPACE).touch()
    namespace.run(bundle, "unshare", f"--net={NETWORK_NAMESPACE}", "true")
    # slirp4netns reports on this socket that it is ready, and exits when our side is closed.
    ours, theirs = socket.socketpair()
    with ours, theirs, (log := bundle / "slirp.log").open("wb") as output:
        slirp = namespace.start(
            bundle,
            *(SLIRP, "--configure", "--mtu=65520", "--disable-host-loopback"),
            *(f"--ready-fd={(ready := os.dup(theirs.fileno()))}", f"--exit-fd={theirs.fileno()}"),
            *("--netns-type=path", NETWORK_NAMESPACE, "eth0"),
            pass_fds=[ready, theirs.fileno()],
            stdout=output,
            stderr=output,
        )
        os.close(ready)
        theirs.close()
        try:
            if not ours.recv(1):
                said = " ".join(log.read_text(errors="replace").split())
                raise CannotRunError(f"{SLIRP} gave the container no network: {said}")
            yield
        finally:
            ours.close()
            slirp.wait()
            with suppress(CannotRunError):
                namespace.run(bundle, "umount", "--lazy", "-c", NETWORK_NAMESPACE)


@contextmanager
def relayed(namespace: Namespace, pid: int, port: int, host_port: int | None) -> Iterator[str]:
    """Yield a loopback URL that leads to a port of the container whose process is `pid`."""
    # Each connection takes the relay two descriptors.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    address = (_LOOPBACK, host_port or 0)
    with socket.create_server(address, backlog=socket.SOMAXCONN) as listener:
        relay = namespace.start(
            Path("/"),
            *("nsenter", f"--target={pid}", "--net", "prlimit", f"--nofile={most_files}"),
            *(sys.executable, "-I", "-S", port_relay.__file__, str(listener.fileno()), str(port)),
            pass_fds=[listener.fileno()],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        try:
            yield f"http://{_LOOPBACK}:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            relay.wait()
