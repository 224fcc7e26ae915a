"""A document about an image, and the in-toto statement that most of them are."""

from dataclasses import dataclass
from enum import StrEnum

from topstitch.oci.digest import digest_of, hex_of
from topstitch.oci.manifest import Json, to_json
from topstitch.publishing.attest.release import Release

IN_TOTO = "application/vnd.in-toto+json"
CYCLONEDX = "application/vnd.cyclonedx+json"


class AttestationKind(StrEnum):
    """The kinds of attestation, as stored. A document whose meaning changes gets a new version."""

    PROVENANCE = "provenance.v1"
    TESTS = "tests.v1"
    UNTESTED = "untested.v1"
    PEDIGREE = "pedigree.v1"

    @property
    def media_type(self) -> str:
        return CYCLONEDX if self is AttestationKind.PEDIGREE else IN_TOTO


@dataclass(frozen=True)
class Attestation:
    """A document about an image, ready to be attached to it."""

    kind: AttestationKind
    document: Json
    # A hash of the facts, without time and commit, so that a repeated document is recognised.
    fingerprint: str


def fingerprint(facts: object) -> str:
    """Hash an attestation's facts, so that the same one is not attached twice."""
    return digest_of(to_json(facts))


def statement(release: Release, predicate_type: str, predicate: Json) -> Json:
    """Wrap a predicate in an in-toto statement about the released image."""
    return {
        "_type": "https://in-toto.io/Statement/v1",
        "subject": [{"name": release.image, "digest": {"sha256": hex_of(release.digest)}}],
        "predicateType": predicate_type,
        "predicate": predicate,
    }
