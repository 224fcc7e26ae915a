"""What Topstitch needs of a place where containers run."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from topstitch.container import Container, ContainerSpec
from topstitch.oci.image import Image
from topstitch.oci.platform import Platform
from topstitch.oci.reference import LayoutReference, Reference


class Runner(Protocol):
    """A place where containers run. Several threads may use one runner at once."""

    @property
    def name(self) -> str: ...

    @property
    def is_local(self) -> bool:
        """Whether its containers run on this machine, so that large files reach them quickly."""

    def stage(
        self,
        image: Image,
        destination: Reference | LayoutReference,
        kubernetes: Mapping[str, object] | None = None,
    ) -> str:
        """Make the image available, with no tag, and return the name for a `ContainerSpec`.

        A runner that pulls its images may push this one to the recipe's `destination`, by digest.
        `kubernetes` holds the pod fields for the image's containers whose spec gives none.
        """

    def tag(self, image: str, repository: str, tags: Sequence[str]) -> None:
        """Name a staged image in the runner's own image store, if it has one."""

    def remove_staged(self, label: str, kept: Sequence[str]) -> None:
        """Remove the images with this `NAME=VALUE` label from its store, except `kept`."""

    def is_foreign(self, platform: Platform) -> bool:
        """Whether the runner can run this platform only under emulation, if at all."""

    def create(self, spec: ContainerSpec) -> AbstractContextManager[Container]:
        """Create a container without starting it, and remove it when the block ends."""

    def file_hashes(self, image: str, paths: Sequence[str]) -> dict[str, str | None]:
        """The SHA-256 of each file in a container of the image, which need hold no program.

        None for a path that is absent, and empty for one that is not a regular file.
        """

    def close(self) -> None:
        """Remove the containers that are still there, and release whatever staging holds."""
