"""Stage a built image in the runner, and run every test on it by its ID."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from topstitch.plan.assembly import Built
from topstitch.plan.patching import Patched
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import Reproducer, SmokeTest
from topstitch.results.build import Result
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.runners.runner import NoRunnerError
from topstitch.serving.prompts import check_prompt_files
from topstitch.smoke import built_in
from topstitch.smoke.commands import run_test
from topstitch.smoke.descriptions import describe_built_in
from topstitch.smoke.profiles import profile_named
from topstitch.smoke.reproducers import Bug, reproduce
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.staging import StagedImage, stage, stage_built, tag_locally


@dataclass(frozen=True)
class _PlatformRun:
    tests: list[TestResult]
    obsolete: set[str]


def run_gate(built: Built, lazy_runner: LazyRunner, progress: Progress) -> Result:
    result = built.result
    _check_serving_inputs(built)
    try:
        runner = lazy_runner.get()
    except NoRunnerError as error:
        reason = error.problems[0].message
        skipped = (TestResult(name, TestOutcome.SKIPPED, reason) for name in _test_names(built))
        return replace(result, tests=tuple(skipped), error=error)
    staged_images = stage_built(runner, built)
    tag_locally(staged_images, built)
    tests: list[TestResult] = []
    obsolete = {patch.name for patch in built.plan.patches}
    for staged, patched in zip(staged_images, built.plan.platforms, strict=True):
        run = _test_platform(built, patched, staged, progress)
        suffix = f" [{staged.platform}]" if len(staged_images) > 1 else ""
        tests += [replace(test, name=test.name + suffix) for test in run.tests]
        obsolete &= run.obsolete
    for name in sorted(obsolete):
        progress.warn(f"{name} is obsolete: its reproducer passes on the unpatched base")
    patches = tuple(replace(patch, obsolete=patch.name in obsolete) for patch in result.patches)
    return replace(result, patches=patches, tests=tuple(tests))


def _check_serving_inputs(built: Built) -> None:
    """Before an image of many gigabytes is loaded, and a server takes minutes to start."""
    recipe = built.plan.recipe
    reproducers = (patch.reproducer for patch in built.plan.patches if patch.reproducer)
    for test in (*reproducers, *recipe.keys.smoke):
        if test.serve is not None:
            profile_named(test.serve, recipe)
            check_prompt_files(test.checks)


def _test_platform(
    built: Built, patched: Patched, staged: StagedImage, progress: Progress
) -> _PlatformRun:
    recipe = built.plan.recipe
    progress.step(f"Testing: {built_in.NAME}")
    prepared = patched.prepared
    live = built_in.check_live(
        staged, prepared.python, patched.files, patched.live_targets, prepared.versions
    )
    run = _PlatformRun([replace(live, how=describe_built_in(built.result))], set())
    unpatched = cache(partial(stage, staged.runner, prepared.image, recipe))
    for patch in built.plan.patches:
        if patch.reproducer:
            progress.step(f"Testing: {_reproducer_name(patch)}")
            test, bug = _test_reproducer(patch, patch.reproducer, staged, unpatched, recipe)
            run.tests.append(test)
            run.obsolete.update([patch.name] if bug is Bug.GONE else [])
    for index, smoke in enumerate(recipe.keys.smoke):
        progress.step(f"Testing: {_smoke_name(index, smoke)}")
        run.tests.append(run_test(_smoke_name(index, smoke), smoke, staged, recipe))
    return run


def _test_reproducer(
    patch: Patch,
    reproducer: Reproducer,
    staged: StagedImage,
    unpatched: Callable[[], StagedImage],
    recipe: Recipe,
) -> tuple[TestResult, Bug]:
    name = _reproducer_name(patch)
    fixed = run_test(name, reproducer, staged, recipe)
    if fixed.outcome is not TestOutcome.PASSED:
        return replace(fixed, reason=f"on the patched image: {fixed.reason}"), Bug.NOT_RUN
    before = reproduce(name, reproducer, unpatched(), recipe)
    outcome, reason = {
        Bug.SHOWS: (TestOutcome.PASSED, "the bug shows on the base and not on the patched image"),
        Bug.GONE: (TestOutcome.PASSED, "it passes on the base too, so the patch is obsolete"),
        Bug.NOT_RUN: (TestOutcome.SKIPPED, f"on the base: {before.run.reason}"),
        Bug.OTHER_FAILURE: (
            TestOutcome.FAILED,
            f"on the base it fails ({before.run.reason}), but not with {reproducer.fails_with!r}",
        ),
    }[before.bug]
    seconds = fixed.seconds + before.run.seconds
    on_base = "passes on the base too" if before.bug is Bug.GONE else "fails on the base"
    how = f"{fixed.how}; it {on_base}"
    return TestResult(name, outcome, reason, before.run.log, seconds, how), before.bug


def _test_names(built: Built) -> list[str]:
    return [
        built_in.NAME,
        *(_reproducer_name(patch) for patch in built.plan.patches if patch.reproducer),
        *(_smoke_name(*numbered) for numbered in enumerate(built.plan.recipe.keys.smoke)),
    ]


def _reproducer_name(patch: Patch) -> str:
    return f"reproducer of {patch.name}"


def _smoke_name(index: int, test: SmokeTest) -> str:
    return test.name or f"smoke test {index + 1}"
