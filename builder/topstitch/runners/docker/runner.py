"""Docker as a runner."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from topstitch.oci.image import Image
from topstitch.oci.platform import Platform
from topstitch.oci.reference import LayoutReference, Reference
from topstitch.progress import Progress
from topstitch.runners.container import ContainerSpec
from topstitch.runners.docker.client import Engine
from topstitch.runners.docker.containers import DockerContainer, created
from topstitch.runners.docker.loading import load


class DockerRunner:
    name = "docker"

    def __init__(self, engine: Engine, progress: Progress):
        self._engine = engine
        self._progress = progress

    def stage(self, image: Image, destination: Reference | LayoutReference) -> str:
        return load(self._engine, image, self._progress)

    def tag(self, image: str, repository: str, tags: Sequence[str]) -> None:
        for tag in tags:
            self._engine.tag(image, repository, tag)
            self._progress.step(f"Tagged {repository}:{tag} in Docker")

    def is_foreign(self, platform: Platform) -> bool:
        info = self._engine.info
        return not Platform.parse(f"{info['OSType']}/{info['Architecture']}").selects(platform)

    def create(self, spec: ContainerSpec) -> AbstractContextManager[DockerContainer]:
        return created(self._engine, spec)

    def file_hashes(self, image: str, paths: Sequence[str]) -> dict[str, str | None]:
        # Never started, so the image needs neither a shell nor Python.
        with self.create(ContainerSpec(image, ["none"])) as container:
            return {path: container.file_hash(path) for path in paths}

    def close(self) -> None:
        self._engine.api.close()
