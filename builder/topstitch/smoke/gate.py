"""The gate: stage each image, run its tests, and tag it locally only if all of them passed."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial

from topstitch.container import NoRunnerError
from topstitch.errors import TopstitchError
from topstitch.plan.assembly import BuiltImages
from topstitch.plan.candidate import Candidate
from topstitch.progress import Progress
from topstitch.results.build import Result
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.smoke.bytecode import KeptBytecode
from topstitch.smoke.images import Images
from topstitch.smoke.pool import TestPool
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.staging import StagedImage, stage_built, stage_on_demand, tag_locally
from topstitch.smoke.suite import PlannedTest, TestRun, plan_tests


@dataclass(frozen=True)
class _Started:
    """A candidate whose tests have been submitted to the pool."""

    candidate: Candidate
    staged: Sequence[StagedImage] = ()
    runs: Sequence[Future[TestRun]] = ()


def run_gate(
    candidates: Sequence[Candidate], lazy_runner: LazyRunner, progress: Progress
) -> list[Candidate]:
    """Test each candidate's images, and tag those that pass. Returns the updated candidates.

    The tests of all platforms and candidates run in parallel, as far as the settings allow.
    """
    with TestPool(lazy_runner.settings.most_jobs) as pool:
        started = [_start(each, lazy_runner, pool, progress) for each in candidates]
        return [_finish(each, progress) for each in started]


def _start(
    candidate: Candidate, lazy_runner: LazyRunner, pool: TestPool, progress: Progress
) -> _Started:
    """Stage a candidate's images and submit their tests. An error is recorded in its result."""
    if (built := candidate.built) is None:
        return _Started(candidate)
    suites = []
    try:
        tested = zip(built.plan.platforms, built.plan.finished, strict=True)
        suites = [plan_tests(built.plan, patched, finished) for patched, finished in tested]
        staged = stage_built(lazy_runner.get(), built)
        runs = []
        for platform, suite in enumerate(suites):
            images = _images(built, platform, staged[platform])
            suffix = f" [{staged[platform].platform}]" if len(suites) > 1 else ""
            runs += [pool.submit(partial(_run, test, suffix, images, progress)) for test in suite]
    except NoRunnerError as error:
        reason = error.problems[0].message
        skipped = tuple(TestResult(test.name, TestOutcome.SKIPPED, reason) for test in suites[0])
        return _Started(
            candidate.with_result(replace(candidate.result, tests=skipped, error=error))
        )
    except (TopstitchError, OSError) as error:
        return _Started(candidate.with_error(error))
    return _Started(candidate, staged, runs)


def _images(built: BuiltImages, platform: int, staged: StagedImage) -> Images:
    """Bundle a staged image with functions that stage its unpatched and vendor's forms."""
    plan, prepared = built.plan, built.plan.platforms[platform].prepared
    runner, base = staged.runner, plan.base.images.images[platform]
    bytecode = KeptBytecode(base, plan.base.index, plan.reader) if runner.is_local else None
    unpatched = stage_on_demand(runner, prepared.image, plan.recipe, bytecode)
    vendors = stage_on_demand(runner, base, plan.recipe, bytecode)
    return Images(replace(staged, bytecode=bytecode), unpatched, vendors)


def _run(test: PlannedTest, suffix: str, images: Images, progress: Progress) -> TestRun:
    """Announce and run one test, and add the suffix to the name in its result."""
    progress.step(f"Testing: {test.name}{suffix}")
    run = test.run(images)
    return replace(run, result=replace(run.result, name=test.name + suffix))


def _finish(started: _Started, progress: Progress) -> Candidate:
    """Wait for a candidate's tests, record their results, and tag the image if all passed."""
    candidate = started.candidate
    if (built := candidate.built) is None:
        return candidate
    try:
        runs = [run.result() for run in started.runs]
        candidate = candidate.with_result(_with_runs(candidate.result, runs, len(started.staged)))
        _warn(candidate.result, progress)
        if candidate.built:
            tag_locally(started.staged, built)
        else:
            images = " and ".join(each.image_id for each in started.staged)
            progress.step(f"The image has not passed, so it gets no tag. Its ID: {images}")
    except (TopstitchError, OSError) as error:
        return candidate.with_error(error)
    return candidate


def _with_runs(result: Result, runs: Sequence[TestRun], platforms: int) -> Result:
    """Add the tests' results, and mark the patches that are obsolete on every platform."""
    passes = Counter(run.obsolete for run in runs)
    patches = tuple(
        replace(each, obsolete=passes[each.name] == platforms) for each in result.patches
    )
    return replace(result, patches=patches, tests=tuple(run.result for run in runs))


def _warn(result: Result, progress: Progress) -> None:
    """Warn of obsolete patches, and of the failures that tests accepted."""
    for name in sorted(patch.name for patch in result.patches if patch.obsolete):
        progress.warn(f"{name} is obsolete: its reproducer passes on the unpatched base")
    for test in result.tests:
        for warning in test.warnings:
            progress.warn(f"{test.name}: {warning}")
