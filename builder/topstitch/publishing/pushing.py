"""Copy images to a destination, in the order that never leaves a tag on something incomplete."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from topstitch.errors import OutsideError, Problem, TopstitchError
from topstitch.oci.copying import put_blobs
from topstitch.oci.image import ImageDestination, ImageSet
from topstitch.oci.manifest import Manifest


class TagStore(ImageDestination, Protocol):
    def manifest(self, tag_or_digest: str | None) -> Manifest: ...


def push_content(images: ImageSet, destination: ImageDestination) -> None:
    """Blobs, then manifests, then the index, all by digest. No tag moves."""
    blobs = {blob.descriptor.digest: blob for image in images.images for blob in image.blobs}
    put_blobs(sorted(blobs.values(), key=lambda blob: -blob.descriptor.size), destination)
    for manifest in dict.fromkeys([*(image.manifest for image in images.images), images.root]):
        # Writing it again would set off the registry's webhooks and scans.
        if destination.digest_of(manifest.digest) is None:
            destination.put_manifest(manifest)


def move_tags(images: ImageSet, tags: Sequence[str], destination: TagStore) -> None:
    """If one tag cannot be set, those that named another image are put back."""
    # A tag that is already right is not written, which registries with immutable tags refuse.
    before = {tag: old for tag in tags if (old := destination.digest_of(tag)) != images.digest}
    tried = []
    try:
        # New tags go first, since they cannot be taken back and disturb nobody.
        for tag in sorted(before, key=lambda tag: before[tag] is not None):
            tried.append(tag)
            destination.put_manifest(images.root, tag)
            if (stored := destination.digest_of(tag)) != images.digest:
                raise OutsideError(
                    f"after the push, the tag {tag} names {stored} and not {images.digest}",
                    "Another push may have raced this one, or the registry rewrites manifests.",
                )
    except TopstitchError as error:
        for tag in tried:
            error.problems += _put_back(tag, before[tag], images.digest, destination)
        raise


def _put_back(tag: str, old: str | None, new: str, destination: TagStore) -> tuple[Problem, ...]:
    with suppress(TopstitchError):
        if destination.digest_of(tag) != new:
            return ()
        if old:
            destination.put_manifest(destination.manifest(old), tag)
            return ()
    return (Problem(f"the tag {tag} may already name {new}", "Publish again to finish."),)
