"""Looking inside a container, which not every runner can do."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from topstitch.files.changes import Changes
from topstitch.runners.container import Container


@dataclass(frozen=True)
class Printed:
    data: bytes
    is_stderr: bool = False


class InspectedContainer(Protocol):
    @property
    def image(self) -> str:
        """The image that it was made from, as a `ContainerSpec` names one."""

    @property
    def diff_ids(self) -> Sequence[str]:
        """The layers of that image."""

    @property
    def mounts(self) -> Sequence[str]:
        """The paths that something is mounted on."""

    def changes(self, is_wanted: Callable[[str], bool]) -> Changes:
        """What was written and removed since it was made, outside its mounts.

        `is_wanted` is asked about each such path but the folders that only lead to others.
        """

    def contents(self, paths: Iterable[str]) -> Mapping[str, bytes]:
        """Those of the paths that are regular files."""

    def following(self) -> AbstractContextManager[Iterator[Printed]]:
        """All that it prints until it ends. Enter the block before starting it."""


@runtime_checkable
class InspectingRunner(Protocol):
    def inspect(self, container: Container | str) -> InspectedContainer:
        """One of the runner's own containers, or any other by its name or ID."""
