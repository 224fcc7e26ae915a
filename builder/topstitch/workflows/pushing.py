"""Copy images to a destination, in the order that never leaves a tag on something incomplete."""

from collections.abc import Sequence

from topstitch.errors import OutsideError
from topstitch.oci.image import ImageDestination, ImageSet


def push_content(images: ImageSet, destination: ImageDestination) -> None:
    """Blobs, then manifests, then the index, all by digest. No tag moves."""
    for blob in dict.fromkeys(blob for image in images.images for blob in image.blobs):
        destination.put_blob(blob)
    for manifest in dict.fromkeys([*(image.manifest for image in images.images), images.root]):
        destination.put_manifest(manifest)


def move_tags(images: ImageSet, tags: Sequence[str], destination: ImageDestination) -> None:
    for tag in tags:
        destination.put_manifest(images.root, tag)
        stored = destination.digest_of(tag)
        if stored != images.digest:
            raise OutsideError(
                f"after the push, the tag {tag} names {stored} and not {images.digest}",
                "Another push may have raced this one, or the registry rewrites manifests.",
            )
