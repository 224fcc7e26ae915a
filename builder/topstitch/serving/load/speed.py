"""How the figures of two points differ."""

from dataclasses import dataclass, fields

from topstitch.serving.load.figures import Figures, Point
from topstitch.serving.load.noise import Noise, noise_of


@dataclass(frozen=True)
class FigureChange:
    """The change of one figure, in percent.

    `low` and `high` come from the least and most favourable pairs of repeats.
    """

    percent: float
    low: float
    high: float
    noise: Noise


@dataclass(frozen=True)
class Speed:
    """The baseline's and candidate's points at one concurrency, and the changes between them."""

    baseline: Point
    candidate: Point
    changes: dict[str, FigureChange]  # By figure; empty where either point is invalid.

    @property
    def throughput(self) -> FigureChange | None:
        """The change in output tokens per second, or None if a point is invalid."""
        return self.changes.get("output_tokens_per_s")


def speed_of(baseline: Point, candidate: Point) -> Speed:
    """Compare the figures of two points, as percentages with their noise."""
    changes = {}
    for name in (field.name for field in fields(Figures)):
        old, new = (
            [getattr(each, name) for each in (point.figures, *point.repeats)]
            for point in (baseline, candidate)
        )
        if baseline.is_valid and candidate.is_valid and all(old + new):
            ratios = new[0] / old[0], min(new) / max(old), max(new) / min(old)
            percent, low, high = (100 * (ratio - 1) for ratio in ratios)
            changes[name] = FigureChange(percent, low, high, noise_of(old[1:], new[1:]))
    return Speed(baseline, candidate, changes)
