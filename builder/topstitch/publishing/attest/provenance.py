"""SLSA provenance: https://slsa.dev/spec/v1.0/provenance"""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.metadata import version

from pydantic import TypeAdapter

from topstitch.oci.digest import hex_of
from topstitch.oci.manifest import Json
from topstitch.publishing.attest.attestation import (
    Attestation,
    AttestationKind,
    fingerprint,
    statement,
)
from topstitch.publishing.attest.release import CarriedPatch, GitSource, HashedFile, Release


@dataclass(frozen=True)
class Provenance:
    """The facts that `inspect` shows from a provenance document."""

    published: str
    source: GitSource | None
    summaries: dict[str, str]  # By the patch's name, as are the hashes.
    hashes: dict[str, str]
    wheels: tuple[HashedFile, ...]
    reproducible: bool


def write_provenance(
    release: Release,
    source: GitSource | None,
    time: str,
    recipe_files: Sequence[tuple[str, HashedFile]] = (),
) -> Attestation:
    """Build the SLSA provenance of a release: its base, recipe, patches, wheels and commit."""
    parameters: Json = {
        "recipe": release.recipe.name,
        "base": release.base,
        "platforms": release.platforms,
    }
    dependencies = [
        {
            "name": release.base,
            "digest": {"sha256": hex_of(release.base_digest)},
            "annotations": {"role": "base"},
        },
        {**release.recipe.to_json(), "annotations": {"role": "recipe"}},
        *({**file.to_json(), "annotations": {"role": role}} for role, file in recipe_files),
        *(entry for patch in release.patches for entry in _patch_dependencies(patch)),
        *({**wheel.to_json(), "annotations": {"role": "wheel"}} for wheel in release.wheels),
    ]
    # Git is left out, or committing the lock would make the next publish add a document.
    facts = fingerprint([parameters, dependencies])
    if source:
        parameters["source"] = {
            "repository": source.repository,
            "commit": source.commit,
            "dirty": source.dirty,
            "path": source.path,
        }
    if source and source.commit:
        dependencies.append(
            {
                "name": "source",
                **({"uri": f"git+{source.repository}"} if source.repository else {}),
                "digest": {"gitCommit": source.commit},
                "annotations": {"role": "source", "dirty": source.dirty},
            }
        )
    predicate = {
        "buildDefinition": {
            "buildType": "urn:topstitch:build:v1",
            "externalParameters": parameters,
            "internalParameters": {"reproducible": release.reproducible},
            "resolvedDependencies": dependencies,
        },
        "runDetails": {
            "builder": {
                "id": "urn:topstitch:builder",
                "version": {"topstitch": version("topstitch")},
            },
            "metadata": {"finishedOn": time},
        },
    }
    document = statement(release, "https://slsa.dev/provenance/v1", predicate)
    return Attestation(AttestationKind.PROVENANCE, document, facts)


def read_provenance(document: Json) -> Provenance:
    """Extract from a SLSA provenance document the facts that `inspect` shows."""
    definition = document["predicate"]["buildDefinition"]
    patches, wheels = (
        [each for each in definition["resolvedDependencies"] if each["annotations"]["role"] == role]
        for role in ("patch", "wheel")
    )
    return TypeAdapter(Provenance).validate_python(
        {
            "published": document["predicate"]["runDetails"]["metadata"]["finishedOn"],
            "source": definition["externalParameters"].get("source"),
            "summaries": {entry["name"]: entry["annotations"]["summary"] for entry in patches},
            "hashes": {entry["name"]: entry["digest"]["sha256"] for entry in patches},
            "wheels": [{"name": each["name"], **each["digest"]} for each in wheels],
            "reproducible": definition["internalParameters"]["reproducible"],
        }
    )


def _patch_dependencies(patch: CarriedPatch) -> list[Json]:
    """The `resolvedDependencies` entries for a patch's main file and its other files."""
    main, *others = patch.sources
    about = {
        "role": "patch",
        "file": main.name,
        "state": patch.state,
        "summary": patch.summary,
        "upstream": patch.upstream,
    }
    part = {"role": "patch-file", "patch": patch.name}
    return [
        {**main.to_json(), "name": patch.name, "annotations": about},
        *({**file.to_json(), "annotations": part} for file in others),
    ]
