"""Docker as a runner."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from topstitch.container import ContainerSpec
from topstitch.engine.client import Engine
from topstitch.engine.containers import DockerContainer
from topstitch.engine.loading import load
from topstitch.oci.image import Image
from topstitch.oci.platform import Platform
from topstitch.oci.reference import LayoutReference, Reference
from topstitch.progress import Progress
from topstitch.runners.live import LiveContainers


class DockerRunner:
    """The Runner that loads images into a Docker or Podman daemon and runs them there."""

    name = "docker"

    def __init__(self, engine: Engine, progress: Progress):
        self.is_local = engine.is_local
        self._engine = engine
        self._progress = progress
        self._loading = threading.Lock()
        self._live = LiveContainers()

    def stage(
        self,
        image: Image,
        destination: Reference | LayoutReference,
        kubernetes: Mapping[str, object] | None = None,
    ) -> str:
        """Load an image into the daemon, and return its ID there."""
        # One at a time, so that the second image of a base finds its layers there.
        with self._loading:
            return load(self._engine, image, self._progress)

    def tag(self, image: str, repository: str, tags: Sequence[str]) -> None:
        for tag in tags:
            self._engine.tag(image, repository, tag)
            self._progress.step(f"Tagged {repository}:{tag} in Docker")

    def remove_staged(self, label: str, kept: Sequence[str]) -> None:
        """Remove the daemon's images and containers with this label, except the kept images."""
        self._engine.remove_labelled(label, kept)

    def is_foreign(self, platform: Platform) -> bool:
        """Whether the daemon could run this platform only under emulation."""
        return not self._engine.runs(platform)

    @contextmanager
    def create(self, spec: ContainerSpec) -> Iterator[DockerContainer]:
        """Create a container for the block, and remove it afterwards."""
        container = DockerContainer(self._engine, spec)
        with self._live.holding(container.create, container.remove):
            yield container

    def file_hashes(self, image: str, paths: Sequence[str]) -> dict[str, str | None]:
        """Hash these files of an image, from a container that is never started."""
        # Never started, so the image needs neither a shell nor Python.
        with self.create(ContainerSpec(image, ["none"])) as container:
            return {path: container.file_hash(path) for path in paths}

    def close(self) -> None:
        """Remove the remaining containers, and close the connection to the daemon."""
        try:
            self._live.close()
        finally:
            self._engine.api.close()
