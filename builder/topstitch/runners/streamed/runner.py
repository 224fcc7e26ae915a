"""The streamed runner."""

import hashlib
import platform as host
import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from topstitch.container import ContainerSpec
from topstitch.errors import OutsideError
from topstitch.files.view import FileView, Kind, real_path
from topstitch.oci.digest import hex_of
from topstitch.oci.image import Image
from topstitch.oci.platform import Platform
from topstitch.oci.reference import LayoutReference, Reference
from topstitch.progress import Progress
from topstitch.runners.live import LiveContainers
from topstitch.runners.streamed.container import StreamedContainer
from topstitch.runners.streamed.mount import OpenLayers, StagedMount, read_failure
from topstitch.runners.streamed.namespace import Namespace
from topstitch.runners.streamed.workspace import Workspace


class StreamedRunner:
    """The Runner that mounts images through FUSE and runs them with runc, with no pull."""

    name = "streamed"
    is_local = True

    def __init__(self, open_layers: OpenLayers, folder: Path, progress: Progress):
        """What containers write is kept below `folder`. Raises NoRunnerError."""
        self._open_layers, self._progress = open_layers, progress
        self._staged: dict[str, StagedMount] = {}
        self._live = LiveContainers()
        self._namespace = Namespace()
        try:
            self._workspace = Workspace(folder, self._namespace)
        except BaseException:
            self._namespace.close()
            raise

    def stage(
        self,
        image: Image,
        destination: Reference | LayoutReference,
        kubernetes: Mapping[str, object] | None = None,
    ) -> str:
        """Register an image to be mounted when it is first needed, and return its digest."""
        digest = image.manifest.digest
        folder = self._workspace.folder / hex_of(digest)
        staged = StagedMount(image, self._open_layers, folder, self._namespace)
        self._staged.setdefault(digest, staged)
        return digest

    def tag(self, image: str, repository: str, tags: Sequence[str]) -> None:
        """Only say that nothing is tagged, since this runner keeps no images."""
        self._progress.step("The streamed runner keeps no images, so none is tagged locally")

    def remove_staged(self, label: str, kept: Sequence[str]) -> None:
        """Do nothing, since this runner has no image store. `close` removes its mounts."""

    def is_foreign(self, platform: Platform) -> bool:
        """Whether a platform differs from this machine's."""
        return not Platform.parse(f"linux/{host.machine()}").selects(platform)

    @contextmanager
    def create(self, spec: ContainerSpec) -> Iterator[StreamedContainer]:
        """Mount the image, create a container on it for the block, and remove that afterwards."""
        image = self._staged[spec.image].get()
        container = StreamedContainer(spec, image, self._namespace, self._workspace)
        with self._live.holding(container.create, container.remove):
            yield container

    def file_hashes(self, image: str, paths: Sequence[str]) -> dict[str, str | None]:
        """Hash these files of an image, from its mounted layers."""
        with self.create(ContainerSpec(image, network=False)):
            files = self._staged[image].get().tree.view
            try:
                return {path: _file_hash(files, path) for path in paths}
            except OutsideError as error:
                raise read_failure(error) from error

    def close(self) -> None:
        """Remove the remaining containers, the mounts, the workspace and the namespaces."""
        mounts = [each.mounted for each in list(self._staged.values()) if each.mounted]
        with ExitStack() as steps:
            steps.callback(self._namespace.close)
            steps.callback(self._workspace.close, *(mount.folder.name for mount in mounts))
            steps.callback(self._live.close)
            for mount in mounts:
                mount.close()


def _file_hash(files: FileView, path: str) -> str | None:
    """Return a file's SHA-256, "" if the path is no regular file, or None if it is absent."""
    folder, name = posixpath.split(path)
    path = posixpath.join(real_path(files, folder), name)
    if (entry := files.entry(path)) is None:
        return None
    return hashlib.sha256(files.read(path)).hexdigest() if entry.kind is Kind.FILE else ""
