"""The figures of each replica alone, and which of them lag."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from topstitch.serving.load.figures import Point, points_of
from topstitch.serving.load.samples import Run

_SLOW = 0.8


@dataclass(frozen=True)
class ReplicaFigures:
    """One replica's own points, and the concurrencies at which it lags."""

    url: str
    points: tuple[Point, ...]
    # For each concurrency at which it lags: its throughput as a share of the fastest replica's.
    lags: dict[int, float]


def replicas_of(urls: Sequence[str], runs: Sequence[Run]) -> tuple[ReplicaFigures, ...]:
    """Compute each replica's own figures. Return nothing for a single server."""
    if len(urls) < 2:
        return ()
    everyone = [points_of([_share(run, index) for run in runs]) for index in range(len(urls))]
    return tuple(
        ReplicaFigures(url, own, _lags(own, everyone))
        for url, own in zip(urls, everyone, strict=True)
    )


def _share(run: Run, endpoint: int) -> Run:
    """Return the run with only one endpoint's samples and readings."""
    return replace(
        run,
        samples=tuple(each for each in run.samples if each.endpoint == endpoint),
        readings=tuple(each for each in run.readings if each.endpoint == endpoint),
    )


def _lags(own: Sequence[Point], everyone: Sequence[Sequence[Point]]) -> dict[int, float]:
    """Return, by concurrency, a lagging replica's share of the fastest replica's throughput.

    Replicas are loaded together, so one that lags in every repeat did not just have bad luck.
    """
    lags = {}
    for point, *peers in zip(own, *everyone, strict=True):
        if not point.is_valid:
            continue
        fastest = map(max, zip(*map(_rates, peers), strict=True))
        shares = [rate / best for rate, best in zip(_rates(point), fastest, strict=True)]
        if max(shares) < _SLOW:
            lags[point.concurrency] = median(shares)
    return lags


def _rates(point: Point) -> list[float]:
    """Return a point's output tokens per second in each repeat."""
    return [each.output_tokens_per_s for each in point.repeats]
