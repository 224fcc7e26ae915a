"""A CycloneDX document that gives the base as the image's ancestor, and the patches between."""

from urllib.parse import quote
from uuid import UUID, uuid5

from packaging.utils import canonicalize_name

from topstitch.edits.outcome import State
from topstitch.oci.digest import hex_of
from topstitch.oci.manifest import Json
from topstitch.publishing.attest.attestation import Attestation, AttestationKind, fingerprint
from topstitch.publishing.attest.release import CarriedPatch, HashedFile, Release

_SERIAL_NAMESPACE = UUID("5b0f1c0e-6f0d-4c57-9a53-7c1d2b8e4a10")


def write_pedigree(release: Release) -> Attestation:
    """Build the CycloneDX attestation that names a release's base and its applied patches."""
    pedigree: Json = {
        "ancestors": [_container(release.base, release.base_digest)],
        "patches": [_patch(patch) for patch in release.patches if patch.state == State.APPLIED],
    }
    if present := [patch.name for patch in release.patches if patch.state == State.PRESENT]:
        pedigree["notes"] = f"The base already holds: {', '.join(present)}"
    image = {**_container(release.image, release.digest), "bom-ref": "image", "pedigree": pedigree}
    wheels = [_wheel(wheel) for wheel in release.wheels]
    facts = fingerprint([pedigree, wheels, release.digest])
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid5(_SERIAL_NAMESPACE, facts).urn,
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "topstitch"}]},
            "component": image,
        },
        "components": wheels,
        # The base's own packages are not listed, and a scanner must not take them for absent.
        "compositions": [{"aggregate": "incomplete", "assemblies": ["image"]}],
    }
    return Attestation(AttestationKind.PEDIGREE, document, facts)


def _container(name: str, digest: str) -> Json:
    """A CycloneDX component for an image."""
    return {
        "type": "container",
        "name": name,
        "version": digest,
        "hashes": [{"alg": "SHA-256", "content": hex_of(digest)}],
    }


def _patch(patch: CarriedPatch) -> Json:
    """A CycloneDX pedigree entry for a patch, with the defect that it resolves."""
    issue = {
        "type": "defect",
        "name": patch.name,
        **({"description": patch.summary} if patch.summary else {}),
        "references": patch.upstream,
    }
    return {"type": "backport" if patch.is_backport else "unofficial", "resolves": [issue]}


def _wheel(wheel: HashedFile) -> Json:
    """A CycloneDX component for a wheel."""
    written, version = wheel.name.split("-")[:2]
    name = canonicalize_name(written)
    return {
        "type": "library",
        "name": name,
        "version": version,
        "purl": f"pkg:pypi/{name}@{quote(version)}?file_name={quote(wheel.name)}",
        "hashes": [{"alg": "SHA-256", "content": wheel.sha256}],
    }
