"""Run a fix's own tests with and without it, and keep those that tell the two apart."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from topstitch.authoring.backport.upstream_tests import UpstreamTests
from topstitch.container import WANTED_NETWORK
from topstitch.errors import CheckError, OutsideError, TopstitchError
from topstitch.oci.image import Image
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.results.tests import TestOutcome
from topstitch.smoke.commands import run_command
from topstitch.smoke.pytest_probe import BROKEN, FAILED, LACKS, PASSED, SHOWS, SKIPPED
from topstitch.smoke.pytest_runs import pytest_outcomes, pytest_spec, pytest_stager
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.staging import StagedImage, stage

FOLDER = "upstream-tests"
_TIMEOUT = 900
_OF_OTHER_CODE = (
    "it needs an earlier change that the base lacks: upstream passes it without the fix"
)
_COMES_WITH_PREREQUISITES = "it fails only with the earlier commits, so the bug comes with them"
_ADDRESS = re.compile(r"0x[0-9a-f]+|id='\d+'")  # Of an object or a mock. Each run has others.
_Outcomes = Mapping[str, tuple[str, str]]  # Each test's outcome and reason.
_Run = Callable[[Sequence[Patch], Sequence[str]], _Outcomes]  # Runs tests with these patches.


class Evidence(StrEnum):
    """What the runs of one test, with and without a fix, show."""

    PROVES = "proves the fix"
    PROVES_PREREQUISITE = "proves a prerequisite"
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
    patch: str | None = None  # The patch that makes it pass, and whose reproducer it joins.


@dataclass(frozen=True)
class Proof:
    """The results of a fix's own tests, with the files and tools needed to run them again."""

    tests: tuple[TestEvidence, ...] = ()
    files: Mapping[str, bytes] = field(default_factory=dict)
    tools: tuple[str, ...] = ()

    def reproducer(self, patch: str) -> dict[str, str | Sequence[str]] | None:
        """The `reproducer` value for a patch's patch.yaml. None if no test proves the patch."""
        names = [each.name for each in self.tests if each.patch == patch]
        keys: dict[str, str | Sequence[str]] = {"pytest": names, "files": FOLDER}
        keys |= {"install": list(self.tools)} if self.tools else {}
        return {**keys, "fails_with": SHOWS} if names else None


def prove(
    plan: Plan,
    own_patches: int,
    tests: UpstreamTests,
    tools: Sequence[str],
    to_parent: Callable[[], Patch | None],
    runner: LazyRunner,
    progress: Progress,
) -> Proof:
    """Run a fix's tests without and with it.

    The plan has the recipe's `own_patches`, then the fix's prerequisites, and then the fix.
    `to_parent` makes the patch that takes the former to upstream's code before the fix. Raises an
    error if one of its tests fails with it, if it breaks another test in their files, or if the
    tests cannot run.
    """
    if not tests.ids:
        return Proof()
    base = stage(runner.get(), plan.platforms[0].prepared.image, plan.recipe)
    with pytest_stager(base, plan.recipe, tests.files, tools) as with_pytest:
        run = partial(_outcomes, plan, with_pytest, progress)
        found = _judged(plan.patches, own_patches, tests, run, to_parent, progress)
        return Proof(found, tests.files, tuple(tools))


def _judged(
    patches: Sequence[Patch],
    own_patches: int,
    tests: UpstreamTests,
    run: _Run,
    to_parent: Callable[[], Patch | None],
    progress: Progress,
) -> tuple[TestEvidence, ...]:
    """What each of the fix's own tests shows. Raises an error for those that fail or break."""
    try:
        after = run(patches, [*tests.ids, *tests.others])
    except CheckError:
        if not tests.others:
            raise
        progress.warn("the other tests in the fix's test files did not end, and are left out")
        after = run(patches, tests.ids)
    own = {name: it for name, it in after.items() if name.partition("[")[0] in tests.ids}
    # Skipped ones too: the fix may be what makes them need a package that the image lacks.
    suspects = [it for it in after if it not in own and after[it][0] != PASSED]
    # A reproducer runs without any patch, and must not fail merely for want of an earlier one.
    before = {
        count: run(patches[:count], [*tests.ids, *(suspects if count == own_patches else ())])
        for count in sorted({0, *range(own_patches, len(patches))})
    }
    earlier = {name: {at: _outcome_of(name, it) for at, it in before.items()} for name in own}
    found = {name: _evidence(name, earlier[name], own[name], patches, own_patches) for name in own}
    broken = [it for it in suspects if _outcome_of(it, before[own_patches])[0] == PASSED]
    unaffected = [
        name
        for name, each in found.items()
        if each.evidence is Evidence.FAILS and _fails_alike(earlier[name], own[name], own_patches)
    ]
    if unaffected and not broken:
        for name in _passing_upstream(unaffected, patches[:own_patches], to_parent, run):
            found[name] = TestEvidence(name, Evidence.NOT_JUDGED, _OF_OTHER_CODE)
    failing = [f"{it.name}: {it.reason}" for it in found.values() if it.evidence is Evidence.FAILS]
    lines = ["the fix's own tests still fail:", *failing] if failing else []
    if broken:
        lines += ["it breaks tests that passed:", *(f"{it}: {after[it][1]}" for it in broken)]
    if lines:
        raise CheckError(
            f"with {patches[-1].name}, " + "\n".join(lines),
            "Nothing was added. The fix may need another commit; without --tests it is added "
            "as it is.",
        )
    return tuple(found.values())


def _fails_alike(
    before: Mapping[int, tuple[str, str]], after: tuple[str, str], own_patches: int
) -> bool:
    """Whether a test never passed, and fails with the new patches as it does without them.

    Another failure may lie in the code that they bring.
    """
    reasons = {_ADDRESS.sub("", reason) for _, reason in (before[own_patches], after)}
    return len(reasons) == 1 and all(outcome != PASSED for outcome, _ in before.values())


def _passing_upstream(
    names: Sequence[str], below: Sequence[Patch], to_parent: Callable[[], Patch | None], run: _Run
) -> list[str]:
    """The tests that pass on upstream's code from before the fix, if the image can run that."""
    try:
        patch = to_parent()
        outcomes = run([*below, patch], names) if patch else {}
    except TopstitchError:
        return []
    return [name for name in names if _outcome_of(name, outcomes)[0] == PASSED]


def _outcomes(
    plan: Plan,
    with_pytest: Callable[[Image], StagedImage],
    progress: Progress,
    patches: Sequence[Patch],
    names: Sequence[str],
) -> _Outcomes:
    """Run tests on a plan's base with these patches."""
    base = plan.platforms[0].prepared.image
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


def _needs_network(reason: str) -> bool:
    """Whether a test failed because it has no network. An assertion may only quote such words."""
    return not reason.startswith("AssertionError") and bool(WANTED_NETWORK.search(reason))


def _evidence(
    name: str,
    before: Mapping[int, tuple[str, str]],
    after: tuple[str, str],
    patches: Sequence[Patch],
    own_patches: int,
) -> TestEvidence:
    """Classify a test by its outcomes with the first so many patches, and with all of them."""
    (outcome, reason), last = after, before[len(patches) - 1]
    earlier = {each for each, _ in before.values()}
    if outcome != PASSED:
        if PASSED not in earlier and _needs_network(reason):
            return TestEvidence(name, Evidence.NOT_JUDGED, f"it needs a network: {reason}")
        fails = outcome == FAILED or (outcome == BROKEN and after != last) or PASSED in earlier
        return TestEvidence(name, Evidence.FAILS if fails else Evidence.NOT_JUDGED, reason)
    if PASSED in (before[0][0], before[own_patches][0]):
        is_brought = before[own_patches][0] == PASSED and last[0] == FAILED
        return TestEvidence(name, Evidence.PASSES_ANYWAY, _COMES_WITH_PREREQUISITES * is_brought)
    if SKIPPED in earlier:
        return TestEvidence(name, Evidence.NOT_JUDGED, "it is skipped without the fix")
    # As the fix's reproducer, it would have `bump` drop the fix from a base with that commit alone.
    if passing := [count for count, (each, _) in before.items() if each == PASSED]:
        return TestEvidence(
            name, Evidence.PROVES_PREREQUISITE, patch=patches[min(passing) - 1].name
        )
    return TestEvidence(name, Evidence.PROVES, patch=patches[-1].name)
