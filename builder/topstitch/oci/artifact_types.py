"""Topstitch's artifacts under common media types, for registries that list the types they take.

GitLab's registry checks the artifact type, the config's type and each layer's. The real types
move into an annotation, so that a reader can put them back.
"""

from topstitch.errors import OutsideError
from topstitch.oci.manifest import Json, Manifest

_COMMON_CONFIG = "application/vnd.unknown.config.v1+json"
_COMMON_LAYER = "application/vnd.oci.image.layer.v1.tar"
_REAL_TYPE = "topstitch.media-type"


class RefusedTypeError(OutsideError):
    """A registry refused an artifact's manifest as invalid, which its types can cause."""


def is_attestation(manifest: Manifest) -> bool:
    """Whether a manifest is one of Topstitch's attestations.

    Only these may be given common types: other tools find their artifacts by type.
    """
    return "topstitch.attestation" in (manifest.fields.get("annotations") or {})


def with_common_types(manifest: Manifest) -> Manifest:
    """Give an artifact's manifest common media types, and move the real ones to annotations."""
    fields = _with_common_type(manifest.fields, "artifactType", _COMMON_CONFIG)
    fields["config"] = {**fields["config"], "mediaType": _COMMON_CONFIG}
    fields["layers"] = [
        _with_common_type(each, "mediaType", _COMMON_LAYER) for each in fields["layers"]
    ]
    return Manifest.of(fields)


def with_real_types(manifest: Manifest) -> Json:
    """The manifest's fields, with the artifact type and layer types that it was written with."""
    layers = [_restored(each, "mediaType") for each in manifest.fields.get("layers") or []]
    return {**_restored(manifest.fields, "artifactType"), "layers": layers}


def _with_common_type(fields: Json, key: str, common: str) -> Json:
    """Replace a media type with a common one, and keep the real one in an annotation."""
    notes = {_REAL_TYPE: fields[key], **(fields.get("annotations") or {})}
    return {**fields, key: common, "annotations": notes}


def _restored(fields: Json, key: str) -> Json:
    """Put back the real media type that `_with_common_type` kept in an annotation."""
    notes = dict(fields.get("annotations") or {})
    return {**fields, key: notes.pop(_REAL_TYPE, fields.get(key)), "annotations": notes}
