"""Run one container for a person to watch, as `docker run` would."""

import codecs
import socket
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TextIO

from topstitch.container import ContainerSpec
from topstitch.errors import InputError
from topstitch.oci.config import Config
from topstitch.progress import Progress
from topstitch.recipe.profile_model import Profile
from topstitch.runners.runner import Runner
from topstitch.secrets import masked_stream
from topstitch.smoke.arguments import refuse_dropped_arguments
from topstitch.smoke.servers import server_spec
from topstitch.smoke.staging import StagedImage


def foreground_spec(
    staged: StagedImage,
    profile: Profile | None,
    command: Sequence[str],
    host_port: int | None,
    folder: Path,
) -> ContainerSpec:
    """The container to run in the foreground, with the server's port published.

    `command` replaces the server's command. If it starts with a flag, it is added to the server's
    arguments instead.
    """
    runtime = staged.config.runtime
    spec = server_spec(staged, profile or Profile(), folder)
    if command and command[0].startswith("-"):
        own = spec.args or (runtime.get("Cmd") if spec.entrypoint is None else None) or ()
        spec = replace(spec, args=[*own, *command])
    elif command:
        spec = replace(spec, entrypoint=command, args=None)
    entrypoint = None if spec.entrypoint is None else tuple(spec.entrypoint)
    started = Profile(entrypoint=entrypoint, args=tuple(spec.args or ()))
    refuse_dropped_arguments(started, staged.config)
    port = _port_argument(command) or (_image_port(staged.config) if profile is None else "")
    if port.isdecimal() and 0 < int(port) < 1 << 16:
        spec = replace(spec, port=int(port))
    if host_port and not _is_free(host_port):
        raise InputError(f"port {host_port} is in use on this machine", "Give another --port.")
    usual = spec.port if spec.port and _is_free(spec.port) else None
    return replace(spec, host_port=host_port or usual)


def _port_argument(words: Sequence[str]) -> str:
    """The value of `--port` among a server's arguments, or ""."""
    return Profile(args=tuple(words)).argument("--port") or ""


def _image_port(config: Config) -> str:
    """The port in an image's own command, or else the first that it exposes, or ""."""
    exposed = (each.removesuffix("/tcp") for each in config.runtime.get("ExposedPorts") or ())
    return _port_argument(config.runtime.get("Cmd") or ()) or next(exposed, "")


def run_in_foreground(
    runner: Runner,
    spec: ContainerSpec,
    stdout: TextIO | None,
    stderr: TextIO | None,
    progress: Progress,
) -> int:
    """Run a container while copying its output, and return its exit code.

    The container is removed however this ends, which also ends its streams.
    """
    with ThreadPoolExecutor(2) as threads, runner.create(spec) as container:
        container.start()
        with container.reach() as url:
            if url:
                progress.step(f"Port {spec.port} is at {url}; Ctrl-C stops it")
            copies = [
                threads.submit(_copy, container.follow(is_stderr), stream, spec.secrets.values())
                for is_stderr, stream in ((False, stdout), (True, stderr))
                if stream
            ]
            while (code := container.wait(0.5)) is None:
                for copy in copies:
                    if copy.done():
                        copy.result()
            for copy in copies:
                copy.result()
        if reason := container.end_reason():
            progress.warn(f"the container ended: {reason}")
    return code


def _copy(chunks: Iterable[bytes], stream: TextIO, secrets: Iterable[str]) -> None:
    """Copy a container's output to a stream, with the secrets masked."""
    for text in masked_stream(codecs.iterdecode(chunks, "utf-8", "replace"), secrets):
        stream.write(text)
        stream.flush()


def _is_free(port: int) -> bool:
    """Whether nothing listens on a loopback port. One that we may not bind counts as free."""
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except PermissionError:  # The daemon may bind a low port that we may not.
        return True
    except OSError:
        return False
    return True
