"""A container, described in terms that every runner understands."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Protocol

from topstitch.errors import OutsideError

# Files that a test needs are copied here, which works on a remote host too.
FILES_FOLDER = "/.topstitch"


class CannotRunError(OutsideError):
    """The host lacks what the container needs, so nothing was learnt about the image."""


class CannotStartError(OutsideError):
    """The image lacks what the container needs, such as the command itself."""


@dataclass(frozen=True)
class Volume:
    source: str  # An absolute path on the host, or the name of a volume.
    target: str
    read_only: bool = False
    is_named: bool = False


@dataclass(frozen=True)
class ContainerSpec:
    image: str  # As `Runner.stage` returned it.
    entrypoint: Sequence[str] | None = None  # None keeps the image's.
    args: Sequence[str] | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    # Variables whose values must stay out of logs.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Executable files under FILES_FOLDER.
    files: Mapping[str, bytes] = field(default_factory=dict)
    # Empty folders under FILES_FOLDER that any user may write to.
    scratch: Sequence[str] = ()
    devices: Sequence[str] = ()
    gpus: str | None = None  # all, a count, or device=0,1
    groups: Sequence[str] = ()
    volumes: Sequence[Volume] = ()
    shm: str | None = None  # Such as 16g.
    ipc: str | None = None
    port: int | None = None  # The one that `Container.reach` leads to.
    network: bool = True


class Container(Protocol):
    def start(self) -> None:
        """Raises CannotRunError or CannotStartError."""

    def stop(self, seconds: int) -> None:
        """Its files stay, so it can be started again."""

    def wait(self, seconds: float) -> int | None:
        """The exit code, or None if it still runs after that long."""

    def output(self, stderr: bool = True) -> str:
        """The end of what it has printed."""

    def reach(self) -> AbstractContextManager[str | None]:
        """The URL at which this machine reaches the spec's port; None if it has stopped."""
