"""Whether a patch's bug shows on an unpatched image."""

from dataclasses import dataclass
from enum import StrEnum

from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import Reproducer
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.smoke.commands import run_test
from topstitch.smoke.staging import StagedImage


class BugState(StrEnum):
    """What a reproducer says about its bug on an unpatched image."""

    SHOWS = "shows"
    GONE = "gone"
    OTHER_FAILURE = "fails otherwise"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Reproduction:
    """What a reproducer showed about its bug, and the run that showed it."""

    bug: BugState
    run: TestResult


def reproduce(
    name: str, reproducer: Reproducer, unpatched: StagedImage, recipe: Recipe
) -> Reproduction:
    """Run a reproducer on an unpatched image. The bug shows if it fails as `fails_with` says."""
    run = run_test(name, reproducer, unpatched, recipe)
    if run.outcome is TestOutcome.SKIPPED:
        return Reproduction(BugState.NOT_RUN, run)
    if run.outcome is TestOutcome.PASSED:
        return Reproduction(BugState.GONE, run)
    as_stated = (reproducer.fails_with or "").strip() in f"{run.reason}\n{run.log}"
    return Reproduction(BugState.SHOWS if as_stated else BugState.OTHER_FAILURE, run)
