"""Recommend a profile and a concurrency from the results of a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from topstitch.serving.load.figures import Point
from topstitch.serving.load.noise import Noise, noise_of
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement

# A point with this share of the best throughput is as good: more load would mostly add waiting.
_AS_GOOD = 0.95


@dataclass(frozen=True)
class LatencyTarget:
    """The limits on p95 latency and time to first token that a point must meet."""

    max_latency_p95: float | None = None
    max_ttft_p95: float | None = None

    def is_met_by(self, point: Point) -> bool:
        """Whether the point meets the target in every repeat, and so not by luck."""
        return all(
            most is None or (seen is not None and seen <= most)
            for figures in (point.figures, *point.repeats)
            for seen, most in (
                (figures.latency_p95, self.max_latency_p95),
                (figures.ttft_p95, self.max_ttft_p95),
            )
        )


@dataclass(frozen=True)
class ThroughputLead:
    """The recommended point's throughput against that of the next best choice."""

    over: str
    noise: Noise


@dataclass(frozen=True)
class Recommendation:
    """The recommended server and concurrency, with the reason."""

    measurement: Measurement
    point: Point
    reason: str
    lead: ThroughputLead | None = None


@dataclass(frozen=True)
class Sweep:
    """The result of `sweep`: each profile's measurement, and the recommended point."""

    workload: Workload
    target: LatencyTarget
    measurements: tuple[Measurement, ...]

    @cached_property
    def recommended(self) -> Recommendation | None:
        """The best profile and concurrency within the latency target, or None."""
        if not all(each.is_complete for each in self.measurements):
            return None
        return _recommend(self.measurements, self.target)

    @property
    def problems(self) -> list[str]:
        """The servers' failures, or else that no point meets the latency target."""
        problems = [problem for each in self.measurements for problem in each.problems]
        return problems or ([] if self.recommended else ["no point meets the latency target"])

    @property
    def notes(self) -> list[str]:
        return [note for each in self.measurements for note in each.notes]

    @property
    def exit_code(self) -> int:
        return 1 if self.problems else 0


def _recommend(measurements: Sequence[Measurement], target: LatencyTarget) -> Recommendation | None:
    """The least load that gives nearly the best throughput of any profile within the target."""
    allowed = [
        (measurement, point)
        for measurement in measurements
        for point in measurement.points
        if point.is_valid and target.is_met_by(point)
    ]
    if not allowed:
        return None
    enough = _AS_GOOD * max(_rate(point) for _, point in allowed)
    measurement, chosen = min(
        (each for each in allowed if _rate(each[1]) >= enough),
        key=lambda each: (each[1].concurrency, -_rate(each[1])),
    )
    reason = _why_no_more(chosen, measurement.points)
    return Recommendation(measurement, chosen, reason, _lead(measurement, chosen, allowed))


def _lead(
    own: Measurement, chosen: Point, allowed: Sequence[tuple[Measurement, Point]]
) -> ThroughputLead | None:
    """Compare the chosen point's throughput with the best other point at no higher concurrency."""
    rivals = [
        (measurement, point)
        for measurement, point in allowed
        if point is not chosen and point.concurrency <= chosen.concurrency
    ]
    if not rivals:
        return None
    measurement, rival = max(rivals, key=lambda each: _rate(each[1]))
    profile = "" if measurement is own else f"{measurement.name} at "
    rates = (point.over_repeats("output_tokens_per_s") for point in (rival, chosen))
    return ThroughputLead(f"{profile}concurrency {rival.concurrency}", noise_of(*rates))


def _why_no_more(chosen: Point, points: Sequence[Point]) -> str:
    """Explain why a higher concurrency than the chosen one is not recommended."""
    higher = [each for each in points if each.is_valid and each.concurrency > chosen.concurrency]
    if any(_AS_GOOD * _rate(point) > _rate(chosen) for point in higher):
        return "more load misses the latency target"
    if any(point.limit == "load generator" for point in higher):
        return "past it the load generator is the limit"
    if any(point.has_idle_streams and not point.limit for point in higher):
        return "past it too few requests were sent to tell"
    if any(point.is_held_back for point in higher):
        return "past it the load did not reach the engine"
    if higher:
        return "more load buys only waiting"
    if chosen is points[-1]:
        return "it is the highest load tried, so more may give more"
    return "the points at higher load are invalid"


def _rate(point: Point) -> float:
    """Return a point's output tokens per second."""
    return point.figures.output_tokens_per_s
