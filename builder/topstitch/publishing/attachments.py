"""Find and copy what is stored beside an image: attestations, signatures and the base record."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Protocol

from topstitch.errors import NotFoundError
from topstitch.oci.artifact_types import RefusedTypeError, is_attestation, with_common_types
from topstitch.oci.copying import put_blobs
from topstitch.oci.digest import hex_of
from topstitch.oci.image import Blob, ImageDestination, ImageSource
from topstitch.oci.manifest import OCI_CONFIG, Descriptor, Json, Manifest, to_json
from topstitch.oci.parallel import in_background, in_parallel
from topstitch.progress import Progress
from topstitch.publishing.pushing import digests_of
from topstitch.registry.repository import Repository

# The tags `sha256-HEX.SUFFIX`: cosign's older forms, and the base record.
_COSIGN_SUFFIXES = (".sig", ".att")
_SUFFIXES = (*_COSIGN_SUFFIXES, ".sbom", ".base")


class AttachmentSource(ImageSource, Protocol):
    """A store in which attachments can be looked up by subject and by tag."""

    def referrers(self, subject: str, /) -> list[Json]:
        """The descriptors of the manifests whose subject is this digest."""

    def digest_of(self, tag_or_digest: str) -> str | None:
        """Return the digest of a manifest, or None if the store lacks it."""


@dataclass(frozen=True)
class Attachment:
    """A manifest that is found by its subject, by its tag, or from an index that lists it."""

    manifest: Manifest
    blobs: tuple[Blob, ...]
    tag: str | None = None

    @property
    def subject(self) -> str | None:
        """The digest that the manifest refers to, if it is an OCI referrer."""
        subject = self.manifest.fields.get("subject")
        return Descriptor.from_json(subject).digest if subject else None

    @property
    def digests(self) -> set[str]:
        """The digests that the attachment may be stored under.

        Topstitch's own artifacts have a second form, for registries that refuse their types.
        """
        common = [with_common_types(self.manifest)] if _is_own(self.manifest) else []
        return {each.digest for each in (self.manifest, *common)}


def read_attachment(source: ImageSource, name: str, tag: str | None = None) -> list[Attachment]:
    """Read a manifest by tag or digest. For an index, the manifests in it come first."""
    manifest = source.manifest(name)
    children = map(Descriptor.from_json, manifest.fields.get("manifests") or [])
    below = [each for child in children for each in read_attachment(source, child.digest)]
    return [*below, Attachment(manifest, blobs_of(manifest, source), tag)]


def blobs_of(manifest: Manifest, source: ImageSource) -> tuple[Blob, ...]:
    """A manifest's config and layers, as blobs that are read on demand."""
    listed = filter(None, [manifest.fields.get("config"), *(manifest.fields.get("layers") or [])])
    descriptors = map(Descriptor.from_json, listed)
    return tuple(Blob(each, partial(source.blob, each), source.origin) for each in descriptors)


def find_attachments(
    source: AttachmentSource, subjects: Iterable[str], progress: Progress
) -> list[Attachment]:
    """Everything attached to these digests or to their attachments, each after its subject."""

    def read_referrer(digest: str) -> list[Attachment]:
        """Read an attachment and those attached to it in turn. Warn if it has been deleted."""
        further = in_background(partial(referrers_of, digest))
        try:
            return [*read_attachment(source, digest), *further.result()]
        except NotFoundError:
            progress.warn(f"the attachment {digest} is listed, but has been deleted")
            return []

    def referrers_of(subject: str) -> list[Attachment]:
        """Read all attachments of one subject, in parallel."""
        digests = dict.fromkeys(Descriptor.from_json(e).digest for e in source.referrers(subject))
        return [each for found in in_parallel(read_referrer, digests) for each in found]

    def read_tagged(tag: str) -> list[Attachment]:
        """Read the attachment under a tag, or nothing if there is no such tag."""
        return read_attachment(source, tag, tag) if source.digest_of(tag) else []

    searches = []
    for subject in subjects:
        searches.append(partial(referrers_of, subject))
        searches += [partial(read_tagged, f"sha256-{hex_of(subject)}{s}") for s in _SUFFIXES]
    return [each for found in in_parallel(lambda search: search(), searches) for each in found]


class AttachmentPush:
    """Copies attachments to a repository, in two steps so that the first overlaps other work."""

    def __init__(self, attachments: Sequence[Attachment], destination: Repository):
        self._attachments, self._destination = attachments, destination
        self._missing: list[Attachment] = []

    def upload(self) -> None:
        """Push the blobs of the attachments that the repository lacks."""
        destination = self._destination
        subjects = [*{each.subject for each in self._attachments if each.subject}]
        listings = in_background(lambda: in_parallel(destination.referrers, subjects))
        # A new image's referrers are nearly always absent, so their blobs will be asked about.
        referred = (blob for each in self._attachments if each.subject for blob in each.blobs)
        destination.look_ahead(blobs=[blob.descriptor for blob in referred])
        names = [each.tag or each.manifest.digest for each in self._attachments]
        stored = digests_of(names, destination)
        absent = []
        for name, each in zip(names, self._attachments, strict=True):
            if stored[name] not in (None, *each.digests) and name.endswith(_COSIGN_SUFFIXES):
                each = _merged(each, destination)
            if stored[name] not in each.digests:
                absent.append(each)
        blobs = {blob.descriptor.digest: blob for each in absent for blob in each.blobs}
        put_blobs([*blobs.values()], destination)
        listed = {entry.get("digest") for listing in listings.result() for entry in listing}
        # A push that was cut may have stored a referrer and not yet listed it.
        unlisted = [e for e in self._attachments if e.subject and not e.digests & listed]
        self._missing = [*absent, *(each for each in unlisted if each not in absent)]

    def attach(self) -> None:
        """Push the manifests. Their subjects must be in the repository by now."""
        destination = self._destination
        for each in self._missing:
            if not (each.tag or each.subject):
                destination.put_manifest(each.manifest)
        tagged = [each for each in self._missing if each.tag]
        tagging = in_background(lambda: in_parallel(partial(put_tagged, destination), tagged))
        referrers = [each for each in self._missing if each.subject and not each.tag]
        for _, siblings in groupby(referrers, key=lambda each: each.subject):
            destination.put_referrers([each.manifest for each in siblings])
        tagging.result()


def put_tagged(destination: ImageDestination, attachment: Attachment) -> None:
    """Push an attachment's manifest under its tag, with common types if its own are refused."""
    try:
        destination.put_manifest(attachment.manifest, attachment.tag)
    except RefusedTypeError:
        if not _is_own(attachment.manifest):
            raise
        destination.put_manifest(with_common_types(attachment.manifest), attachment.tag)


def _is_own(manifest: Manifest) -> bool:
    """Whether a manifest is an artifact that Topstitch wrote."""
    kind = str(manifest.fields.get("artifactType"))
    return is_attestation(manifest) or kind.startswith("application/vnd.topstitch.")


def _merged(new: Attachment, destination: Repository) -> Attachment:
    """Join an attachment with the one that has its tag in the destination.

    cosign keeps all signatures of a digest as the layers of one manifest, so replacing that
    manifest would delete those that were made in the destination.
    """
    old = destination.manifest(new.tag)
    theirs, ours = (each.fields.get("layers") or [] for each in (old, new.manifest))
    if all(layer in ours for layer in theirs):
        return new
    if not (added := [layer for layer in ours if layer not in theirs]):
        return Attachment(old, (), new.tag)
    layers = [*theirs, *added]
    rootfs = {"type": "layers", "diff_ids": [layer["digest"] for layer in layers]}
    config = Blob.of(OCI_CONFIG, to_json({"architecture": "", "os": "", "rootfs": rootfs}))
    manifest = Manifest.of({**old.fields, "config": config.descriptor.to_json(), "layers": layers})
    return Attachment(manifest, (*new.blobs, config), new.tag)
