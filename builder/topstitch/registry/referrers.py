"""The index that stands in for the referrers API where a registry lacks it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import compress

from topstitch.errors import OutsideError
from topstitch.oci.digest import hex_of
from topstitch.oci.image import HeldBackError
from topstitch.oci.manifest import OCI_INDEX, Descriptor, Json, Manifest
from topstitch.oci.parallel import in_parallel
from topstitch.oci.reference import Reference
from topstitch.progress import Progress

_INDEX_UPDATES = 10
_MOST_PARTS = 100


@dataclass(frozen=True)
class FallbackIndex:
    """Reads and extends the tagged indexes of one repository, through that repository's client."""

    origin: Reference
    read: Callable[[str], Manifest | None]
    write: Callable[[Manifest, str], object]
    may_hold: Callable[[str], bool]
    progress: Progress

    def parts(self, subject: str) -> list[Manifest]:
        """The index under the standard tag, and those that continue it."""
        found: list[Manifest] = []
        # Two at a time, since nearly always the first is there and the second is not.
        for start in range(0, _MOST_PARTS, 2):
            for part in in_parallel(self.read, [fallback_tag(subject, start + n) for n in (0, 1)]):
                if part is None:
                    return found
                found.append(part)
        return found

    def entries(self, subject: str) -> list[Json]:
        """List the descriptors of a subject's referrers, from all its tagged indexes."""
        return [entry for part in self.parts(subject) for entry in entries(part)]

    def add(self, manifests: Sequence[Manifest], parts: list[Manifest] | None = None) -> None:
        """Add manifests that share a subject to its index. Pass `parts` if already read."""
        subject = subject_of(manifests[0])
        parts = self.parts(subject) if parts is None else parts
        # Read back after writing, since another writer may have replaced the index meanwhile.
        for _ in range(_INDEX_UPDATES):
            new = [each for each in manifests if not any(lists(part, each) for part in parts)]
            if not new:
                return
            self._extend(subject, parts, new)
            try:
                parts = self.parts(subject)
            except HeldBackError:
                return
        raise OutsideError(
            f"the index {fallback_tag(subject)} in {self.origin} "
            "does not keep what is written to it",
            "Publish again when no other job is writing to this repository.",
        )

    def _extend(self, subject: str, parts: Sequence[Manifest], new: Sequence[Manifest]) -> None:
        """Rewrite a subject's tagged index with new referrers, dropping those that are gone."""
        tag, index = fallback_tag(subject), parts[0] if parts else None
        if index and not index.is_index:
            raise OutsideError(
                f"the tag {tag} in {self.origin} is not an index of referrers",
                "Delete that tag, and publish again.",
            )
        # A registry refuses an index that lists a manifest which a clean-up has deleted.
        digests = [Descriptor.from_json(each).digest for each in entries(index)]
        kept = list(compress(entries(index), in_parallel(self.may_hold, digests)))
        try:
            self.write(with_referrers(index, kept, new), tag)
        except OutsideError:
            # Registries disagree on the status for an immutable tag: 400, 403, 409 or 412.
            if index is None:
                raise
            further = fallback_tag(subject, len(parts))
            self.write(with_referrers(None, [], new), further)
            self.progress.warn(
                f"{self.origin} does not let the tag {tag} change, so {further} lists the new "
                "referrers. Other tools find them only if `sha256-*` tags may be overwritten"
            )


def subject_of(referrer: Manifest) -> str:
    """Return the digest of the image that a referrer is attached to."""
    return Descriptor.from_json(referrer.fields["subject"]).digest


def fallback_tag(subject: str, part: int = 0) -> str:
    """The tag of a subject's referrers index: the standard one, or that of a later `part`.

    Later parts list further referrers where the standard tag is immutable.
    """
    return f"sha256-{hex_of(subject)}" + (f".referrers-{part}" if part else "")


def entries(index: Manifest | None) -> list[Json]:
    """Return the descriptors that an index lists, or none if there is no index."""
    listed = index.fields.get("manifests") if index else None
    return [entry for entry in listed or [] if isinstance(entry, dict)]


def lists(index: Manifest | None, referrer: Manifest) -> bool:
    """Whether an index lists this referrer."""
    return any(entry.get("digest") == referrer.digest for entry in entries(index))


def with_referrers(index: Manifest | None, kept: list[Json], new: Sequence[Manifest]) -> Manifest:
    """The index with the entries in `kept`, and then one for each new manifest that it lacks."""
    added = [_entry(each) for each in dict.fromkeys(new) if not lists(index, each)]
    earlier = index.fields if index else {"schemaVersion": 2, "mediaType": OCI_INDEX}
    return Manifest.of({**earlier, "manifests": [*kept, *added]})


def _entry(referrer: Manifest) -> Json:
    """Return a referrer's entry for an index: its descriptor, artifact type and annotations."""
    fields = referrer.fields
    kind = fields.get("artifactType") or (fields.get("config") or {}).get("mediaType")
    described = {"artifactType": kind, "annotations": fields.get("annotations")}
    return referrer.descriptor.to_json() | {key: each for key, each in described.items() if each}
