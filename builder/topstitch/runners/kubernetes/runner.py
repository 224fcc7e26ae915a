"""A Kubernetes cluster as a runner."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from topstitch.container import ContainerSpec
from topstitch.errors import InputError, OutsideError
from topstitch.oci.copying import put_blobs
from topstitch.oci.image import Image
from topstitch.oci.platform import Platform
from topstitch.oci.reference import LayoutReference, Reference
from topstitch.progress import Progress
from topstitch.registry.repository import Repository
from topstitch.runners.kubernetes.client import Cluster
from topstitch.runners.kubernetes.containers import JobContainer
from topstitch.runners.kubernetes.hashing import hash_files
from topstitch.runners.kubernetes.pod_fields import pod_fields
from topstitch.runners.kubernetes.pod_spec import gpu_request
from topstitch.runners.kubernetes.starting import Starter
from topstitch.runners.live import LiveContainers
from topstitch.runners.settings import RunnerSettings


@dataclass(frozen=True)
class _Pushed:
    """What is known of a staged image, including the defaults for its containers' specs."""

    platform: Platform | None = None
    placing: Mapping[str, object] = field(default_factory=dict)
    user: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)


class KubernetesRunner:
    """The Runner that pushes images by digest, and runs each container as a Job."""

    name = "kubernetes"
    is_local = False

    def __init__(self, settings: RunnerSettings, progress: Progress):
        self._cluster = Cluster(settings.context, settings.namespace)
        self._cluster.check_access()
        self._progress = progress
        self._starter = Starter(settings.start_timeout, progress)
        self._live = LiveContainers()
        self._pushing = threading.Lock()
        self._pushed: dict[str, _Pushed] = {}

    def stage(
        self,
        image: Image,
        destination: Reference | LayoutReference,
        kubernetes: Mapping[str, object] | None = None,
    ) -> str:
        """Push an image by digest to where the cluster can pull it, and return that name."""
        if not isinstance(destination, Reference):
            raise InputError(
                f"a cluster cannot pull from {destination.name}",
                "Set `image` to a repository in a registry that its nodes reach.",
            )
        pod_fields(kubernetes or {})  # A mistake in them shows before the push.
        name = f"{destination.name}@{image.manifest.digest}"
        # One at a time, so that images with layers in common send them once.
        with self._pushing:
            repository = Repository(destination, self._progress)
            if name not in self._pushed and repository.digest_of(image.manifest.digest) is None:
                self._progress.step(f"Pushing {name} for the cluster, with no tag")
                put_blobs(list(dict.fromkeys(image.blobs)), repository)
                repository.put_manifest(image.manifest)
            self._pushed[name] = _Pushed(
                image.platform, kubernetes or {}, image.config.user, image.config.labels
            )
        return name

    def tag(self, image: str, repository: str, tags: Sequence[str]) -> None:
        """Do nothing, since a cluster has no image store of its own."""

    def remove_staged(self, label: str, kept: Sequence[str]) -> None:
        """Delete what was pushed for the cluster, where the registry allows that."""
        name, _, value = label.partition("=")
        for image, pushed in list(self._pushed.items()):
            if image in kept or pushed.labels.get(name) != value:
                continue
            del self._pushed[image]
            reference = Reference.parse(image)
            try:
                Repository(reference, self._progress).delete_manifest(str(reference.digest))
            except OutsideError as error:
                self._progress.warn(f"{error.problems[0].message}; it stays there, with no tag")

    def is_foreign(self, platform: Platform) -> bool:
        """Always False, since each pod asks for a node of its image's platform."""
        return False

    @contextmanager
    def create(self, spec: ContainerSpec) -> Iterator[JobContainer]:
        """Prepare a Job as a container for the block, and remove it afterwards."""
        pushed = self._pushed.get(spec.image, _Pushed())
        spec = replace(
            spec,
            platform=spec.platform or pushed.platform,
            kubernetes=spec.kubernetes or pushed.placing,
        )
        if spec.gpus == "all":
            (count,) = gpu_request(spec).values()
            self._starter.warn_once(f"in a cluster, `gpus: all` asks for only {count}")
        container = JobContainer(self._cluster, self._starter, spec, pushed.user, self._progress)
        with self._live.holding(container.check, container.remove):
            yield container

    def file_hashes(self, image: str, paths: Sequence[str]) -> dict[str, str | None]:
        """Hash these files of an image, in a pod."""
        return hash_files(self.create, image, paths, self._pushed.get(image, _Pushed()).placing)

    def close(self) -> None:
        """Remove the remaining Jobs, and close the connections to the cluster."""
        try:
            self._live.close()
        finally:
            self._cluster.close()
