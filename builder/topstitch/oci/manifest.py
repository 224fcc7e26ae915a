"""Manifests and indexes. Fetched ones stay verbatim, since their bytes are their identity."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from topstitch.errors import OutsideError
from topstitch.oci.digest import digest_of, hex_of
from topstitch.oci.shape import MANIFEST, Shape, type_errors

OCI_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
OCI_INDEX = "application/vnd.oci.image.index.v1+json"
OCI_CONFIG = "application/vnd.oci.image.config.v1+json"
OCI_LAYER = "application/vnd.oci.image.layer.v1.tar+gzip"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
DOCKER_INDEX = "application/vnd.docker.distribution.manifest.list.v2+json"
DOCKER_CONFIG = "application/vnd.docker.container.image.v1+json"
DOCKER_LAYER = "application/vnd.docker.image.rootfs.diff.tar.gzip"
MANIFEST_TYPES = (OCI_MANIFEST, OCI_INDEX, DOCKER_MANIFEST, DOCKER_INDEX)

# Registries refuse manifests past 4 MB; configs with a long history reach a few hundred kB.
LARGEST_DOCUMENT = 16 << 20

Json = dict[str, Any]


def to_json(document: object) -> bytes:
    """Serialise JSON canonically. All JSON that is hashed goes through this."""
    return json.dumps(document, sort_keys=True, separators=(",", ":")).encode()


def from_json(raw: bytes, what: str, shape: Shape | None = None) -> Json:
    """Parse a JSON object and check the types of its fields, or raise OutsideError."""
    try:
        document = json.loads(raw)
    except (ValueError, RecursionError):
        document = None
    if not isinstance(document, dict):
        raise OutsideError(f"{what} is not a JSON object", "Check that the name is an image's.")
    if misfit := next(type_errors(document, shape or {}), None):
        raise OutsideError(f"{what} is malformed: {misfit}", "Write or copy the image again.")
    return document


@dataclass(frozen=True)
class Descriptor:
    """The media type, digest and size by which a manifest points to content."""

    media_type: str
    digest: str
    size: int

    @classmethod
    def of(cls, media_type: str, data: bytes) -> Self:
        """Make the descriptor of these bytes."""
        return cls(media_type, digest_of(data), len(data))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        try:
            hex_of(fields["digest"])
            return cls(fields.get("mediaType") or "", fields["digest"], int(fields["size"]))
        except (KeyError, TypeError, ValueError):
            raise OutsideError(
                f"the image holds a malformed descriptor: {str(fields)[:200]}",
                "Check the image with `crane validate`.",
            ) from None

    def to_json(self) -> Json:
        return {"mediaType": self.media_type, "digest": self.digest, "size": self.size}


@dataclass(frozen=True)
class Manifest:
    """An image manifest or an index."""

    raw: bytes

    @classmethod
    def of(cls, document: Json) -> Self:
        """Make a manifest by serialising a JSON document."""
        return cls(to_json(document))

    @cached_property
    def digest(self) -> str:
        return digest_of(self.raw)

    @cached_property
    def fields(self) -> Json:
        """The manifest's JSON, parsed and checked for types."""
        return from_json(self.raw, f"manifest {self.digest}", MANIFEST)

    @property
    def is_index(self) -> bool:
        return "manifests" in self.fields

    @property
    def media_type(self) -> str:
        # Only the OCI format lets a manifest leave its own type out.
        return self.fields.get("mediaType") or (OCI_INDEX if self.is_index else OCI_MANIFEST)

    @property
    def is_oci(self) -> bool:
        """Whether the manifest has an OCI media type, rather than Docker's."""
        return self.media_type in (OCI_MANIFEST, OCI_INDEX)

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor(self.media_type, self.digest, len(self.raw))
