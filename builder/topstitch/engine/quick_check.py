"""Ask the local daemon about an image without Docker's client, which is slow to import."""

import http.client
import os
import socket
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

CONNECT_SECONDS = 2


def may_hold(image_ids: Iterable[str]) -> bool:
    """Whether a local daemon may hold one of these images.

    False if the daemon is remote or absent, or has none of them.
    """
    host = os.environ.get("DOCKER_HOST")
    contexts = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "contexts")
    if not host and (os.name != "posix" or os.path.isdir(contexts)):
        return True  # Only the client knows which daemon is meant.
    scheme, _, path = (host or "unix:///var/run/docker.sock").partition("://")
    if scheme != "unix":
        return scheme == "npipe"
    try:
        return any(_status(path, f"/images/{image_id}/json") != 404 for image_id in image_ids)
    except (OSError, http.client.HTTPException):
        return False


def _status(path: str, target: str) -> int:
    """The HTTP status of a GET request for `target` on the Unix socket at `path`."""
    with closing(http.client.HTTPConnection("localhost")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(CONNECT_SECONDS)
        connection.sock.connect(path)
        connection.request("GET", target)
        return connection.getresponse().status
