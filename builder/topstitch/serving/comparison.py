"""Compare a candidate's checks and speed with a baseline's."""

from dataclasses import dataclass
from functools import cached_property

from topstitch.recipe.profile_model import Thresholds
from topstitch.serving.checks.faults import FaultKind
from topstitch.serving.checks.fidelity import FidelityResult, judge_fidelity
from topstitch.serving.checks.results import CheckResult
from topstitch.serving.checks.significance import ALPHA, chance_of_so_much_worse
from topstitch.serving.checks.traits import TraitChange, changes_of
from topstitch.serving.load.speed import Speed, speed_of
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement
from topstitch.serving.thresholds import breaches


@dataclass(frozen=True)
class Quality:
    """The results of one check on the baseline and the candidate."""

    baseline: CheckResult
    candidate: CheckResult
    is_worse: bool
    p_value: float | None  # Only a sample of prompts has one.
    # The number of equal answers. It is only informative: two working servers often word an answer
    # differently.
    identical: int


@dataclass(frozen=True)
class Comparison:
    """The measurements of a baseline and a candidate, and the verdict on the candidate."""

    workload: Workload
    thresholds: Thresholds
    baseline: Measurement
    candidate: Measurement

    @property
    def measurements(self) -> tuple[Measurement, Measurement]:
        return self.baseline, self.candidate

    @cached_property
    def quality(self) -> list[Quality]:
        """Each check's results on the two sides, compared."""
        return list(map(_quality, self.baseline.checks, self.candidate.checks))

    @cached_property
    def speed(self) -> list[Speed]:
        """The two sides' figures at each concurrency, compared."""
        return list(map(speed_of, self.baseline.points, self.candidate.points))

    @cached_property
    def fidelity(self) -> FidelityResult | None:
        """The fidelity result, or None if it was not asked for or a side has no recording."""
        old, new = self.baseline.recording, self.candidate.recording
        return judge_fidelity(old, new) if old and new else None

    @cached_property
    def behaviour(self) -> list[TraitChange]:
        """The traits of the two sides' APIs, compared."""
        return changes_of(self.baseline.traits, self.candidate.traits)

    @property
    def newly_refused(self) -> list[str]:
        """The optional request fields that the baseline accepts and the candidate refuses."""
        has_served = any(sample.is_good for run in self.baseline.runs for sample in run.samples)
        old, new = self.baseline.refused_fields, self.candidate.refused_fields
        return [field for field in new if field not in old and has_served]

    @cached_property
    def quality_problems(self) -> list[str]:
        """The ways in which the candidate's answers or API are worse than the baseline's."""
        problems = list(filter(None, map(_quality_problem, self.quality)))
        if self.fidelity and self.fidelity.passed is False:
            problems.append(f"the candidate fails fidelity: {self.fidelity.summary}")
        problems += [
            f"the candidate refuses `{field}`, which the baseline accepts"
            for field in self.newly_refused
            if not any(f"refuses `{field}`" in problem for problem in problems)
        ]
        problems += (
            f"only the baseline {each.candidate.name}. On the candidate, {each.candidate.evidence}"
            for each in self.behaviour
            if each.is_lost
        )
        return problems

    @cached_property
    def problems(self) -> list[str]:
        """All that fails the comparison: either side's failures, quality and missed thresholds."""
        missed = breaches(self.thresholds, self.candidate, self.speed)
        return [
            *self.baseline.problems,
            *self.candidate.problems,
            *self.quality_problems,
            *([] if self.candidate.failure else missed),
        ]

    @property
    def notes(self) -> list[str]:
        """Remarks that do not fail the comparison, such as a check that fails on both sides."""
        failing = [
            f"{each.candidate.name} fails on the candidate, "
            + ("too rarely to tell from chance" if each.baseline.passed else "as on the baseline")
            + f": {each.candidate.summary}"
            for each in self.quality
            if not (each.candidate.passed or _quality_problem(each))
        ]
        failing += (
            f"{each.candidate.name} was not judged: {each.candidate.summary}"
            for each in self.quality
            if not (each.candidate.is_judged or each.is_worse)
        )
        failing += (
            f"it is unclear whether the candidate {each.candidate.name}, as the baseline does."
            f" In some answers, {each.candidate.evidence}"
            for each in self.behaviour
            if each.is_in_doubt
        )
        if self.fidelity and self.fidelity.passed is None:
            failing.append(self.fidelity.details)
        return [*failing, *self.baseline.notes, *self.candidate.notes]

    @property
    def exit_code(self) -> int:
        return 1 if self.problems else 0


def _quality_problem(quality: Quality) -> str | None:
    """Return why this check fails the candidate, or None if it does not."""
    check = quality.candidate
    if quality.is_worse:
        # A check that allows some faults can pass alone, and still be worse than the baseline's.
        how = check.faulty[0].fault if check.passed and check.faulty else check.summary
        return f"the candidate is worse at {check.name}: {how}"
    if check.passed:
        return None
    if not check.fault_rate_bound:
        is_garbled = any(case.is_garbled for case in check.cases)
        said = f"the candidate answers {check.name} with rubbish: {check.summary}"
        return said if is_garbled else None
    # A candidate that only matches a broken baseline does not pass.
    if check.fault_rate > 0.5:
        return f"most of the candidate's answers are faulty: {check.summary}"
    # No model guesses another request's name tag, so even one case is a real fault.
    if any(case.kind is FaultKind.CROSSED for case in check.cases):
        return f"the candidate mixes up its requests: {check.summary}"
    hits = [case.is_garbled for case in check.cases if case.shares_prefix]
    if sum(hits) > max(1, len(hits) / 2):
        return f"most of the candidate's answers after a shared prefix are faulty: {check.summary}"
    return None


def _quality(baseline: CheckResult, candidate: CheckResult) -> Quality:
    """Compare one check's results case by case. A sample of prompts gets McNemar's test."""
    pairs = list(zip(baseline.cases, candidate.cases, strict=False))
    identical = sum(old.answer == new.answer for old, new in pairs)
    newly_faulty = sum(bool(new.fault and not old.fault) for old, new in pairs)
    mended = sum(bool(old.fault and not new.fault) for old, new in pairs)
    if candidate.fault_rate_bound is None:
        is_worse = newly_faulty > mended or (baseline.passed and not candidate.passed)
        return Quality(baseline, candidate, is_worse, None, identical)
    # Garbled answers are also tested alone, or the baseline's failed requests would offset them.
    newly_garbled = sum(new.is_garbled and not old.is_garbled for old, new in pairs)
    ungarbled = sum(old.is_garbled and not new.is_garbled for old, new in pairs)
    p_value = min(
        chance_of_so_much_worse(newly_faulty, mended),
        chance_of_so_much_worse(newly_garbled, ungarbled),
    )
    return Quality(baseline, candidate, p_value < ALPHA, p_value, identical)
