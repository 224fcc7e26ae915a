"""From the name of an image to the store that holds it."""

from topstitch.errors import InputError
from topstitch.oci.image import ImageSource
from topstitch.oci.reference import ImageReference, LayoutReference, Reference
from topstitch.progress import Progress
from topstitch.registry.repository import Repository
from topstitch.store.layout import Layout


def open_store(reference: Reference | LayoutReference, progress: Progress) -> Repository | Layout:
    if isinstance(reference, Reference):
        return Repository(reference, progress)
    return Layout(reference.folder, progress)


def open_source(reference: ImageReference, progress: Progress) -> ImageSource:
    if isinstance(reference, Reference | LayoutReference):
        return open_store(reference, progress)
    raise InputError(f"cannot read {reference}", "Name a registry's image or an OCI layout.")
