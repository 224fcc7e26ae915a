"""Create, run and remove containers in a Docker or Podman daemon."""

import hashlib
import io
import logging
import math
import re
import secrets
import shlex
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import docker.errors

from topstitch.container import (
    FILES_FOLDER,
    OUT_OF_MEMORY,
    CannotRunError,
    CannotStartError,
    ContainerSpec,
    ExecResult,
    Placement,
    is_image_at_fault,
)
from topstitch.engine import podman
from topstitch.engine.client import Engine, docker_errors
from topstitch.engine.exec_tunnel import ExecTunnel, exec_tunnel
from topstitch.engine.host_config import host_config
from topstitch.engine.ports import daemon_address, is_on_tcp, reaching
from topstitch.errors import OutsideError
from topstitch.oci.compression import ChunkReader
from topstitch.secrets import masked

LABEL = "topstitch.container"
# The remedy for each message with which the daemon says that its host lacks something.
_HOST_LACKS = {
    "error gathering device information": "Run it on a host that has the device.",
    "could not select device driver": "Run it on a host that has the device.",
    "CDI device": "Run it on a host that has the device.",
    "failed to discover GPU vendor": "Run it on a host that has the device and its driver.",
    "nvidia-container-cli": "Run it on a host that has the device and its driver.",
    "bind source path does not exist": "Create the folder on the Docker host.",
}
# A container's other processes end a moment before the daemon reports its end.
_ENDING_SECONDS = 5
_KEPT_OUTPUT = 4 << 20
_log = logging.getLogger(__name__)


class DockerContainer:
    """A container in a Docker or Podman daemon. It implements the Container protocol."""

    def __init__(self, engine: Engine, spec: ContainerSpec):
        # Named here, so that it can be removed even if Ctrl-C comes before the daemon's answer.
        self.name = f"topstitch-{secrets.token_hex(6)}"
        self._engine = engine
        self._spec = spec
        self._api = engine.api
        self._since = time.monotonic()

    def create(self) -> None:
        """Create the container from its spec, and copy in its files, without starting it."""
        spec = self._spec
        command = shlex.join([*(spec.entrypoint or ["ENTRYPOINT"]), *(spec.args or ())])
        _log.debug("%s of %s: %s", self.name, spec.image, masked(command, spec.secrets.values()))
        with docker_errors("create a container"), _host_errors():
            create = podman.create_container if self._engine.is_podman else _create_container
            create(self._engine, self.name, spec, {LABEL: "1"})
            if spec.files or spec.scratch:
                self._api.put_archive(self.name, "/", _files_archive(spec.files, spec.scratch))

    def remove(self) -> None:
        with docker_errors(f"remove the container {self.name}"), suppress(docker.errors.NotFound):
            self._api.remove_container(self.name, force=True, v=True)
        _log.debug("%s removed after %.3f s", self.name, time.monotonic() - self._since)

    def start(self) -> None:
        """Start the container. The error for a failure says if the image or the host is at
        fault.
        """
        with docker_errors("start a container"):
            try:
                with _host_errors():
                    self._api.start(self.name)
            except docker.errors.APIError as error:
                if is_image_at_fault(said := str(error.explanation)):
                    raise CannotStartError(said) from error
                raise CannotRunError(said, "Check the profile against the host.") from error

    def stop(self, seconds: int) -> None:
        with docker_errors("stop a container"):
            self._api.stop(self.name, seconds)

    @contextmanager
    def reach(self) -> Iterator[str | None]:
        """Provide a URL for the container's port for the block, tunnelled if needed, or None."""
        port = self._spec.port
        if port and is_on_tcp(self._engine):
            with self._tunnelled(port) as url:
                yield url
            return
        with docker_errors("inspect a container"):
            bindings = self._api.port(self.name, port) if port else None
        if not bindings:
            yield None
            return
        with reaching(daemon_address(self._engine), int(bindings[0]["HostPort"])) as url:
            yield url

    @contextmanager
    def _tunnelled(self, port: int) -> Iterator[str | None]:
        """Yield the URL of a tunnel to the port through Docker's API.

        Yields None if the container has exited. If the tunnel breaks while the container still
        runs, CannotRunError is raised.
        """
        with ExitStack() as held:
            tunnel: ExecTunnel | None = None
            try:
                opening = exec_tunnel(self._engine, self.name, port, self._spec.host_port)
                tunnel = held.enter_context(opening)
            except OutsideError:
                if self.wait(_ENDING_SECONDS) is None:
                    raise
            try:
                yield tunnel.url if tunnel else None
            finally:
                # Requests that the tunnel lost say nothing about the server.
                if tunnel and tunnel.failure and self.wait(_ENDING_SECONDS) is None:
                    message = f"the tunnel through Docker's API broke: {tunnel.failure}"
                    raise CannotRunError(message, "Check the connection to the Docker host.")

    def relay(self) -> str | None:
        """Name the tunnel through which the port is reached, or None if there is none."""
        if is_on_tcp(self._engine):
            return "a tunnel through Docker's API"
        return "an SSH tunnel" if daemon_address(self._engine).scheme == "ssh" else None

    def placement(self) -> Placement:
        """Return the host that the container runs on, with its devices and GPUs."""
        spec = self._spec
        gpus = [f"GPUs ({spec.gpus})"] if spec.gpus else []
        return Placement(self._engine.info.get("Name"), (*spec.devices, *gpus))

    def end_reason(self) -> str | None:
        """Say that the container ran out of memory, if that ended it, or else return None."""
        state = self._state()
        return OUT_OF_MEMORY if state.get("OOMKilled") and state["ExitCode"] else None

    def _state(self) -> dict[str, Any]:
        """Return the container's current `State` from the daemon."""
        with docker_errors("inspect a container"):
            return dict(self._api.inspect_container(self.name)["State"])

    def exit_code(self) -> int | None:
        """The container's exit code, or None while it runs."""
        state = self._state()
        return None if state["Running"] else int(state["ExitCode"])

    def wait(self, seconds: float) -> int | None:
        """Wait up to `seconds` for the container to exit, and return its exit code or None."""
        deadline, pause = time.monotonic() + seconds, 0.02
        while (code := self.exit_code()) is None and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(pause * 1.3, 0.1 if self._engine.is_local else 0.5)
        return code

    def output(self, stderr: bool = True) -> str:
        """Return the end of the container's log so far, with or without stderr."""
        kept = bytearray()
        with docker_errors("read a container's log"):
            for chunk in self._api.logs(self.name, stderr=stderr, stream=True, follow=False):
                kept += chunk
                del kept[:-_KEPT_OUTPUT]
        return kept.decode(errors="replace")

    def follow(self, stderr: bool) -> Iterator[bytes]:
        """Yield the container's stdout, or its stderr, as it is written."""
        with docker_errors("read a container's log"):
            yield from self._api.logs(self.name, not stderr, stderr, stream=True, follow=True)

    def execute(self, command: Sequence[str]) -> ExecResult:
        """Run a command in the running container, and return its exit code and output."""
        with docker_errors("run a program in a container"):
            process = self._api.exec_create(self.name, list(command), workdir="/")["Id"]
            streams: Any = self._api.exec_start(process, demux=True)
            code = self._api.exec_inspect(process)["ExitCode"]
        return ExecResult(code or 0, streams[0] or b"", streams[1] or b"")

    def written(self, name: str, most: int) -> bytes:
        """Fetch a file that the container left in a scratch folder, or nothing if that fails."""
        with suppress(OutsideError):
            return self._file(f"{FILES_FOLDER}/{name}", most)[1] or b""
        return b""

    def file_hash(self, path: str) -> str | None:
        """The SHA-256 of a file in the container, read without running any program there.

        None if the path is absent, and empty if it is not a regular file.
        """
        exists, content = self._file(path, math.inf)
        if content is None:
            return "" if exists else None
        return hashlib.sha256(content).hexdigest()

    def _file(self, path: str, most: float) -> tuple[bool, bytes | None]:
        """Whether a path exists, and its content if it is a regular file of at most that size."""
        with docker_errors(f"read {path} from a container"):
            try:
                chunks, _ = self._api.get_archive(self.name, path)
            except docker.errors.NotFound:
                return False, None
            with tarfile.open(fileobj=io.BufferedReader(ChunkReader(chunks)), mode="r|") as tar:
                member = tar.next()
                fits = member and member.isreg() and member.size <= most
                content = tar.extractfile(member) if member and fits else None
                return True, content.read() if content else None


def _create_container(
    engine: Engine, name: str, spec: ContainerSpec, labels: Mapping[str, str]
) -> None:
    engine.api.create_container(
        spec.image,
        name=name,
        # One empty word is how Docker is told to use no entrypoint.
        entrypoint=None if spec.entrypoint is None else list(spec.entrypoint) or [""],
        command=None if spec.args is None else list(spec.args),
        environment={**spec.env, **spec.secrets},
        ports=[spec.port] if spec.port else [],
        user=spec.user,
        working_dir=spec.workdir,
        labels=dict(labels),
        host_config=host_config(engine, spec),
        use_config_proxy=False,
    )


@contextmanager
def created(engine: Engine, spec: ContainerSpec) -> Iterator[DockerContainer]:
    """Create a container without starting it, and remove it when the block ends."""
    container = DockerContainer(engine, spec)
    try:
        container.create()
        yield container
    finally:
        container.remove()


@contextmanager
def _host_errors() -> Iterator[None]:
    """Turn daemon errors about a missing device, driver or mount into CannotRunError."""
    try:
        yield
    except docker.errors.APIError as error:
        said = str(error.explanation)
        for sign, remedy in _HOST_LACKS.items():
            if sign in said:
                raise CannotRunError(said, remedy) from error
        # Podman's words for a device or a mount that is not there.
        if re.search(r"stat(?:fs)? /\S+: no such file", said) and not is_image_at_fault(said):
            raise CannotRunError(said, "Run it on a host that has it.") from error
        raise


def _files_archive(files: Mapping[str, bytes], scratch: Sequence[str]) -> bytes:
    """A tar that puts a spec's files and writable scratch folders into FILES_FOLDER."""
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        folder = tarfile.TarInfo(FILES_FOLDER.lstrip("/"))
        folder.type, folder.mode = tarfile.DIRTYPE, 0o755
        tar.addfile(folder)
        for name in scratch:
            member = tarfile.TarInfo(f"{folder.name}/{name}")
            member.type, member.mode = tarfile.DIRTYPE, 0o1777
            tar.addfile(member)
        for name, data in files.items():
            member = tarfile.TarInfo(f"{folder.name}/{name}")
            member.size, member.mode = len(data), 0o755
            tar.addfile(member, io.BytesIO(data))
    return archive.getvalue()
