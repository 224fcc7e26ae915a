"""Read one of a recipe's publications from where the lock says that it is."""

from concurrent.futures import Future
from contextlib import suppress
from functools import partial

from topstitch.bases.published_copy import locations
from topstitch.bases.sources import open_store
from topstitch.errors import NotFoundError, Place
from topstitch.layers.index_format import index_tag
from topstitch.oci.image import read_images
from topstitch.oci.manifest import Descriptor, Manifest
from topstitch.oci.parallel import in_background
from topstitch.oci.reference import Reference
from topstitch.progress import Progress
from topstitch.publishing.attachments import (
    Attachment,
    AttachmentSource,
    blobs_of,
    find_attachments,
    read_attachment,
)
from topstitch.publishing.attest.layout_referrers import LayoutReferrers
from topstitch.publishing.promotion.published_image import PublishedImage
from topstitch.recipe.floating_tags import floating_tags
from topstitch.recipe.lock import Lock, Publication
from topstitch.recipe.recipe import Recipe
from topstitch.registry.repository import Repository
from topstitch.registry.transport import Hosts
from topstitch.store.layout import Layout


def read_publication(
    recipe: Recipe,
    lock: Lock,
    publication: Publication,
    hosts: Hosts,
    progress: Progress,
    *,
    with_attachments: bool,
    destination: Repository | None = None,
) -> PublishedImage:
    """Read a published image from its repository or, if deleted there, a promoted copy.

    Meanwhile a `destination` is asked what it has of the image.
    """
    if destination:
        destination.look_ahead(names=publication.tags)
    for location in locations(recipe.file.parent, lock, publication):
        with suppress(NotFoundError):
            store = open_store(location, progress, hosts)
            return _read(recipe, publication, store, with_attachments, destination, progress)
    raise NotFoundError(
        f"{publication.image} no longer holds {publication.digest}",
        f"Publish it again with `topstitch publish {recipe.file}`.",
        Place(recipe.lock_file),
    )


def _read(
    recipe: Recipe,
    publication: Publication,
    store: Repository | Layout,
    with_attachments: bool,
    destination: Repository | None,
    progress: Progress,
) -> PublishedImage:
    """Open a recipe's publication where it was pushed, and start the search for attachments."""
    root = in_background(partial(store.manifest, publication.digest))
    beside = LayoutReferrers(store.folder, root.result()) if isinstance(store, Layout) else store
    search = partial(_attachments, recipe, publication, root, beside, progress)
    # The search takes several round trips, so it runs while the image is read and copied.
    attachments = in_background(search).result if with_attachments else list
    if destination:
        destination.look_ahead(blobs=[each.descriptor for each in blobs_of(root.result(), store)])
    return PublishedImage(
        name=Reference.parse(recipe.local_repository),
        images=read_images(store, root.result()),
        tags=publication.tags,
        floating_tags=floating_tags(recipe, publication),
        tested=publication.tested,
        attachments=attachments,
        layer_index=publication.layer_index,
    )


def _attachments(
    recipe: Recipe,
    publication: Publication,
    root: "Future[Manifest]",
    source: AttachmentSource,
    progress: Progress,
) -> list[Attachment]:
    """Find what is attached to an image and its platforms, and its layer index.

    With `verify_base`, what is attached to the base's digest is included.
    """

    def of_others() -> list[Attachment]:
        """Find the attachments of the platforms' images and the base, and the layer index."""
        platforms = map(Descriptor.from_json, root.result().fields.get("manifests") or [])
        subjects = [each.digest for each in platforms]
        if recipe.keys.verify_base:
            subjects.append(publication.base.rpartition("@")[2])
        found = find_attachments(source, dict.fromkeys(subjects), progress)
        try:
            return [*found, *index.result()]
        except NotFoundError:
            digest = publication.layer_index
            progress.warn(f"the layer index {digest} has been deleted, so it is left out")
            return found

    index = in_background(partial(_read_index, publication.layer_index, source))
    others = in_background(of_others)
    return [*find_attachments(source, [publication.digest], progress), *others.result()]


def _read_index(digest: str | None, source: AttachmentSource) -> list[Attachment]:
    """Read the layer index as an attachment, or nothing if the publication has none."""
    return read_attachment(source, digest, index_tag(digest)) if digest else []
