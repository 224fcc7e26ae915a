"""Attestations stored as the OCI referrers of an image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from topstitch.errors import NotFoundError, OutsideError
from topstitch.oci.copying import put_blobs
from topstitch.oci.digest import DIGEST, hex_of
from topstitch.oci.image import EMPTY_BLOB, Blob
from topstitch.oci.manifest import (
    LARGEST_DOCUMENT,
    OCI_MANIFEST,
    Descriptor,
    Json,
    Manifest,
    from_json,
    to_json,
)
from topstitch.oci.parallel import in_parallel
from topstitch.publishing.attest.attestation import Attestation, AttestationKind
from topstitch.publishing.attest.layout_referrers import LayoutReferrers
from topstitch.publishing.pushing import digests_of
from topstitch.registry.repository import Repository
from topstitch.store.layout import Layout

_KIND = "topstitch.attestation"
_FINGERPRINT = "topstitch.fingerprint"
_CREATED = "org.opencontainers.image.created"


@dataclass(frozen=True)
class AttachedDocument:
    """An attestation that is attached to an image, as its annotations describe it."""

    kind: AttestationKind
    digest: str  # Of its manifest.
    fingerprint: str
    created: str


class Referrers:
    """Lists, reads and attaches the attestations of one image."""

    def __init__(self, store: Repository | Layout, subject: Manifest):
        self._store = LayoutReferrers(store.folder, subject) if isinstance(store, Layout) else store
        self._subject = subject

    def attached(self) -> list[AttachedDocument]:
        """The image's attestations, newest first. What other tools attached is left out."""
        found = []
        for entry in self._store.referrers(self._subject.digest):
            if not DIGEST.fullmatch(digest := str(entry.get("digest"))):
                continue
            notes = entry.get("annotations") or self._annotations(digest)
            if notes.get(_KIND) in list(AttestationKind):
                marks = (str(notes.get(name, "")) for name in (_FINGERPRINT, _CREATED))
                found.append(AttachedDocument(AttestationKind(notes[_KIND]), digest, *marks))
        return sorted(found, key=lambda each: each.created, reverse=True)

    def upload(self, attestations: Sequence[Attestation], time: str) -> list[Manifest]:
        """Push the documents that say something new, and return their manifests for `attach`."""
        attached = self.attached()
        blobs, manifests = [EMPTY_BLOB], []
        said = in_parallel(partial(self._says_already, attached), attestations)
        for new, is_said in zip(attestations, said, strict=True):
            if not is_said:
                document = Blob.of(new.kind.media_type, to_json(new.document))
                blobs.append(replace(document, is_new=True))
                manifests.append(self._manifest(new, blobs[-1], time))
        if manifests:
            put_blobs(blobs, self._store)
        return manifests

    def attach(self, manifests: Sequence[Manifest]) -> None:
        """Push these attestation manifests as referrers of the image."""
        if manifests:
            self._store.put_referrers(manifests)

    def read(self, attached: AttachedDocument) -> Json:
        """Fetch an attestation's document, and check that it is about this image.

        Raises KeyError, TypeError or ValueError for a document of another shape.
        """
        (layer,) = map(Descriptor.from_json, self._store.manifest(attached.digest).fields["layers"])
        if layer.size > LARGEST_DOCUMENT:
            raise OutsideError(f"it is past the limit of {LARGEST_DOCUMENT >> 20} MiB")
        document = from_json(b"".join(self._store.blob(layer)), "its document")
        if document["subject"][0]["digest"]["sha256"] != hex_of(self._subject.digest):
            raise OutsideError("it speaks of another image")
        return document

    def _says_already(self, attached: Sequence[AttachedDocument], new: Attestation) -> bool:
        """Whether a stored attestation makes the new one redundant.

        It does if it has the same fingerprint, or records tests while the new one says untested.
        """
        same = [
            old for old in attached if (old.kind, old.fingerprint) == (new.kind, new.fingerprint)
        ]
        if new.kind is AttestationKind.UNTESTED:
            same += [old for old in attached if old.kind is AttestationKind.TESTS]
        # A registry's clean-up can delete a manifest and leave it listed.
        return any(digests_of([old.digest for old in same], self._store).values())

    def _annotations(self, digest: str) -> Json:
        """Fetch a manifest's annotations, for registries whose listings leave them out."""
        try:
            return self._store.manifest(digest).fields.get("annotations") or {}
        except NotFoundError:
            return {}

    def _manifest(self, attestation: Attestation, blob: Blob, time: str) -> Manifest:
        """Build the OCI artifact manifest that attaches one attestation to the image."""
        kind, document = attestation.kind, attestation.document
        notes = {_KIND: kind, _FINGERPRINT: attestation.fingerprint, _CREATED: time}
        if "predicateType" in document:
            notes["in-toto.io/predicate-type"] = document["predicateType"]
        # `oras pull` writes only the layers that have a title.
        title = {"org.opencontainers.image.title": f"{kind}.json"}
        manifest = {
            "schemaVersion": 2,
            "mediaType": OCI_MANIFEST,
            "artifactType": kind.media_type,
            "config": EMPTY_BLOB.descriptor.to_json(),
            "layers": [{**blob.descriptor.to_json(), "annotations": title}],
            "subject": self._subject.descriptor.to_json(),
            "annotations": notes,
        }
        return Manifest.of(manifest)
