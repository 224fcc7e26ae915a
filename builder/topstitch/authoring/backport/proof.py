"""Run a fix's own tests with and without it, and keep those that tell the two apart."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from topstitch.authoring.backport.upstream_tests import UpstreamTests
from topstitch.errors import CheckError, OutsideError
from topstitch.oci.image import Image
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.results.tests import TestOutcome
from topstitch.smoke.commands import run_command
from topstitch.smoke.pytest_probe import BROKEN, FAILED, LACKS, PASSED, SHOWS, SKIPPED
from topstitch.smoke.pytest_runs import pytest_outcomes, pytest_spec, pytest_stager
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.staging import StagedImage, stage

FOLDER = "upstream-tests"
_TIMEOUT = 900
_Outcomes = Mapping[str, tuple[str, str]]  # Each test's outcome and reason.


class Evidence(StrEnum):
    """What the runs of one test, with and without a fix, show."""

    PROVES = "proves the fix"
    PASSES_ANYWAY = "passes without the fix"
    FAILS = "fails"
    NOT_JUDGED = "not judged"


@dataclass(frozen=True)
class TestEvidence:
    """What one of a fix's tests shows about the fix, and why."""

    __test__ = False

    name: str
    evidence: Evidence
    reason: str = ""


@dataclass(frozen=True)
class Proof:
    """The results of a fix's own tests, with the files and tools needed to run them again."""

    tests: tuple[TestEvidence, ...] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    tools: tuple[str, ...] = ()

    @property
    def reproducer(self) -> dict[str, str | Sequence[str]] | None:
        """The `reproducer` value for patch.yaml. None if no test proves the fix."""
        names = [each.name for each in self.tests if each.evidence is Evidence.PROVES]
        keys: dict[str, str | Sequence[str]] = {"pytest": names, "files": FOLDER}
        keys |= {"install": list(self.tools)} if self.tools else {}
        return {**keys, "fails_with": SHOWS} if names else None


def prove(
    plan: Plan,
    own_patches: int,
    tests: UpstreamTests,
    tools: Sequence[str],
    runner: LazyRunner,
    progress: Progress,
) -> Proof:
    """Run a fix's tests without and with it.

    The plan has the recipe's `own_patches`, then the fix's prerequisites, and then the fix. Raises
    an error if one of its tests fails with it, if it breaks another test in their files, or if the
    tests cannot run.
    """
    if not tests.ids:
        return Proof()
    base = stage(runner.get(), plan.platforms[0].prepared.image, plan.recipe)
    with pytest_stager(base, plan.recipe, tests.files, tools) as with_pytest:
        run = partial(_outcomes, plan, with_pytest, progress)
        return Proof(_judged(plan, own_patches, tests, run, progress), tests.files, tuple(tools))


def _judged(
    plan: Plan,
    own_patches: int,
    tests: UpstreamTests,
    run: Callable[[int, Sequence[str]], _Outcomes],
    progress: Progress,
) -> tuple[TestEvidence, ...]:
    """What each of the fix's own tests shows. `run` runs tests with the first so many patches."""
    count = len(plan.patches)
    try:
        after = run(count, [*tests.ids, *tests.others])
    except CheckError:
        if not tests.others:
            raise
        progress.warn("the other tests in the fix's test files did not end, and are left out")
        after = run(count, tests.ids)
    own = {name: it for name, it in after.items() if name.partition("[")[0] in tests.ids}
    # Skipped ones too: the fix may be what makes them need a package that the image lacks.
    suspects = [it for it in after if it not in own and after[it][0] != PASSED]
    # A reproducer runs without any patch, and must not fail merely for want of an earlier one.
    counts = sorted({0, count - 1, *([own_patches] if suspects else [])})
    before = {it: run(it, [*tests.ids, *(suspects if it == own_patches else ())]) for it in counts}
    found = tuple(
        _evidence(name, [_outcome_of(name, each) for each in before.values()], outcome)
        for name, outcome in own.items()
    )
    failing = [f"{it.name}: {it.reason}" for it in found if it.evidence is Evidence.FAILS]
    broken = [it for it in suspects if _outcome_of(it, before[own_patches])[0] == PASSED]
    lines = ["the fix's own tests still fail:", *failing] if failing else []
    if broken:
        lines += ["it breaks tests that passed:", *(f"{it}: {after[it][1]}" for it in broken)]
    if lines:
        raise CheckError(
            f"with {plan.patches[-1].name}, " + "\n".join(lines),
            "Nothing was added. The fix may need another commit; without --tests it is added "
            "as it is.",
        )
    return found


def _outcomes(
    plan: Plan,
    with_pytest: Callable[[Image], StagedImage],
    progress: Progress,
    count: int,
    names: Sequence[str],
) -> _Outcomes:
    """Run tests on a plan's base with its first `count` patches."""
    patches, base = plan.patches[:count], plan.platforms[0].prepared.image
    where = f"with the patches up to {patches[-1].name}" if patches else "on the base"
    progress.step(f"Running the fix's tests {where}")
    staged = with_pytest(plan.with_patches(patches).finished[0].image if patches else base)
    result = run_command("the fix's tests", pytest_spec(staged, names), staged, _TIMEOUT)
    if result.outcome is TestOutcome.SKIPPED:
        raise OutsideError(f"the fix's tests cannot run: {result.reason}", "Nothing was added.")
    if (outcomes := pytest_outcomes(result.log)) is None:
        raise CheckError(
            f"pytest gave no result {where}: {result.reason}\n{result.log_tail}",
            "Nothing was added. Without --tests, the fix is added untried.",
        )
    return outcomes


def _outcome_of(name: str, outcomes: _Outcomes) -> tuple[str, str]:
    """Look up a test's outcome.

    A test that could not be defined has one outcome, for all of its parameters.
    """
    return outcomes.get(name) or outcomes.get(name.partition("[")[0], (LACKS, ""))


def _evidence(name: str, before: Sequence[tuple[str, str]], after: tuple[str, str]) -> TestEvidence:
    """Classify a test by its outcomes before and after the fix."""
    (outcome, reason), earlier = after, {each for each, _ in before}
    if outcome == PASSED and PASSED in earlier:
        return TestEvidence(name, Evidence.PASSES_ANYWAY)
    if outcome == PASSED and SKIPPED in earlier:
        return TestEvidence(name, Evidence.NOT_JUDGED, "it is skipped without the fix")
    if outcome == PASSED:
        return TestEvidence(name, Evidence.PROVES)
    is_newly_broken = outcome == BROKEN and after != before[-1]
    fails = outcome == FAILED or is_newly_broken or PASSED in earlier
    return TestEvidence(name, Evidence.FAILS if fails else Evidence.NOT_JUDGED, reason)
