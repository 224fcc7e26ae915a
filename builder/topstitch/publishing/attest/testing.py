"""What an image passed, as an in-toto test result; or the statement that it was not tested."""

from collections.abc import Sequence
from dataclasses import asdict

from pydantic import TypeAdapter

from topstitch.oci.manifest import Json
from topstitch.publishing.attest.attestation import (
    Attestation,
    AttestationKind,
    fingerprint,
    statement,
)
from topstitch.publishing.attest.release import PassedTest, Release

_TEST_RESULT = "https://in-toto.io/attestation/test-result/v0.1"
# A type of its own: a test result can only pass, warn or fail, and a policy may accept a warning.
_UNTESTED = "urn:topstitch:untested:v1"


def write_tests(release: Release, tests: Sequence[PassedTest]) -> Attestation:
    """Build the attestation of the passed tests or, with none, that the image is untested."""
    if not tests:
        document = statement(release, _UNTESTED, {"result": "UNTESTED", "tested": False})
        return Attestation(AttestationKind.UNTESTED, document, fingerprint(_UNTESTED))
    described = {"tests": [_described(test) for test in tests]}
    predicate = {
        "result": "PASSED",
        "passedTests": [test.name for test in tests],
        # The recipe defines the smoke tests, and the patches their reproducers.
        "configuration": [
            {**release.recipe.to_json(), "annotations": described},
            *(
                {**file.to_json(), "annotations": {"patch": patch.name}}
                for patch in release.patches
                for file in patch.sources
            ),
        ],
    }
    document = statement(release, _TEST_RESULT, predicate)
    return Attestation(AttestationKind.TESTS, document, fingerprint(predicate))


def _described(test: PassedTest) -> Json:
    """Convert a passed test to JSON, leaving out its empty fields."""
    return {key: value for key, value in asdict(test).items() if value or key == "how"}


def read_tests(document: Json) -> tuple[PassedTest, ...]:
    """The tests in a test result document. Raises ValueError unless it says that they passed."""
    predicate = document["predicate"]
    if predicate["result"] != "PASSED":
        raise ValueError("the tests did not pass")
    described = predicate["configuration"][0]["annotations"]["tests"]
    return TypeAdapter(tuple[PassedTest, ...]).validate_python(described)
