"""A published image with everything that travels with it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

from topstitch.bases.base_record import record_tag, recorded_layers
from topstitch.bases.recovery import own_layers
from topstitch.errors import CheckError, NotFoundError, Problem
from topstitch.layers.index_format import index_tag
from topstitch.oci import labels
from topstitch.oci.digest import short
from topstitch.oci.image import Blob, ImageSet
from topstitch.oci.parallel import in_parallel
from topstitch.oci.reference import Reference
from topstitch.publishing.attachments import Attachment
from topstitch.registry.repository import Repository


@dataclass(frozen=True)
class PublishedImage:
    """A published image with its tags and attachments.

    Its blobs are read on demand, from a registry, a layout or a bundle.
    """

    name: Reference  # The repository that it was published to, or else its name in Docker.
    images: ImageSet
    tags: tuple[str, ...]
    floating_tags: tuple[str, ...]  # Those of the tags that may move.
    tested: bool
    # Gives the attachments. A search for them may still be running.
    attachments: Callable[[], list[Attachment]]
    layer_index: str | None = None
    absent_layers: frozenset[str] = frozenset()  # The base's layers that a bundle left out.

    @property
    def base(self) -> str:
        """The name and digest of the image's base, from its labels."""
        own = self.images.images[0].config.labels
        return f"{own.get(labels.BASE_NAME)}@{own.get(labels.BASE_DIGEST)}"

    def layer_blobs(self) -> dict[str, Blob]:
        """The layers of all its platforms, by digest."""
        layers = (layer for image in self.images.images for layer in image.layers)
        return {layer.blob.descriptor.digest: layer.blob for layer in layers}

    def base_layers(self) -> frozenset[str]:
        """The digests of the base's layers: from its record, or else from the image's history."""
        for attachment in self.attachments():
            if attachment.tag == record_tag(self.images.digest):
                with suppress(NotFoundError):
                    return frozenset(recorded_layers(attachment.blobs) & self.layer_blobs().keys())
        return frozenset(
            layer.blob.descriptor.digest
            for image in self.images.images
            for layer in image.layers[: len(image.layers) - len(own_layers(image))]
        )

    def without_base(self) -> Self:
        """Leave out the base's layers, and the index of them."""
        index = index_tag(self.layer_index) if self.layer_index else ""
        kept = [each for each in self.attachments() if each.tag != index]
        absent = self.absent_layers | self.base_layers()
        return replace(self, attachments=lambda: kept, layer_index=None, absent_layers=absent)

    def with_layers_from(self, repository: Repository) -> Self:
        """A copy that reads each layer from this repository, if the repository holds it."""
        blobs = [*self.layer_blobs().values()]
        is_held = in_parallel(lambda blob: repository.holds(blob.descriptor), blobs)
        held = {blob.descriptor.digest for blob, yes in zip(blobs, is_held, strict=True) if yes}

        def moved(blob: Blob) -> Blob:
            """Return the blob as read from the other repository, if that holds it."""
            if blob.descriptor.digest not in held:
                return blob
            chunks = partial(repository.blob, blob.descriptor)
            return Blob(blob.descriptor, chunks, repository.origin, repository)

        images = tuple(
            replace(image, layers=tuple(replace(e, blob=moved(e.blob)) for e in image.layers))
            for image in self.images.images
        )
        return replace(
            self,
            images=replace(self.images, images=images),
            absent_layers=self.absent_layers - held,
        )

    def require_layers(self, needed: set[str], destination: str) -> None:
        """Refuse to go on if the destination needs layers that the bundle left out."""
        if lacking := sorted(needed & self.absent_layers):
            size = sum(self.layer_blobs()[digest].descriptor.size for digest in lacking)
            raise NotFoundError(
                f"{destination} lacks {len(lacking)} of the layers of the base {self.base} "
                f"({size / 1e6:,.1f} MB, such as {short(lacking[0])}), and the bundle leaves "
                "them out; nothing was written",
                "Name a repository that holds that base, with the same layer digests, in "
                "--base-from. Or make the bundle without --without-base.",
            )

    def require_free_tags(self, taken: dict[str, str], repository: str) -> None:
        """Raise if a tag in `taken` is not a floating one.

        `taken` maps each tag that names another image to that image's digest or ID.
        """
        remedy = "Only floating tags move. To move this one too, pass --force."
        problems = [
            Problem(f"the tag {repository}:{tag} already names {old}", remedy)
            for tag, old in taken.items()
            if tag not in self.floating_tags
        ]
        if problems:
            raise CheckError.of(problems)
