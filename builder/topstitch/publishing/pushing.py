"""Copy images to a destination, in the order that never leaves a tag on something incomplete."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Protocol

from topstitch.errors import OutsideError, Problem, TopstitchError
from topstitch.oci.copying import put_blobs
from topstitch.oci.image import HeldBackError, ImageDestination, ImageSet
from topstitch.oci.manifest import Manifest
from topstitch.oci.parallel import in_background, in_parallel

# Stands for the digest of an image that the registry withholds, as it may until it is scanned.
HELD_BACK = "an image that the registry holds back"


class TagStore(ImageDestination, Protocol):
    """A destination whose manifests can be read too, so that a tag can be put back."""

    def manifest(self, tag_or_digest: str | None) -> Manifest: ...


def digests_of(names: Sequence[str], destination: ImageDestination) -> dict[str, str | None]:
    """Look up tags or digests in parallel. Each gives a digest, None if absent, or HELD_BACK."""

    def ask(name: str) -> str | None:
        """Return a tag's digest at the destination: None if absent, HELD_BACK if it is hidden."""
        try:
            return destination.digest_of(name)
        except HeldBackError:
            return HELD_BACK

    return dict(zip(names, in_parallel(ask, names), strict=True))


def push_content(images: ImageSet, destination: ImageDestination) -> None:
    """Push the blobs, then the manifests, then the index, all by digest. No tag moves."""
    manifests = {
        each.digest: each for each in (*(image.manifest for image in images.images), images.root)
    }
    stored = in_background(lambda: digests_of([*manifests], destination))
    blobs = {blob.descriptor.digest: blob for image in images.images for blob in image.blobs}
    put_blobs(sorted(blobs.values(), key=lambda blob: -blob.descriptor.size), destination)
    for digest, manifest in manifests.items():
        # Writing it again would set off the registry's webhooks and scans.
        if stored.result()[digest] != digest:
            destination.put_manifest(manifest)


def move_tags(
    images: ImageSet, tags: Sequence[str] | Mapping[str, str | None], destination: TagStore
) -> None:
    """Point the tags at the image.

    If one fails, those that named another image are put back. `tags` may map each tag to its
    current digest, which saves asking for it.
    """
    current = tags if isinstance(tags, Mapping) else digests_of(tags, destination)
    # A tag that is already right is not written, which registries with immutable tags refuse.
    before = {tag: old for tag, old in current.items() if old != images.digest}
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
    """Return a tag to its old digest after a failed push. Gives a problem if it cannot."""
    with suppress(TopstitchError):
        if destination.digest_of(tag) != new:
            return ()
        if old and old != HELD_BACK:
            destination.put_manifest(destination.manifest(old), tag)
            return ()
    return (Problem(f"the tag {tag} may already name {new}", "Run the command again to finish."),)
