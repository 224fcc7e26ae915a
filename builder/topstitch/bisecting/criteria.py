"""Tell a good run from a bad one, by what the runs on the two ends looked like."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median

from topstitch.bisecting.observations import Failure, Observation
from topstitch.bisecting.results import StepOutcome
from topstitch.serving.load.noise import noise_of

Runs = Sequence[Observation]

# A step is settled when its runs are this much likelier on one end than on the other.
_ODDS = math.log(200)
_MOST_RUNS = 25
_MOST_STARTS = 8
_FAILURES_TO_SKIP = 3


class FailureCriterion:
    """The rule for a pass-or-fail test: a run is bad if it fails as the bad base does."""

    def __init__(self, good: Runs, bad: Runs):
        failures = [each.failure for each in bad if each.failure]
        way = Counter((it.ending, it.exception) for it in failures).most_common(1)[0][0]
        alike = [it for it in failures if (it.ending, it.exception) == way]
        self.failure: Failure = alike[0]
        # A message that differs among the bad end's own runs tells nothing.
        self._has_one_wording = len({it.wording for it in alike}) == 1
        self._rates = [
            (sum(self.of_run(each) is StepOutcome.BAD for each in runs) + 0.5) / (len(runs) + 1)
            for runs in (good, bad)
        ]

    def __str__(self) -> str:
        return str(self.failure)

    def of_run(self, run: Observation) -> StepOutcome:
        """Classify one run: good if it passed, bad if it failed in the known way, else skipped."""
        if (seen := run.failure) is None:
            return StepOutcome.GOOD
        known = self.failure
        is_alike = (seen.ending, seen.exception) == (known.ending, known.exception) and (
            seen.wording == known.wording or not self._has_one_wording
        )
        return StepOutcome.BAD if is_alike else StepOutcome.SKIPPED

    def of_step(self, runs: Runs, is_flaky: bool) -> StepOutcome | None:
        """Classify an image by its runs, or return None if more runs are needed.

        For a flaky test this is Wald's sequential test.
        """
        counts = Counter(map(self.of_run, runs))
        if runs and not is_flaky:
            return self.of_run(runs[0])
        if counts[StepOutcome.SKIPPED] >= max(_FAILURES_TO_SKIP, len(runs) / 2):
            return StepOutcome.SKIPPED
        good, bad = self._rates
        odds = counts[StepOutcome.BAD] * math.log(bad / good)
        odds += counts[StepOutcome.GOOD] * math.log((1 - bad) / (1 - good))
        if abs(odds) < _ODDS and len(runs) < _MOST_RUNS:
            return None
        return StepOutcome.BAD if odds > 0 else StepOutcome.GOOD

    def is_beyond_noise(self, good: Runs, bad: Runs) -> bool:
        return True  # Counting the failures is all that there is to do.

    def reason(self, runs: Runs) -> str:
        """Describe the first failure among the runs."""
        return next((str(each.failure) for each in runs if each.failure), "")


class SpeedCriterion:
    """The rule for a speed test: a run is bad if its figure is nearer to the bad base's."""

    def __init__(self, figure: str, good: Runs, bad: Runs):
        self._figure = figure
        self._good, self._bad = _values(good, figure), _values(bad, figure)

    def __str__(self) -> str:
        good, bad = median(self._good), median(self._bad)
        return f"the figure for {self._figure} goes from {good:.4g} to {bad:.4g}"

    def of_run(self, run: Observation) -> StepOutcome:
        """Classify one run by the base that its figure is nearer to. Without one it is skipped."""
        value = run.figures.get(self._figure)
        return StepOutcome.SKIPPED if value is None else self._nearer(value)

    def of_step(self, runs: Runs, is_flaky: bool) -> StepOutcome | None:
        """Classify an image by the median of its runs, or return None if more runs are needed.

        It is settled once it differs from the other base by more than noise, as in `compare`.
        """
        values = _values(runs, self._figure)
        if len(runs) - len(values) > len(values):
            return StepOutcome.SKIPPED
        if len(values) < (4 if is_flaky else 2):
            return None
        outcome = self._nearer(median(values))
        other = self._bad if outcome is StepOutcome.GOOD else self._good
        is_settled = noise_of(other, values).verdict == "beyond noise"
        return outcome if is_settled or len(values) >= _MOST_STARTS else None

    def is_beyond_noise(self, good: Runs, bad: Runs) -> bool:
        """Whether the figure differs between two sets of runs by more than their noise."""
        old, new = _values(good, self._figure), _values(bad, self._figure)
        return bool(old and new) and noise_of(old, new).verdict == "beyond noise"

    def reason(self, runs: Runs) -> str:
        """Describe the runs by their median figure, or else by their first failure."""
        if values := _values(runs, self._figure):
            return f"the figure for {self._figure} is {median(values):.4g}"
        return next((str(each.failure) for each in runs if each.failure), "")

    def _nearer(self, value: float) -> StepOutcome:
        """Return good or bad, for the base whose median is nearer to `value` by ratio."""
        good, bad = (abs(math.log(value / median(end))) for end in (self._good, self._bad))
        return StepOutcome.GOOD if good < bad else StepOutcome.BAD


Criterion = FailureCriterion | SpeedCriterion


def criterion_of(good: Runs, bad: Runs, limits: Mapping[str, float]) -> Criterion | None:
    """Choose the rule that tells bad runs from good: a missed threshold, or else a failure.

    Return None if the bad base never fails and misses no threshold.
    """
    missed = {}
    for figure in {name for run in bad for name in run.figures}:
        old, new, name = _values(good, figure), _values(bad, figure), figure.partition(" ")[0]
        if old and _is_newly_missed(name, limits[name], median(old), median(new)):
            missed[figure] = abs(math.log(median(new) / median(old)))
    if missed:
        return SpeedCriterion(max(sorted(missed), key=missed.__getitem__), good, bad)
    return FailureCriterion(good, bad) if any(each.failure for each in bad) else None


def _is_newly_missed(name: str, limit: float, old: float, new: float) -> bool:
    """Whether the new figure misses a threshold that the old figure meets."""
    if name == "min_change_percent":
        return 100 * (new / old - 1) < min(limit, 0)
    return new < limit <= old if name.startswith("min_") else old <= limit < new


def _values(runs: Runs, figure: str) -> list[float]:
    """Return a figure's value from each run that has it."""
    return [run.figures[figure] for run in runs if figure in run.figures]
