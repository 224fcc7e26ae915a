"""Say what a built image was made from and how it was tested, and attach that to it."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

from topstitch.errors import OutsideError, Problem
from topstitch.oci import labels
from topstitch.oci.image import HeldBackError
from topstitch.oci.parallel import in_background
from topstitch.oci.reference import LayoutReference
from topstitch.plan.assembly import BuiltImages
from topstitch.progress import Progress
from topstitch.publishing.attest.inputs import Inputs
from topstitch.publishing.attest.pedigree import write_pedigree
from topstitch.publishing.attest.provenance import write_provenance
from topstitch.publishing.attest.referrers import Referrers
from topstitch.publishing.attest.release import CarriedPatch, HashedFile, PassedTest, Release
from topstitch.publishing.attest.testing import write_tests
from topstitch.registry.repository import Repository
from topstitch.results.build import Result
from topstitch.secrets import public_link, without_credentials
from topstitch.store.layout import Layout


@contextmanager
def attesting(
    built: BuiltImages,
    result: Result,
    inputs: Inputs,
    store: Repository | Layout,
    progress: Progress,
) -> Iterator[None]:
    """Upload an image's attestations while the block pushes it, and attach them afterwards.

    Nothing is attached if the block raises.
    """
    release = _release(built, result, inputs)
    time = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
    attestations = [
        write_provenance(release, inputs.source, time, inputs.recipe_files),
        write_tests(release, _passed_tests(result)),
        write_pedigree(release),
    ]
    referrers = Referrers(store, built.images.root)
    upload = partial(referrers.upload, attestations, time)
    # A layout is written after the push: it has no latency, and a failure should leave nothing.
    uploaded = upload if isinstance(store, Layout) else in_background(upload).result
    yield
    try:
        referrers.attach(uploaded())
    except HeldBackError:
        progress.warn(
            "the registry holds back this digest's earlier attestations, so none was added; "
            "publish again when it has scanned them"
        )
    except OutsideError as error:
        advice = Problem(
            "the attestations could not be attached, so no tag has moved",
            "Mend that cause, and publish again. If the registry takes no OCI artifacts at all, "
            "set `attestations: false`.",
        )
        raise OutsideError.of([*error.problems, advice]) from error


def _passed_tests(result: Result) -> list[PassedTest]:
    """Describe the tests for attesting. Allowed findings go with the first, built-in test."""
    findings = (*result.findings, *(each for patch in result.patches for each in patch.findings))
    allowed = [str(finding) for finding in findings if finding.allowed]
    return [
        PassedTest(
            test.name,
            test.how,
            test.runner,
            test.node,
            test.devices,
            # What follows a warning's colon is the test's output, which is not published.
            (*(() if index else allowed), *(each.partition(": ")[0] for each in test.warnings)),
        )
        for index, test in enumerate(result.tests)
    ]


def _release(built: BuiltImages, result: Result, inputs: Inputs) -> Release:
    """Describe a built image, its base and its patches as attestations need them."""
    plan = built.plan
    target = plan.recipe.destination
    # Only the layout's own name is published, not this machine's path to it.
    image = f"oci:{target.folder.name}" if isinstance(target, LayoutReference) else target.name
    patches = [
        CarriedPatch(
            name=patch.name,
            state=outcome.state,
            summary=without_credentials(patch.summary),
            upstream=tuple(map(public_link, patch.upstream)),
            sources=inputs.patches[patch.name],
            is_backport=patch.origin is not None,
        )
        for patch, outcome in zip(plan.patches, result.patches, strict=True)
    ]
    wheels = [HashedFile(wheel.filename, wheel.sha256) for wheel in plan.locked_base.wheels]
    return Release(
        image=image,
        digest=built.images.digest,
        base=built.images.images[0].config.labels[labels.BASE_NAME],
        base_digest=plan.base.images.digest,
        platforms=tuple(str(each.platform) for each in built.images.images),
        recipe=inputs.recipe,
        patches=tuple(patches),
        wheels=tuple(dict.fromkeys(wheels)),
        reproducible=not plan.recipe.keys.run,
    )
