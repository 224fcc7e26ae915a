"""The base record: a base's index, manifests and configs, stored beside a published image.

The image holds the base's layers, so the two together are the whole base. Each document is kept
byte for byte, and is checked against the digest in the lock. This is a stored format, which
docs/formats.md describes.
"""

from collections.abc import Iterable
from functools import partial

from topstitch.errors import NotFoundError
from topstitch.oci.digest import hex_of
from topstitch.oci.image import EMPTY_BLOB, Blob, ImageSet
from topstitch.oci.manifest import LARGEST_DOCUMENT, OCI_MANIFEST, Descriptor, Manifest, from_json
from topstitch.registry.repository import Repository
from topstitch.store.layout import Layout

ARTIFACT_TYPE = "application/vnd.topstitch.base.v1"
_DOCUMENT = "application/vnd.topstitch.base-document.v1+json"


def record_tag(image_digest: str) -> str:
    """The tag of a published image's record. A tag keeps it from garbage collection."""
    return f"sha256-{hex_of(image_digest)}.base"


def record_store(store: Repository | Layout) -> Repository | Layout:
    """Where the records of a store's images are. A layout keeps them with its attestations."""
    return store.attachments if isinstance(store, Layout) else store


def write_record(base: ImageSet) -> tuple[Manifest, list[Blob]]:
    """The record's manifest and its blobs."""
    documents = [base.root.raw]
    documents += [raw for image in base.images for raw in (image.manifest.raw, image.config.raw)]
    blobs = [Blob.of(_DOCUMENT, raw) for raw in dict.fromkeys(documents)]
    manifest = {
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST,
        "artifactType": ARTIFACT_TYPE,
        "config": EMPTY_BLOB.descriptor.to_json(),
        "layers": [blob.descriptor.to_json() for blob in blobs],
    }
    return Manifest.of(manifest), [*blobs, EMPTY_BLOB]


class RecordedBase:
    """An `ImageSource` for a base: documents from its record, layers from the published image."""

    def __init__(self, store: Repository | Layout, image_digest: str):
        """Raise NotFoundError if that image has no record."""
        self.origin = store.origin
        self.part, self.read_ahead = store.part, store.read_ahead
        self._store, records = store, record_store(store)
        listed = records.manifest(record_tag(image_digest)).fields.get("layers") or []
        self._documents = {
            descriptor.digest: partial(records.blob, descriptor)
            for descriptor in map(Descriptor.from_json, listed)
            if descriptor.size <= LARGEST_DOCUMENT
        }

    def manifest(self, tag_or_digest: str | None) -> Manifest:
        """Return a manifest from the base's record, or raise NotFoundError."""
        if tag_or_digest is None or tag_or_digest not in self._documents:
            raise NotFoundError(f"the base record lacks the manifest {tag_or_digest}")
        return Manifest(b"".join(self._documents[tag_or_digest]()))

    def blob(self, descriptor: Descriptor) -> Iterable[bytes]:
        """Return a blob's chunks: from the record if it has them, else from the published image."""
        document = self._documents.get(descriptor.digest)
        return document() if document else self._store.blob(descriptor)


def recorded_layers(documents: Iterable[Blob]) -> set[str]:
    """The digests of the base's layers, from the blobs of its record."""
    small = (blob for blob in documents if blob.descriptor.size <= LARGEST_DOCUMENT)
    parsed = (from_json(b"".join(blob.chunks()), "a document of the base record") for blob in small)
    layers = (layer for document in parsed for layer in document.get("layers") or [])
    return {Descriptor.from_json(layer).digest for layer in layers}
