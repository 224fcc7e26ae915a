"""A container, described in terms that every runner understands."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from topstitch.errors import OutsideError
from topstitch.oci.platform import Platform

# Files that a test needs are copied here, which works on a remote host too.
FILES_FOLDER = "/.topstitch"
OUT_OF_MEMORY = "out of memory"
# What programs say when they reach for a network that a container does not have.
WANTED_NETWORK = re.compile(
    r"Network is unreachable|failure in name resolution|Name or service not known|bad address '"
    r"|Could not resolve|Failed to resolve '|couldn't connect to",
    re.IGNORECASE,
)
# In the words of runc, crun, Docker, Podman and containerd.
_IMAGE_FAULT = re.compile(
    r"exec: |executable file|open executable|exec format error|no command (specified|or entrypoint)"
    r"|unable to find (user|group)|no (users|groups) found|chdir to cwd",
    re.IGNORECASE,
)


class NoRunnerError(OutsideError):
    """The runner does not answer, or cannot work on this machine."""


class CannotRunError(OutsideError):
    """The host lacks what the container needs, so nothing was learnt about the image."""


class CannotStartError(OutsideError):
    """The image lacks what the container needs, such as the command itself."""


@dataclass(frozen=True)
class Volume:
    """A host path or a named volume that is mounted into a container."""

    source: str  # An absolute path on the host, or the name of a volume.
    target: str
    read_only: bool = False
    is_named: bool = False


@dataclass(frozen=True)
class Placement:
    """Where a container ran."""

    node: str | None = None
    # What the runner confirms that it gave, such as /dev/dri or "nvidia.com/gpu: 2".
    devices: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExecResult:
    """The outcome of a program that was run in a running container."""

    exit_code: int
    stdout: bytes
    stderr: bytes


def is_cdi_name(device: str) -> bool:
    """Whether it is a name such as nvidia.com/gpu=all, and not a path."""
    return re.fullmatch(r"[A-Za-z][\w.-]*/[\w.-]+=[\w.:-]+", device) is not None


def is_image_at_fault(said: str) -> bool:
    """Whether a runtime's refusal to start a container is about the image's command or user.

    Any other refusal is the host's, and so must not count as a failed test or a bug that shows.
    """
    return _IMAGE_FAULT.search(said) is not None


@dataclass(frozen=True)
class ContainerSpec:
    """All that a runner needs to start a container, in terms that belong to no runner."""

    image: str  # As `Runner.stage` returned it.
    entrypoint: Sequence[str] | None = None  # None keeps the image's; any other drops its cmd.
    args: Sequence[str] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    # Variables whose values must stay out of logs.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Executable files under FILES_FOLDER.
    files: Mapping[str, bytes] = field(default_factory=dict)
    # Empty folders under FILES_FOLDER that any user may write to.
    scratch: Sequence[str] = ()
    devices: Sequence[str] = ()  # Paths and CDI names.
    gpus: str | None = None  # all, a count, or device=0,1
    groups: Sequence[str] = ()
    volumes: Sequence[Volume] = ()
    shm: str | None = None  # Such as 16g.
    ipc: str | None = None
    port: int | None = None  # The one that `Container.reach` leads to.
    host_port: int | None = None  # The preferred port of that URL. By default, any free one.
    network: bool = True
    platform: Platform | None = None  # By default, that of the staged image.
    # Whether `Container.output(stderr=False)` will be called. A cluster's log mixes the two.
    separate_stdout: bool = False
    cap_add: Sequence[str] = ()  # Without CAP_, such as SYS_PTRACE.
    security_opt: Sequence[str] = ()  # Such as seccomp=unconfined.
    ulimits: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # Soft and hard.
    privileged: bool = False
    user: str | None = None  # USER[:GROUP], in place of the image's.
    workdir: str | None = None
    # For a cluster only: its name for a GPU, and fields of the pod's spec.
    gpu_resource: str | None = None
    kubernetes: Mapping[str, object] = field(default_factory=dict)


class Container(Protocol):
    """A container on any runner."""

    def start(self) -> None:
        """Start the container. Raises CannotRunError or CannotStartError."""

    def stop(self, seconds: int) -> None:
        """Stop the container within `seconds`. Its files stay, so it can be started again."""

    def wait(self, seconds: float) -> int | None:
        """Wait up to `seconds`, and return the exit code, or None if it still runs.

        Raises CannotRunError if the host took the container away, as an eviction does.
        """

    def end_reason(self) -> str | None:
        """Return why the container ended, if the exit code does not say, as OUT_OF_MEMORY."""

    def placement(self) -> Placement:
        """Return the container's node and devices, which are known once it has started."""

    def relay(self) -> str | None:
        """Name what `reach` goes through if that can limit throughput, such as an SSH tunnel."""

    def output(self, stderr: bool = True) -> str:
        """Return the end of what the container has printed."""

    def follow(self, stderr: bool) -> Iterator[bytes]:
        """Yield the container's stdout or stderr, from the start and live, until it ends.

        A runner whose log mixes the two gives everything as stdout.
        """

    def execute(self, command: Sequence[str]) -> ExecResult:
        """Run another program in the running container, as its user, and wait until it ends."""

    def written(self, name: str, most: int) -> bytes:
        """Return a file that the ended container left in one of its spec's scratch folders.

        It is empty if there is none of at most `most` bytes, or the runner cannot fetch it.
        """

    def reach(self) -> AbstractContextManager[str | None]:
        """Provide a URL from this machine to the spec's port, or None if the container stopped."""
