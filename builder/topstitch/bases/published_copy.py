"""Read a base that its vendor has deleted from an image that was published on it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from topstitch.bases.base_record import RecordedBase
from topstitch.bases.recovery import recover_base
from topstitch.bases.sources import open_store
from topstitch.errors import InputError, OutsideError, TopstitchError
from topstitch.oci import labels
from topstitch.oci.image import ImageSet, read_images
from topstitch.oci.platform import Platform
from topstitch.oci.reference import ImageReference, LayoutReference, Reference
from topstitch.progress import Progress
from topstitch.recipe.lock import Lock, Publication, read_lock
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.release_model import parse_destination
from topstitch.registry.transport import Hosts

Location = Reference | LayoutReference


@dataclass(frozen=True)
class PublishedCopies:
    """The images that hold a base's layers: those of one recipe, and of the recipes beside it."""

    base: ImageReference
    lock: Lock = field(compare=False)
    lock_file: Path
    own_labels: tuple[str, ...]  # The names of the labels that the recipe sets.

    def locked_digest(self) -> str | None:
        """Return the digest that the first of the locks to know the base recorded for it."""
        entries = (lock.base(self.base) for lock in self._locks())
        return next((entry.digest for entry in entries if entry), None)

    def images_on(self, digest: str) -> Iterator[Location]:
        """Yield the published images that were built on the base with this digest.

        The recipe's own come first, and within each lock the newest.
        """
        for lock in self._locks():
            for each in lock.published:
                if each.base.endswith(f"@{digest}"):
                    yield from locations(self.lock_file.parent, lock, each)

    def _locks(self) -> Iterator[Lock]:
        """Yield the recipe's lock, and then each readable lock in the same folder."""
        yield self.lock
        for file in sorted({*self.lock_file.parent.glob("*.lock")} - {self.lock_file}):
            with suppress(InputError, OSError):  # Other tools have files of this name too.
                yield read_lock(file)


def published_copies(recipe: Recipe, lock: Lock, base: ImageReference) -> PublishedCopies:
    """Return the finder of published images that hold this base's layers."""
    return PublishedCopies(base, lock, recipe.lock_file, tuple(recipe.keys.config.labels))


def locations(folder: Path, lock: Lock, publication: Publication) -> Iterator[Location]:
    """Yield where the lock says an image is: where it was published, then promoted."""
    promoted = (each for each in lock.promoted if each.digest == publication.digest)
    repositories = (each.to for each in promoted if each.kind == "registry")
    for name in dict.fromkeys([publication.image, *repositories]):
        with suppress(ValueError):
            yield parse_destination(name, folder).at(publication.digest)


def read_copy(
    copies: PublishedCopies,
    digest: str,
    platforms: Sequence[Platform],
    hosts: Hosts,
    progress: Progress,
) -> tuple[Location, ImageSet] | None:
    """Read the base with this digest from a published image, and return both, or None.

    An image with a base record is preferred to one from which the base must be recovered.
    """
    recovered = None
    for image in copies.images_on(digest):
        store = open_store(image, progress, hosts)
        with suppress(TopstitchError):
            # Only while the image is there are its layers safe from garbage collection.
            root = store.manifest(image.digest)
            with suppress(OutsideError):
                recorded = RecordedBase(store, root.digest)
                return image, read_images(recorded, recorded.manifest(digest), platforms)
            if recovered is None:
                published = read_images(store, root, platforms)
                if published.images[0].config.labels.get(labels.BASE_DIGEST) == digest:
                    recovered = image, recover_base(published, digest, copies.own_labels)
    return recovered
