"""Judge a candidate against a baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property

from topstitch.recipe.profile_model import Thresholds
from topstitch.serving.figures import Figures, Point
from topstitch.serving.findings import CheckResult
from topstitch.serving.measurement import Measurement
from topstitch.serving.significance import ALPHA, chance_of_so_much_worse
from topstitch.serving.workload import Workload


@dataclass(frozen=True)
class Quality:
    """One check on both sides."""

    baseline: CheckResult
    candidate: CheckResult
    is_worse: bool
    p_value: float | None  # Only a sample of prompts has one.
    # Information only: two sound servers often word an answer differently.
    identical: int


@dataclass(frozen=True)
class Change:
    """In percent. `low` and `high` come from the least and most favourable pairs of repeats."""

    percent: float
    low: float
    high: float


@dataclass(frozen=True)
class Speed:
    """One concurrency on both sides."""

    baseline: Point
    candidate: Point
    changes: dict[str, Change]  # By figure; empty where either point is invalid.


@dataclass(frozen=True)
class Comparison:
    workload: Workload
    thresholds: Thresholds
    baseline: Measurement
    candidate: Measurement

    @property
    def measurements(self) -> tuple[Measurement, Measurement]:
        return self.baseline, self.candidate

    @cached_property
    def quality(self) -> list[Quality]:
        return list(map(_quality, self.baseline.checks, self.candidate.checks))

    @cached_property
    def speed(self) -> list[Speed]:
        return list(map(_speed, self.baseline.points, self.candidate.points))

    @cached_property
    def problems(self) -> list[str]:
        return [
            *self.baseline.problems,
            *self.candidate.problems,
            *self._quality_problems(),
            *([] if self.candidate.failure else self._breaches()),
        ]

    @property
    def notes(self) -> list[str]:
        failing = [
            f"{each.candidate.name} fails on the candidate, "
            + ("too rarely to tell from chance" if each.baseline.passed else "as on the baseline")
            + f": {each.candidate.summary}"
            for each in self.quality
            if not (each.candidate.passed or each.is_worse)
        ]
        return [*failing, *self.baseline.notes, *self.candidate.notes]

    @property
    def exit_code(self) -> int:
        return 1 if self.problems else 0

    def _quality_problems(self) -> Iterator[str]:
        for each in self.quality:
            check = each.candidate
            if each.is_worse:
                yield f"the candidate is worse at {check.name}: {check.summary}"
            elif not check.passed and check.fault_rate_bound and _fault_rate(check) > 0.5:
                # A candidate that only matches a broken baseline does not pass.
                yield f"most of the candidate's answers are faulty: {check.summary}"
            elif not check.fault_rate_bound and any(case.is_garbled for case in check.cases):
                yield f"the candidate answers {check.name} with rubbish: {check.summary}"

    def _breaches(self) -> Iterator[str]:
        for name, limit in self.thresholds.model_dump(exclude_none=True).items():
            for where, value in self._figures_for(name) or [("", None)]:
                if value is None:
                    yield f"{name} is set, but the figure{where} could not be measured"
                elif value < limit if name.startswith("min_") else value > limit:
                    yield f"{name} is {limit:g}, but the candidate gives {value:.6g}{where}"

    def _figures_for(self, threshold: str) -> list[tuple[str, float | None]]:
        side, figure = self.candidate, threshold[len("min_") :]
        match figure:
            case "output_tokens_per_s":
                rates = (each.figures.output_tokens_per_s for each in side.points if each.is_valid)
                return [("", max(rates, default=None))]
            case "change_percent":
                changes = (
                    (each.candidate, each.changes.get("output_tokens_per_s")) for each in self.speed
                )
                return [
                    (_at(point), change.percent if change else None) for point, change in changes
                ]
            case "fault_rate":
                return [("", _fault_rate(each)) for each in side.checks if each.fault_rate_bound]
            case "startup_seconds":
                return [("", side.first_startup_seconds)]
            case "kv_cache_tokens":
                return [("", side.kv_cache_tokens)]
        return [(_at(point), getattr(point.figures, figure)) for point in side.points]


def _at(point: Point) -> str:
    return f" at concurrency {point.concurrency}"


def _fault_rate(check: CheckResult) -> float:
    return len(check.faulty) / len(check.cases)


def _quality(baseline: CheckResult, candidate: CheckResult) -> Quality:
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


def _speed(baseline: Point, candidate: Point) -> Speed:
    changes = {}
    for name in (field.name for field in fields(Figures)):
        old, new = (
            [getattr(each, name) for each in (point.figures, *point.repeats)]
            for point in (baseline, candidate)
        )
        if baseline.is_valid and candidate.is_valid and all(old + new):
            ratios = new[0] / old[0], min(new) / max(old), max(new) / min(old)
            changes[name] = Change(*(100 * (ratio - 1) for ratio in ratios))
    return Speed(baseline, candidate, changes)
