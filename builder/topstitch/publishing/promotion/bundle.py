"""Bundles: a published image with its attachments, as an OCI layout in one tar file.

This is a stored format, which docs/formats.md describes. A change that an earlier release would
misread needs a new version, and every version stays readable.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from topstitch.errors import InputError, OutsideError, Place, TopstitchError
from topstitch.files.atomic import write_atomically
from topstitch.files.guard import checksums_now
from topstitch.oci.digest import digest_of, short
from topstitch.oci.image import Blob, read_images
from topstitch.oci.manifest import OCI_INDEX, Descriptor, Json, Manifest, to_json
from topstitch.oci.reference import Reference, check_tag
from topstitch.progress import Progress, metered
from topstitch.publishing.attachments import Attachment, blobs_of
from topstitch.publishing.promotion.published_image import PublishedImage
from topstitch.store.layout import LAYOUT_MARKER, REF_NAME
from topstitch.store.layout_tar import TAR_END, LayoutTar, blob_path, tar_member

_VERSION = "1"
_BUNDLE = "topstitch.bundle"
_IMAGE = "topstitch.image"
_DIGEST = "topstitch.digest"
_TESTED = "topstitch.tested"
_FLOATING_TAGS = "topstitch.floating-tags"
_LAYER_INDEX = "topstitch.layer-index"
_ABSENT_LAYERS = "topstitch.absent-layers"


def write_bundle(image: PublishedImage, file: Path, progress: Progress, *, force: bool) -> None:
    """Write the whole file or nothing. The same image and attachments give the same bytes."""
    as_read = checksums_now([file])
    if file.exists() and not force and not _is_bundle(file):
        raise InputError(
            "this exists already, and is not a bundle",
            "Name another file, or pass --force to replace a file.",
            Place(file),
        )
    write_atomically(file, _tar(image, progress), as_read)


def read_bundle(file: Path, progress: Progress) -> PublishedImage:
    """Open a bundle, checking every byte first so that a damaged one causes no write."""
    if not file.is_file():
        raise InputError("there is no such bundle", "Correct the path.", Place(file))
    try:
        tar = LayoutTar(file)
        index = Manifest(tar.document("index.json"))
        _require_known_version(index, file)
        tar.verify(progress)
        # No digest covers a layout's index.json, so a bundle holds a copy under its digest.
        if tar.size_of(digest_of(index.raw)) is None:
            raise ValueError("its index.json has changed")
        image = _described(index, tar)
        _require_blobs(image, tar)
    except (OutsideError, ValueError) as error:
        cause = error.problems[0].message if isinstance(error, OutsideError) else error
        raise InputError(
            f"the bundle is damaged, so nothing was written: {cause}",
            "Copy the file again, uncompressed, or make it again with `topstitch promote`.",
            Place(file),
        ) from error
    return image


def _tar(image: PublishedImage, progress: Progress) -> Iterator[bytes]:
    """Stream the bytes of an image's bundle."""
    index, images, attachments = _index(image), image.images, image.attachments()
    manifests = [index, images.root, *(each.manifest for each in images.images)]
    manifests += [each.manifest for each in attachments]
    blobs = [Blob.of(each.media_type, each.raw) for each in manifests]
    blobs += [blob for each in attachments for blob in each.blobs]
    blobs += [blob for each in images.images for blob in each.blobs]
    for name, data in (("oci-layout", LAYOUT_MARKER), ("index.json", index.raw)):
        yield from tar_member(name, len(data), [data])
    written = set(image.absent_layers)
    for blob in blobs:
        digest, size = blob.descriptor.digest, blob.descriptor.size
        if digest not in written:
            written.add(digest)
            chunks = metered(blob.chunks(), progress, f"Writing {short(digest)}", size)
            yield from tar_member(blob_path(digest), size, chunks)
    yield TAR_END


def _index(image: PublishedImage) -> Manifest:
    """A bundle's index.json: the image's tags and attachments, and annotations about it."""

    def entry(manifest: Manifest, tag: str | None) -> Json:
        """Return a manifest's entry for index.json, with its tag if it has one."""
        return manifest.descriptor.to_json() | ({"annotations": {REF_NAME: tag}} if tag else {})

    notes = {
        _BUNDLE: _VERSION,
        _IMAGE: image.name.name,
        _DIGEST: image.images.digest,
        _TESTED: str(image.tested).lower(),
        _FLOATING_TAGS: " ".join(image.floating_tags),
        _LAYER_INDEX: image.layer_index,
        _ABSENT_LAYERS: " ".join(sorted(image.absent_layers)),
    }
    entries = [entry(image.images.root, tag) for tag in image.tags]
    entries += [entry(each.manifest, each.tag) for each in image.attachments()]
    annotations = {name: value for name, value in notes.items() if value}
    fields = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": entries}
    return Manifest(to_json({**fields, "annotations": annotations}))


def _described(index: Manifest, tar: LayoutTar) -> PublishedImage:
    """The image that a bundle's index.json describes. Raises ValueError if it is incomplete."""
    notes = {name: value for name, value in index.fields["annotations"].items() if value}
    if lacking := [name for name in (_IMAGE, _DIGEST, _TESTED) if name not in notes]:
        raise ValueError(f"its index.json lacks {lacking[0]}")
    tags, attachments = list[str](), []
    for entry in index.fields.get("manifests") or []:
        digest = Descriptor.from_json(entry).digest
        tag = (entry.get("annotations") or {}).get(REF_NAME)
        if digest == notes[_DIGEST]:
            tags.append(check_tag(tag or ""))
        else:
            manifest = tar.manifest(digest)
            attachments.append(
                Attachment(manifest, blobs_of(manifest, tar), tag and check_tag(tag))
            )
    if not tags:
        raise ValueError("it lists no image")
    return PublishedImage(
        name=Reference.parse(notes[_IMAGE]),
        images=read_images(tar, tar.manifest(notes[_DIGEST])),
        tags=tuple(tags),
        floating_tags=tuple(notes.get(_FLOATING_TAGS, "").split()),
        tested=notes[_TESTED] == "true",
        attachments=lambda: attachments,
        layer_index=notes.get(_LAYER_INDEX),
        absent_layers=frozenset(notes.get(_ABSENT_LAYERS, "").split()),
    )


def _require_known_version(index: Manifest, file: Path) -> None:
    """Raise unless an archive's index marks it as a bundle of the version that is read here."""
    version = (index.fields.get("annotations") or {}).get(_BUNDLE)
    if version is None:
        raise InputError(
            "this is an image archive, but not a bundle",
            "Make a bundle with `topstitch promote RECIPE FILE.tar`.",
            Place(file),
        )
    if version != _VERSION:
        message = f"this bundle has version {version!r}, and this Topstitch reads {_VERSION}"
        raise InputError(message, "Upgrade Topstitch.", Place(file))


def _require_blobs(image: PublishedImage, tar: LayoutTar) -> None:
    """Raise ValueError unless the bundle holds each blob that it does not declare absent."""
    layers = image.layer_blobs()
    if not image.absent_layers <= layers.keys():
        raise ValueError("it leaves out a layer that the image does not have")
    for blob in (*layers.values(), *(blob for each in image.attachments() for blob in each.blobs)):
        digest = blob.descriptor.digest
        if digest not in image.absent_layers and tar.size_of(digest) != blob.descriptor.size:
            raise ValueError(f"it lacks the blob {digest}")


def _is_bundle(file: Path) -> bool:
    with suppress(TopstitchError, ValueError):
        _require_known_version(Manifest(LayoutTar(file).document("index.json")), file)
        return True
    return False
