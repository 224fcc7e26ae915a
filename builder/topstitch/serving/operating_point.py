"""Choose the load to run at, and the profile to run."""

from dataclasses import dataclass
from functools import cached_property

from topstitch.serving.figures import Point
from topstitch.serving.measurement import Measurement
from topstitch.serving.workload import Workload

# More load must gain over a twentieth in throughput to be worth its waiting.
_AS_GOOD = 0.95


@dataclass(frozen=True)
class Target:
    max_latency_p95: float | None = None
    max_ttft_p95: float | None = None

    def is_met_by(self, point: Point) -> bool:
        pairs = (
            (point.figures.latency_p95, self.max_latency_p95),
            (point.figures.ttft_p95, self.max_ttft_p95),
        )
        return all(most is None or (seen is not None and seen <= most) for seen, most in pairs)


@dataclass(frozen=True)
class Recommendation:
    measurement: Measurement
    point: Point
    reason: str


@dataclass(frozen=True)
class Sweep:
    workload: Workload
    target: Target
    measurements: tuple[Measurement, ...]

    @cached_property
    def recommended(self) -> Recommendation | None:
        if not all(each.is_complete for each in self.measurements):
            return None
        choices = filter(None, (recommend(each, self.target) for each in self.measurements))
        return max(choices, key=lambda each: each.point.figures.output_tokens_per_s, default=None)

    @property
    def problems(self) -> list[str]:
        problems = [problem for each in self.measurements for problem in each.problems]
        return problems or ([] if self.recommended else ["no point meets the latency target"])

    @property
    def notes(self) -> list[str]:
        return [note for each in self.measurements for note in each.notes]

    @property
    def exit_code(self) -> int:
        return 1 if self.problems else 0


def recommend(measurement: Measurement, target: Target) -> Recommendation | None:
    """The least load that gives nearly the best throughput within the target."""

    def rate(point: Point) -> float:
        return point.figures.output_tokens_per_s

    valid = [point for point in measurement.points if point.is_valid]
    allowed = [point for point in valid if target.is_met_by(point)]
    if not allowed:
        return None
    chosen = next(each for each in allowed if rate(each) >= _AS_GOOD * max(map(rate, allowed)))
    higher = [point for point in valid if point.concurrency > chosen.concurrency]
    if any(_AS_GOOD * rate(point) > rate(chosen) for point in higher):
        reason = "more load misses the latency target"
    elif any(point.limit == "load generator" for point in higher):
        reason = "past it the load generator is the limit"
    elif higher:
        reason = "more load buys only waiting"
    elif chosen is measurement.points[-1]:
        reason = "it is the highest load tried, so more may give more"
    else:
        reason = "the points at higher load are invalid"
    return Recommendation(measurement, chosen, reason)
