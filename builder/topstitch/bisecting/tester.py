"""Decide whether an image is good or bad, with as many runs as the test needs to be sure."""

from collections import Counter
from itertools import count

from topstitch.bisecting.criteria import Criterion, Runs, criterion_of
from topstitch.bisecting.mixed_images import MixedImage
from topstitch.bisecting.recipe_tests import RecipeTest, SpeedTest
from topstitch.bisecting.results import NoCulpritError, StepOutcome, UnconfirmedError
from topstitch.bisecting.trial_runner import TrialRunner
from topstitch.progress import Progress
from topstitch.serving.checks.significance import chance_of_so_uneven

# Runs on each side. A test that fails at random passes five and fails five in that order at most
# once in 1,024 times, and it must first have done so with three on the two ends.
_END_RUNS, _CONFIRMING_RUNS = 3, 5
# For a test whose runs disagree: the chance that is left to luck, and when to give up.
_END_CHANCE, _CONFIRMING_CHANCE = 0.005, 0.001
_FLAKY_RUNS, _MOST_RUNS, _HOPELESS = 10, 30, 0.2
_MOST_IMAGES = 300


class Tester:
    """Classifies images as good or bad, repeating the test as often as needed.

    Creating one runs the test on both bases, and raises NoCulpritError unless they differ.
    """

    def __init__(
        self,
        trials: TrialRunner,
        test: RecipeTest,
        good: MixedImage,
        bad: MixedImage,
        progress: Progress,
    ):
        self.trials, self.test, self._good, self._bad = trials, test, good, bad
        self._progress = progress
        self._purpose = type(test).__name__
        self.is_flaky = False  # Whether each step takes several runs.
        self.saw_flakiness = False
        self._settled: dict[str, StepOutcome] = {}
        trials.keep(good, bad)
        self.criterion = self._compare_ends(_END_RUNS)

    def assume_flaky(self) -> None:
        """Treat the test as flaky from now on, and forget the outcome of each step so far."""
        self.is_flaky, self._settled = True, {}
        self.criterion = self._compare_ends(_FLAKY_RUNS)

    def outcome(self, mixture: MixedImage, left: int = 0) -> StepOutcome:
        """Test an image until it is good, bad or skipped. `left` estimates the steps to come."""
        tried, digest = self.trials.tried(mixture), mixture.image.manifest.digest
        if digest in self._settled:
            return self._settled[digest]
        if (number := len(self.trials.steps)) > _MOST_IMAGES:
            raise NoCulpritError(f"{_MOST_IMAGES} images were tried, and too few of them run")
        more = f" (about {left} more in this stage)" if left else ""
        self._progress.step(f"Step {number}{more}: {mixture.label}")
        self.trials.make_room(mixture)
        objection = mixture.objection()
        runs, outcome = self.trials.tried(mixture).runs[self._purpose], None
        while not objection and not (outcome := self.criterion.of_step(runs, self.is_flaky)):
            self.trials.run(self.test, mixture, self._purpose, self._good)
        tried.outcome = self._settled[digest] = outcome or StepOutcome.SKIPPED
        reason = "" if outcome is StepOutcome.GOOD else self.criterion.reason(runs)
        tried.reason = f"it cannot work: {objection}" if objection else reason
        is_skipped = tried.outcome is StepOutcome.SKIPPED
        self._progress.step(f"  {tried.outcome}{f': {tried.reason}' if is_skipped else ''}")
        return tried.outcome

    def is_good(self, mixture: MixedImage, left: int = 0) -> bool | None:
        """Test an image, and return whether it is good. None if it was skipped."""
        outcome = self.outcome(mixture, left)
        return None if outcome is StepOutcome.SKIPPED else outcome is StepOutcome.GOOD

    def is_bad(self, mixture: MixedImage, left: int = 0) -> bool | None:
        """Test an image, and return whether it is bad. None if it was skipped."""
        is_good = self.is_good(mixture, left)
        return None if is_good is None else not is_good

    def confirm(self, suspect: str, without: MixedImage, with_it: MixedImage) -> int:
        """Run both images afresh until luck is ruled out. Return the number of runs on each."""
        self._progress.step(f"Confirming {suspect}, with it and without it")
        self.trials.make_room(without, with_it)
        purpose = f"{self._purpose}: confirming {suspect}{' again' if self.is_flaky else ''}"
        for number in count(_CONFIRMING_RUNS):
            good, bad = self._run_in_turn(without, with_it, purpose, number)
            chance, is_steady = _compared(self.criterion, good, bad)
            self.saw_flakiness |= not is_steady
            is_clear = chance <= _CONFIRMING_CHANCE or (is_steady and chance < _END_CHANCE)
            if is_clear and self.criterion.is_beyond_noise(good, bad):
                outcomes = [self.criterion.of_step(runs, self.is_flaky) for runs in (good, bad)]
                if outcomes == [StepOutcome.GOOD, StepOutcome.BAD]:
                    return number
            if not self.is_flaky or _should_give_up(number, chance):
                break
        raise UnconfirmedError(
            f"the search led to {suspect}, but {number} more runs with it and without it did not "
            "bear that out; the test may be flaky"
        )

    def _compare_ends(self, least: int) -> Criterion:
        """Run the test on both bases until they clearly differ, and return the rule that tells.

        Raise NoCulpritError if they do not.
        """
        limits = self.test.limits if isinstance(self.test, SpeedTest) else {}
        what = "speed" if limits else self.test.name
        self._progress.step(f"Confirming both ends: {what}, at least {least} times on each")
        for number in count(least):
            good, bad = self._run_in_turn(self._good, self._bad, self._purpose, number)
            if (criterion := criterion_of(good, bad, limits)) is None:
                break
            chance, is_steady = _compared(criterion, good, bad)
            self.is_flaky |= not is_steady
            is_clear = chance <= _END_CHANCE or (is_steady and chance <= 0.05)
            if is_clear and criterion.is_beyond_noise(good, bad):
                self._record(self._good, StepOutcome.GOOD, "")
                self._record(self._bad, StepOutcome.BAD, criterion.reason(bad))
                return criterion
            if (is_steady and not is_clear) or _should_give_up(number, chance):
                break
        for mixture, runs in ((self._good, good), (self._bad, bad)):
            failures = [str(each.failure) for each in runs if each.failure]
            outcome = StepOutcome.BAD if 2 * len(failures) > len(runs) else StepOutcome.GOOD
            self._record(mixture, outcome, next(iter(failures), ""))
        raise NoCulpritError(_why_no_difference(good, bad, bool(limits)))

    def _record(self, mixture: MixedImage, outcome: StepOutcome, reason: str) -> None:
        """Store an image's outcome, so that it is not tested again."""
        tried = self.trials.tried(mixture)
        tried.outcome, tried.reason = outcome, reason
        self._settled[mixture.image.manifest.digest] = outcome

    def _run_in_turn(
        self, one: MixedImage, other: MixedImage, purpose: str, number: int
    ) -> tuple[Runs, Runs]:
        """Run two images until each has `number` runs, in the order ABBA so drift favours
        neither.
        """
        first, second = (self.trials.tried(each).runs[purpose] for each in (one, other))
        for turn in range(number):
            for mixture, runs in [(one, first), (other, second)][:: -1 if turn % 2 else 1]:
                if len(runs) <= turn:
                    self.trials.run(self.test, mixture, purpose, self._good)
        return first[:number], second[:number]


def _compared(criterion: Criterion, good: Runs, bad: Runs) -> tuple[float, bool]:
    """Return the chance that luck explains the extra bad runs, and if each side's runs agree."""
    sides = [Counter(map(criterion.of_run, runs)) for runs in (good, bad)]
    old, new = ((it[StepOutcome.BAD], it[StepOutcome.BAD] + it[StepOutcome.GOOD]) for it in sides)
    return chance_of_so_uneven(*old, *new), all(len(side) == 1 for side in sides)


def _should_give_up(runs: int, chance: float) -> bool:
    """Whether further runs are unlikely to show a clear difference, or would pass the limit."""
    return runs >= _MOST_RUNS or (runs >= _FLAKY_RUNS and chance > _HOPELESS)


def _why_no_difference(good: Runs, bad: Runs, is_speed: bool) -> str:
    """Explain why the runs on the two bases give nothing to search for."""
    old, new = ([each.failure for each in runs if each.failure] for runs in (good, bad))
    if not old and not new:
        if is_speed:
            return "no threshold that the good base meets is missed by the bad one beyond noise"
        return "the test passes on both bases"
    if len(old) == len(good):
        if new:
            return f"the test fails on the good base too: {old[0]}"
        return "the test fails on the good base and passes on the bad one; swap --good and --bad"
    return (
        f"the test is flaky: it failed {len(old)} of {len(good)} runs on the good base and "
        f"{len(new)} on the bad one, which may be luck"
    )
