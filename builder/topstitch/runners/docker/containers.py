"""Containers that are always removed."""

import hashlib
import io
import secrets
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import docker.errors
from docker.types import LogConfig

from topstitch.errors import OutsideError
from topstitch.oci.compression import ChunkReader
from topstitch.runners.docker.client import Engine, docker_errors

# Files that a test needs are copied here, which works on a remote daemon too.
FILES_FOLDER = "/.topstitch"
LABEL = "topstitch.container"
# From what the daemon says when its host lacks something, to the remedy.
_HOST_LACKS = {
    "error gathering device information": "Run it on a host that has the device.",
    "could not select device driver": "Run it on a host that has the device.",
    "CDI device": "Run it on a host that has the device.",
    "nvidia-container-cli": "Run it on a host that has the device and its driver.",
    "bind source path does not exist": "Create the folder on the Docker host.",
    "cannot assign requested address": "Reach a host behind NAT with DOCKER_HOST=ssh://HOST.",
}
_KEPT_OUTPUT = 4 << 20


class CannotRunError(OutsideError):
    """This host lacks what the container needs, so nothing was learnt about the image."""


class CannotStartError(OutsideError):
    """The image lacks what the container needs, such as the command itself."""


@dataclass(frozen=True)
class ContainerSpec:
    image: str
    entrypoint: Sequence[str] | None = None  # None keeps the image's.
    args: Sequence[str] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, bytes] = field(default_factory=dict)
    # Arguments of docker-py's `create_host_config`, such as `devices`.
    host: Mapping[str, Any] = field(default_factory=dict)
    # Empty folders under FILES_FOLDER that any user may write to.
    scratch: Sequence[str] = ()


class Container:
    def __init__(self, engine: Engine, name: str):
        self.name = name
        self._api = engine.api

    def start(self) -> None:
        with docker_errors("start a container"):
            try:
                with _host_shortcomings():
                    self._api.start(self.name)
            except docker.errors.APIError as error:
                raise CannotStartError(str(error.explanation)) from error

    def stop(self, seconds: int) -> None:
        """Its files stay, so it can be started again."""
        with docker_errors("stop a container"):
            self._api.stop(self.name, seconds)

    def published_port(self, port: int) -> int | None:
        """None once it has stopped."""
        with docker_errors("inspect a container"):
            bindings = self._api.port(self.name, port)
        return int(bindings[0]["HostPort"]) if bindings else None

    def exit_code(self) -> int | None:
        """None while it runs."""
        with docker_errors("inspect a container"):
            state = self._api.inspect_container(self.name)["State"]
        return None if state["Running"] else int(state["ExitCode"])

    def wait(self, seconds: float) -> int | None:
        """The exit code, or None if the time ran out."""
        deadline, pause = time.monotonic() + seconds, 0.02
        while (code := self.exit_code()) is None and time.monotonic() < deadline:
            time.sleep(pause)
            pause = min(pause * 1.3, 0.5)
        return code

    def output(self, stderr: bool = True) -> str:
        """The end of what it has printed."""
        kept = bytearray()
        with docker_errors("read a container's log"):
            for chunk in self._api.logs(self.name, stderr=stderr, stream=True, follow=False):
                kept += chunk
                del kept[:-_KEPT_OUTPUT]
        return kept.decode(errors="replace")

    def file_hash(self, path: str) -> str | None:
        """The SHA-256 of a regular file, which needs no program in the image."""
        with docker_errors(f"read {path} from a container"):
            try:
                chunks, _ = self._api.get_archive(self.name, path)
            except docker.errors.NotFound:
                return None
            with tarfile.open(fileobj=io.BufferedReader(ChunkReader(chunks)), mode="r|") as tar:
                member = tar.next()
                content = tar.extractfile(member) if member and member.isreg() else None
                return hashlib.sha256(content.read()).hexdigest() if content else ""


@contextmanager
def created(engine: Engine, spec: ContainerSpec) -> Iterator[Container]:
    # Named here, so that it can be removed even if Ctrl-C comes before the daemon's answer.
    name = f"topstitch-{secrets.token_hex(6)}"
    try:
        with docker_errors("create a container"), _host_shortcomings():
            engine.api.create_container(
                spec.image,
                name=name,
                entrypoint=None if spec.entrypoint is None else list(spec.entrypoint),
                command=None if spec.args is None else list(spec.args),
                environment=dict(spec.env),
                ports=list(spec.host.get("port_bindings", ())),
                labels={LABEL: "1"},
                # The daemon's default log driver may be one that cannot be read back.
                host_config=engine.api.create_host_config(
                    log_config=LogConfig(type="json-file"), **spec.host
                ),
                use_config_proxy=False,
            )
            if spec.files or spec.scratch:
                engine.api.put_archive(name, "/", _files_archive(spec.files, spec.scratch))
        yield Container(engine, name)
    finally:
        with docker_errors(f"remove the container {name}"), suppress(docker.errors.NotFound):
            engine.api.remove_container(name, force=True, v=True)


@contextmanager
def _host_shortcomings() -> Iterator[None]:
    try:
        yield
    except docker.errors.APIError as error:
        said = str(error.explanation)
        for sign, remedy in _HOST_LACKS.items():
            if sign in said:
                raise CannotRunError(said, remedy) from error
        raise


def _files_archive(files: Mapping[str, bytes], scratch: Sequence[str]) -> bytes:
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
