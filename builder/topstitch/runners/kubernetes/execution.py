"""Run a program in a pod's running container, as `kubectl exec` does."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Sequence

import aiohttp

from topstitch.container import CannotRunError, ExecResult
from topstitch.runners.kubernetes.client import ROLE_REMEDY, Cluster
from topstitch.runners.kubernetes.pod_spec import CONTAINER

# The first byte of each message names its channel.
_STDOUT, _STDERR, _STATUS = 1, 2, 3
_CONNECT_SECONDS = 30
_HEARTBEAT_SECONDS = 40
_REMEDY = "Check that `kubectl exec` works."


def execute(cluster: Cluster, pod: str, command: Sequence[str]) -> ExecResult:
    """Run a command in a pod through `pods/exec`, and return its exit code and output."""
    url = cluster.url(
        f"pods/{pod}/exec", container=CONTAINER, command=command, stdout="true", stderr="true"
    )
    try:
        channels = asyncio.run(_read_channels(cluster, url))
    except aiohttp.WSServerHandshakeError as error:
        remedy = ROLE_REMEDY if error.status == 403 else _REMEDY
        raise _failure(f"it answered {error.status}", remedy) from error
    except (aiohttp.ClientError, OSError) as error:
        raise _failure(str(error) or "it did not answer in time", _REMEDY) from error
    return ExecResult(_exit_code(channels[_STATUS]), channels[_STDOUT], channels[_STDERR])


async def _read_channels(cluster: Cluster, url: str) -> dict[int, bytes]:
    """Read an exec WebSocket to its end, and return the bytes of each channel."""
    channels: dict[int, bytes] = defaultdict(bytes)
    async with (
        aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=_CONNECT_SECONDS)) as session,
        session.ws_connect(
            url,
            protocols=["v4.channel.k8s.io"],
            headers=cluster.login(),
            heartbeat=_HEARTBEAT_SECONDS,
            **cluster.connection_options(),
        ) as socket,
    ):
        async for message in socket:
            if message.type is aiohttp.WSMsgType.BINARY and message.data:
                channels[message.data[0]] += message.data[1:]
    return channels


def _exit_code(raw_status: bytes) -> int:
    """Read a command's exit code from the status that `pods/exec` sends at its end."""
    if not raw_status:
        raise _failure("the connection broke", "Run it again.")
    status = json.loads(raw_status)
    if status.get("status") == "Success":
        return 0
    for cause in status.get("details", {}).get("causes", []):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise _failure(status.get("message", "it gave no reason"), _REMEDY)


def _failure(reason: str, remedy: str) -> CannotRunError:
    """Make the error for a program that the cluster did not run."""
    return CannotRunError(f"the cluster did not run a program (pods/exec): {reason}", remedy)
