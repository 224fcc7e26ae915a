"""Check a candidate against a recipe's `thresholds`. A figure within noise of its limit fails."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from topstitch.recipe.profile_model import Thresholds
from topstitch.serving.load.figures import Point
from topstitch.serving.load.speed import Speed
from topstitch.serving.measurement import Measurement


@dataclass(frozen=True)
class _Figure:
    """A measured value to hold against a threshold, with its spread over the repeats."""

    value: float | None
    where: str = ""
    spread: Sequence[float] = ()  # What the repeats gave.


def breaches(
    thresholds: Thresholds, candidate: Measurement, speed: Sequence[Speed]
) -> Iterator[str]:
    """Yield a message for each figure that misses its threshold or could not be measured."""
    for name, limit in thresholds.model_dump(exclude_none=True).items():
        figures = _figures(name[len("min_") :], candidate, speed) or [_Figure(None)]
        yield from filter(None, (_breach(name, limit, figure) for figure in figures))


def threshold_figures(name: str, side: Measurement) -> dict[str, float]:
    """One server's figures for a threshold, by where each was measured.

    For `min_change_percent` they are its throughputs, since the change needs another server.
    """
    name = name[len("min_") :]
    if name == "change_percent":
        return {_at(point): point.figures.output_tokens_per_s for point in side.points}
    return {it.where: it.value for it in _figures(name, side, ()) if it.value is not None}


def _breach(name: str, limit: float, figure: _Figure) -> str | None:
    """Say how a figure misses its threshold or could not be measured, or return None."""

    def misses(value: float) -> bool:
        """Whether a value is on the wrong side of the limit."""
        return value < limit if name.startswith("min_") else value > limit

    if figure.value is None:
        return f"{name} is set, but the figure{figure.where} could not be measured"
    seen = f"{figure.value:.6g}{figure.where}"
    if misses(figure.value):
        return f"{name} is {limit:g}, but the candidate gives {seen}"
    if any(map(misses, figure.spread)):
        return (
            f"{name} is {limit:g}, and the candidate's {seen} is within noise of that:"
            f" the repeats range from {min(figure.spread):.3g} to {max(figure.spread):.3g}"
        )
    if name == "min_change_percent" and limit > 0 and not figure.spread:
        return f"{name} asks for a gain, and one repeat cannot tell {seen} from noise"
    return None


def _figures(name: str, side: Measurement, speed: Sequence[Speed]) -> list[_Figure]:
    """Return the figures that a threshold limits, given its name without `min_` or `max_`."""
    match name:
        case "output_tokens_per_s":
            # Already that of the lowest repeat.
            rates = (each.figures.output_tokens_per_s for each in side.points if each.is_valid)
            return [_Figure(max(rates, default=None))]
        case "change_percent":
            return list(map(_change, speed))
        case "fault_rate":
            return [_Figure(each.fault_rate) for each in side.checks if each.fault_rate_bound]
        case "startup_seconds":
            return [_Figure(side.first_startup_seconds)]
        case "kv_cache_tokens":
            return [_Figure(side.kv_cache_tokens)]
    return [
        _Figure(getattr(point.figures, name), _at(point), point.over_repeats(name))
        for point in side.points
    ]


def _change(speed: Speed) -> _Figure:
    """Return the change in throughput at one concurrency, as a figure for a threshold."""
    if (change := speed.throughput) is None:
        return _Figure(None, _at(speed.candidate))
    spread = () if change.noise.is_unknown else (change.noise.low, change.noise.high)
    return _Figure(change.percent, _at(speed.candidate), spread)


def _at(point: Point) -> str:
    """Return the phrase " at concurrency N" for a point."""
    return f" at concurrency {point.concurrency}"
