"""Copy a published image to a repository, moving its tags only when all the rest is there."""

from topstitch.oci.parallel import in_background, in_parallel
from topstitch.publishing.attachments import AttachmentPush
from topstitch.publishing.promotion.published_image import PublishedImage
from topstitch.publishing.pushing import digests_of, move_tags, push_content
from topstitch.registry.repository import Repository


def copy_to_registry(image: PublishedImage, destination: Repository, *, force: bool) -> None:
    """Copy an image and its attachments, and then set its tags.

    Blobs that the destination has are skipped, so an interrupted copy resumes where it stopped.
    """
    moving = _tags_to_move(image, destination, force)
    absent = [image.layer_blobs()[digest].descriptor for digest in image.absent_layers]
    held = in_parallel(destination.holds, absent)
    needed = {each.digest for each, is_held in zip(absent, held, strict=True) if not is_held}
    image.require_layers(needed, destination.origin.name)

    def upload_attachments() -> AttachmentPush:
        """Upload the attachments' blobs, and return the push that attaches them later."""
        push = AttachmentPush(image.attachments(), destination)
        push.upload()
        return push

    uploaded = in_background(upload_attachments)
    push_content(image.images, destination)
    attached = in_background(uploaded.result().attach)
    # Asked again, since a copy can take long enough for another job to take a tag.
    moving = moving and _tags_to_move(image, destination, force)
    attached.result()
    move_tags(image.images, moving, destination)


def _tags_to_move(
    image: PublishedImage, destination: Repository, force: bool
) -> dict[str, str | None]:
    """The tags that do not name the image yet, each with its current digest or None.

    Unless `force` is set, raises if a tag that is not floating names another image.
    """
    current = digests_of(image.tags, destination)
    moving = {tag: old for tag, old in current.items() if old != image.images.digest}
    if not force:
        taken = {tag: old for tag, old in moving.items() if old}
        image.require_free_tags(taken, destination.origin.name)
    return moving
