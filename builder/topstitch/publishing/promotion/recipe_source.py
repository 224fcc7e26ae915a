"""Read one of a recipe's publications from where the lock says that it is."""

from contextlib import suppress
from functools import cache, partial

from topstitch.bases.published_copy import Location, locations
from topstitch.errors import NotFoundError, Place
from topstitch.layers.index_format import index_tag
from topstitch.oci.image import ImageSet, read_images
from topstitch.oci.parallel import in_background
from topstitch.oci.reference import Reference
from topstitch.progress import Progress
from topstitch.publishing.attachments import (
    Attachment,
    AttachmentSource,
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
    recipe: Recipe, lock: Lock, publication: Publication, hosts: Hosts, progress: Progress
) -> PublishedImage:
    """From where it was published or, if it was deleted there, from where it was promoted."""
    for location in locations(recipe, lock, publication):
        with suppress(NotFoundError):
            return _read(recipe, publication, location, hosts, progress)
    raise NotFoundError(
        f"{publication.image} no longer holds {publication.digest}",
        f"Publish it again with `topstitch publish {recipe.file}`.",
        Place(recipe.lock_file),
    )


def _read(
    recipe: Recipe, publication: Publication, location: Location, hosts: Hosts, progress: Progress
) -> PublishedImage:
    store = (
        Repository(location, progress, hosts)
        if isinstance(location, Reference)
        else Layout(location.folder, progress)
    )
    images = read_images(store, store.manifest(publication.digest))
    beside = LayoutReferrers(store.folder, images.root) if isinstance(store, Layout) else store
    search = partial(_attachments, recipe, publication, images, beside, progress)
    return PublishedImage(
        name=Reference.parse(recipe.local_repository),
        images=images,
        tags=publication.tags,
        floating_tags=floating_tags(recipe, publication),
        tested=publication.tested,
        attachments=cache(search),
        layer_index=publication.layer_index,
    )


def _attachments(
    recipe: Recipe,
    publication: Publication,
    images: ImageSet,
    source: AttachmentSource,
    progress: Progress,
) -> list[Attachment]:
    subjects = [images.digest, *(image.manifest.digest for image in images.images)]
    if recipe.keys.verify_base:
        subjects.append(publication.base.rpartition("@")[2])
    index = in_background(partial(_layer_index, publication.layer_index, source, progress))
    return [*find_attachments(source, dict.fromkeys(subjects), progress), *index.result()]


def _layer_index(
    digest: str | None, source: AttachmentSource, progress: Progress
) -> list[Attachment]:
    try:
        return read_attachment(source, digest, index_tag(digest)) if digest else []
    except NotFoundError:
        progress.warn(f"the layer index {digest} has been deleted, so it is left out")
        return []
