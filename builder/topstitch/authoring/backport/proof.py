"""Run a fix's own tests with and without it, and keep those that tell the two apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from topstitch.authoring.backport.upstream_tests import UpstreamTests
from topstitch.errors import CheckError, OutsideError
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.results.tests import TestOutcome
from topstitch.smoke.commands import run_command
from topstitch.smoke.pytest_probe import BROKEN, FAILED, LACKS, PASSED, SHOWS, SKIPPED
from topstitch.smoke.pytest_runs import pytest_outcomes, pytest_spec, with_pytest
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.staging import stage

FOLDER = "upstream-tests"
_TIMEOUT = 900


class Evidence(StrEnum):
    """What the runs of one test, with and without a fix, show."""

    PROVES = "proves the fix"
    PASSES_ANYWAY = "passes without the fix"
    FAILS = "fails"
    NOT_JUDGED = "not judged"


@dataclass(frozen=True)
class TestEvidence:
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
    plan: Plan, tests: UpstreamTests, tools: Sequence[str], runner: LazyRunner, progress: Progress
) -> Proof:
    """Run a fix's tests without and with it. The fix is the plan's last patch.

    Raises an error if a test fails with the fix, or if the tests cannot run.
    """
    if not tests.ids:
        return Proof()

    def run(count: int, where: str) -> dict[str, tuple[str, str]]:
        progress.step(f"Running the fix's tests {where}")
        part = plan.with_patches(plan.patches[:count])
        image = part.finished[0].image if count else part.platforms[0].prepared.image
        staged = stage(runner.get(), image, plan.recipe)
        staged = with_pytest(staged, plan.recipe, tests.files, tools)
        result = run_command("the fix's tests", pytest_spec(staged, tests.ids), staged, _TIMEOUT)
        if result.outcome is TestOutcome.SKIPPED:
            raise OutsideError(f"the fix's tests cannot run: {result.reason}", "Nothing was added.")
        if (outcomes := pytest_outcomes(result.log)) is None:
            raise CheckError(
                f"pytest gave no result {where}: {result.reason}\n{result.log_tail}",
                "Nothing was added. Without --tests, the fix is added untried.",
            )
        return outcomes

    count = len(plan.patches)
    # A reproducer runs without any patch, and must not fail merely for want of an earlier one.
    before = [run(0, "on the base")]
    before += [run(count - 1, "with the other patches")] if count > 1 else []
    after = run(count, "with the fix")
    found = tuple(
        _evidence(name, [_outcome_of(name, each) for each in before], outcome)
        for name, outcome in after.items()
    )
    if failing := [f"{it.name}: {it.reason}" for it in found if it.evidence is Evidence.FAILS]:
        raise CheckError(
            "\n".join([f"with {plan.patches[-1].name}, the fix's own tests still fail:", *failing]),
            "Nothing was added. The fix may need an earlier commit; without --tests it is added "
            "as it is.",
        )
    return Proof(found, tests.files, tuple(tools))


def _outcome_of(name: str, outcomes: Mapping[str, tuple[str, str]]) -> tuple[str, str]:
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
    fails = outcome == FAILED or is_newly_broken or before[-1][0] == PASSED
    return TestEvidence(name, Evidence.FAILS if fails else Evidence.NOT_JUDGED, reason)
