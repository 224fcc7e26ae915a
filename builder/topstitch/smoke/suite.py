"""The tests of one platform's image: the built-in one, the reproducers and the smoke tests."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from topstitch.oci.derive import with_config
from topstitch.plan.assembly import config_changes
from topstitch.plan.finishing import with_finished_packages
from topstitch.plan.patching import PatchedImage, PreparedImage
from topstitch.plan.plan import Plan
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import ContainerTest, Reproducer
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.serving.checks.prompts import check_prompt_files
from topstitch.smoke.arguments import refuse_dropped_arguments
from topstitch.smoke.built_in import BuiltInTest
from topstitch.smoke.commands import run_test
from topstitch.smoke.images import Images
from topstitch.smoke.mounts import covering_mount
from topstitch.smoke.profiles import profile_named
from topstitch.smoke.reproducers import BugState, reproduce
from topstitch.smoke.staging import StagedImage


@dataclass(frozen=True)
class TestRun:
    """A test's result, and the patch that it shows to be obsolete, if any."""

    __test__ = False

    result: TestResult
    obsolete: str | None = None  # The patch whose reproducer passes without it.


@dataclass(frozen=True)
class PlannedTest:
    """A test's name, and the function that runs it."""

    name: str
    run: Callable[[Images], TestRun]  # Reads none of the base's files, so any thread may call it.


def plan_tests(plan: Plan, patched: PatchedImage, finished: PreparedImage) -> list[PlannedTest]:
    """List the tests. Raises for a wrong profile or prompt file, before the image is loaded."""
    patched = with_finished_packages(patched, finished)
    built_in = BuiltInTest(plan, patched, finished.files)

    def run_built_in(images: Images) -> TestRun:
        return TestRun(built_in.run(images))

    planned = [PlannedTest(built_in.name, run_built_in)]
    own: list[tuple[str, ContainerTest, str | None]] = [
        *((f"reproducer of {p.name}", p.reproducer, p.name) for p in plan.patches if p.reproducer),
        *((t.name or f"smoke test {n}", t, None) for n, t in enumerate(plan.recipe.keys.smoke, 1)),
    ]
    config = with_config(patched.prepared.image, config_changes(plan.recipe, {})).config
    for name, test, patch in own:
        hidden = None
        if test.serve is not None:
            profile = profile_named(test.serve, plan.recipe)
            hidden = covering_mount(profile, patched)
            refuse_dropped_arguments(profile, config)
            check_prompt_files(test.checks)
        run = partial(_run_own, name, test, patch, plan.recipe, hidden)
        planned.append(PlannedTest(name, run))
    return planned


def _run_own(
    name: str,
    test: ContainerTest,
    patch: str | None,
    recipe: Recipe,
    hidden: str | None,
    images: Images,
) -> TestRun:
    """Run a recipe's smoke test or reproducer. A reproducer that passes runs on the base too.

    `hidden` is the error for a mount that hides patched files, which fails the test unrun.
    """
    if hidden:
        return TestRun(TestResult(name, TestOutcome.FAILED, hidden, image=images.patched.image_id))
    result = run_test(name, test, images.patched, recipe, images.unpatched)
    if not isinstance(test, Reproducer):
        return TestRun(result)
    if result.outcome is not TestOutcome.PASSED:
        return TestRun(replace(result, reason=f"on the patched image: {result.reason}"))
    return _on_the_base(result, test, patch, recipe, images.unpatched())


def _on_the_base(
    fixed: TestResult, reproducer: Reproducer, patch: str | None, recipe: Recipe, base: StagedImage
) -> TestRun:
    """Run a reproducer that passed on the patched image on the base, and combine both results."""
    before = reproduce(fixed.name, reproducer, base, recipe)
    outcome, reason = {
        BugState.SHOWS: (
            TestOutcome.PASSED,
            "the bug shows on the base and not on the patched image",
        ),
        BugState.GONE: (TestOutcome.PASSED, "it passes on the base too, so the patch is obsolete"),
        BugState.NOT_RUN: (TestOutcome.SKIPPED, f"on the base: {before.run.reason}"),
        BugState.OTHER_FAILURE: (
            TestOutcome.FAILED,
            f"on the base it fails ({before.run.reason}), but not with {reproducer.fails_with!r}",
        ),
    }[before.bug]
    is_gone = before.bug is BugState.GONE
    result = replace(
        fixed,
        outcome=outcome,
        reason=reason,
        log=before.run.log,
        seconds=fixed.seconds + before.run.seconds,
        how=f"{fixed.how}; it {'passes on the base too' if is_gone else 'fails on the base'}",
    )
    return TestRun(result, patch if is_gone else None)
