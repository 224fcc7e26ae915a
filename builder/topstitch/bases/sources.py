"""Open the registry, layout, archive or daemon that an image reference names."""

from topstitch.oci.image import ImageSource
from topstitch.oci.reference import ArchiveReference, ImageReference, LayoutReference, Reference
from topstitch.progress import Progress
from topstitch.registry.repository import Repository
from topstitch.registry.transport import Hosts
from topstitch.store.archive import DockerArchive
from topstitch.store.cache import Cache
from topstitch.store.layout import Layout


def open_store(
    reference: Reference | LayoutReference, progress: Progress, hosts: Hosts | None = None
) -> Repository | Layout:
    """Open the registry repository or the OCI layout that a reference names, for reading."""
    if isinstance(reference, Reference):
        return Repository(reference, progress, hosts)
    return Layout(reference.folder, progress)


def open_destination(
    reference: Reference | LayoutReference, hosts: Hosts, progress: Progress
) -> Repository | Layout:
    """Open the registry repository or the OCI layout that a reference names, for pushing."""
    if isinstance(reference, Reference):
        return Repository(reference, progress, hosts, pushing=True)
    return Layout(reference.folder, progress)


def open_source(reference: ImageReference, cache: Cache, progress: Progress) -> ImageSource:
    """Open whatever holds an image: a registry, a layout, an archive or the Docker daemon."""
    if isinstance(reference, Reference | LayoutReference):
        return open_store(reference, progress)
    if isinstance(reference, ArchiveReference):
        return DockerArchive(reference.file, reference.image, progress)
    # Imported here because Docker's client is slow to load.
    from topstitch.bases.daemon_source import DaemonSource

    return DaemonSource(reference.image, cache, progress)
