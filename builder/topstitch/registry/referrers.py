"""The index that stands in for the referrers API where a registry lacks it."""

from collections.abc import Sequence

from topstitch.oci.digest import hex_of
from topstitch.oci.manifest import OCI_INDEX, Json, Manifest


def fallback_tag(subject: str) -> str:
    return f"sha256-{hex_of(subject)}"


def entries(index: Manifest | None) -> list[Json]:
    listed = index.fields.get("manifests") if index else None
    return [entry for entry in listed or [] if isinstance(entry, dict)]


def lists(index: Manifest | None, referrer: Manifest) -> bool:
    return any(entry.get("digest") == referrer.digest for entry in entries(index))


def with_referrers(index: Manifest | None, kept: list[Json], new: Sequence[Manifest]) -> Manifest:
    """The index with the entries in `kept`, and then one for each new manifest that it lacks."""
    added = [_entry(each) for each in dict.fromkeys(new) if not lists(index, each)]
    earlier = index.fields if index else {"schemaVersion": 2, "mediaType": OCI_INDEX}
    return Manifest.of({**earlier, "manifests": [*kept, *added]})


def _entry(referrer: Manifest) -> Json:
    fields = referrer.fields
    kind = fields.get("artifactType") or (fields.get("config") or {}).get("mediaType")
    described = {"artifactType": kind, "annotations": fields.get("annotations")}
    return referrer.descriptor.to_json() | {key: each for key, each in described.items() if each}
