"""Keep beside a published image what is needed to read its base after the vendor deletes it."""

from collections.abc import Iterator

from topstitch.bases.base_record import record_store, record_tag, write_record
from topstitch.errors import CheckError, TopstitchError
from topstitch.layers.credentials import holds_a_credential
from topstitch.oci.copying import put_blobs
from topstitch.oci.manifest import to_json
from topstitch.oci.parallel import in_background
from topstitch.oci.reference import ImageReference, Reference
from topstitch.plan.assembly import BuiltImages
from topstitch.progress import Progress
from topstitch.publishing.attachments import (
    Attachment,
    AttachmentPush,
    find_attachments,
    put_tagged,
)
from topstitch.publishing.pushing import digests_of
from topstitch.registry.repository import Repository
from topstitch.store.layout import Layout

_SIGSTORE_BUNDLE = "application/vnd.dev.sigstore.bundle"


def keep_base(built: BuiltImages, destination: Repository | Layout, progress: Progress) -> None:
    """Push the base record, and the base's signatures if the recipe checks them.

    A failure is only a warning, since the image is whole without them.
    """
    keys, base = built.plan.recipe.keys, built.plan.base
    takes_artifacts = keys.attestations or (
        keys.layer_index and isinstance(destination, Repository)
    )
    if base.is_recovered or not takes_artifacts:
        return
    if setting := next(_removed_credentials(built), None):
        _warn(f"it would reveal the base's {setting}, which the recipe replaces", progress)
        return
    manifest, blobs = write_record(base.images)
    store, tag = record_store(destination), record_tag(built.images.digest)
    try:
        stored = in_background(lambda: digests_of([tag], store)[tag])
        put_blobs(blobs, store)
        record = Attachment(manifest, (), tag)
        if stored.result() not in record.digests:
            put_tagged(store, record)
        if keys.verify_base and isinstance(store, Repository):
            _copy_signatures(base.location, store, progress)
    except (TopstitchError, OSError) as error:
        _warn(error.problems[0].message if isinstance(error, TopstitchError) else error, progress)


def require_exact_base(built: BuiltImages) -> None:
    """Refuse a new image on a recovered base, whose config still has an old recipe's settings."""
    base, published = built.plan.base, {each.digest for each in built.plan.lock.published}
    if base.is_recovered and built.images.digest not in published:
        raise CheckError(
            f"a new image cannot be built on {base.reference}: that base is gone, and the image "
            "that was published on it has no base record, so the base's own config is lost",
            f"Move to another base with `topstitch bump`, or name {base.copy} as the base.",
        )


def _removed_credentials(built: BuiltImages) -> Iterator[str]:
    """The names of the base's settings that look like credentials, and that the image lacks."""
    for base, image in zip(built.plan.base.images.images, built.images.images, strict=True):
        old = base.config
        for name, value in {**old.labels, **old.env, "command": " ".join(old.command)}.items():
            words = value.split() if name == "command" else [value]
            is_kept = all(to_json(word)[1:-1] in image.config.raw for word in words)
            text = value if name == "command" else f"{name}={value}"
            if not is_kept and holds_a_credential("config", text.encode()):
                yield name


def _warn(cause: object, progress: Progress) -> None:
    """Warn that the base record was not published, and what follows from that."""
    progress.warn(
        "the base record was not published, so no new image can be built on this base once its "
        f"vendor deletes it: {cause}"
    )


def _copy_signatures(base: ImageReference, destination: Repository, progress: Progress) -> None:
    """Copy the base's signatures from its own repository to the destination."""
    if not isinstance(base, Reference) or base.name == destination.origin.name:
        return
    found = find_attachments(Repository(base, progress), [str(base.digest)], progress)
    push = AttachmentPush([*filter(_is_signature, found)], destination)
    push.upload()
    push.attach()


def _is_signature(attachment: Attachment) -> bool:
    kind = str(attachment.manifest.fields.get("artifactType"))
    return kind.startswith(_SIGSTORE_BUNDLE) or (attachment.tag or "").endswith(".sig")
