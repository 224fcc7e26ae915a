"""Compute throughput and latency figures from samples, as one point for each concurrency."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from topstitch.serving.load.samples import Reading, Run, Sample

BUSY_GENERATOR = 0.85
_LATE_GENERATOR_SECONDS = 0.05
_SLOW_START = 0.05
_FULL_CACHE = 0.9
_FULL_WAVES = 0.95
_ARRIVED = 0.75
# Among fewer streams, a few that are between requests would look like a loss.
_MANY_STREAMS = 16

Limit = Literal["scheduler", "KV cache", "load generator"]


@dataclass(frozen=True)
class Figures:
    """Throughput and latency figures. Times are seconds; None means that no request gave one."""

    output_tokens_per_s: float
    request_tokens_per_s: float | None
    prompt_tokens_per_s: float | None
    ttft_p50: float | None
    ttft_p95: float | None
    ttft_p99: float | None
    latency_p50: float | None
    latency_p95: float | None
    latency_p99: float | None


@dataclass(frozen=True)
class Point:
    """The results of all repeats at one concurrency."""

    concurrency: int
    requests: int  # For each endpoint, in each repeat.
    figures: Figures  # Throughput is the lowest repeat's; the rest pool all repeats.
    repeats: tuple[Figures, ...]
    prompt_tokens: float | None
    failed: int
    short: int
    errors: tuple[tuple[str, int], ...]
    running: int | None  # The most that any one endpoint had at once.
    waiting: int | None
    limit: Limit | None

    def over_repeats(self, figure: str) -> list[float]:
        """Return the named figure of each repeat that has it."""
        return [value for each in self.repeats if (value := getattr(each, figure)) is not None]

    @property
    def is_valid(self) -> bool:
        """Whether no request at this point failed or ended short."""
        return not (self.failed or self.short)

    @property
    def has_idle_streams(self) -> bool:
        """Whether a part-empty last wave of requests, as slow as a full one, lowers throughput."""
        places = math.ceil(self.requests / self.concurrency) * self.concurrency
        return self.requests < _FULL_WAVES * places

    @property
    def is_held_back(self) -> bool:
        """Whether much of the offered load never reached the engine, as running or waiting."""
        if self.running is None or self.concurrency < _MANY_STREAMS:
            return False
        has_arrived = self.running + (self.waiting or 0) >= _ARRIVED * self.concurrency
        return self.is_valid and not has_arrived and self.limit != "load generator"

    @property
    def why_invalid(self) -> str:
        """A sentence that counts this point's failed and short requests."""
        causes = [f"{count} failed ({error})" for error, count in self.errors]
        short = [f"{self.short} short (does the server honour ignore_eos?)"] if self.short else []
        return (
            f"the point at concurrency {self.concurrency} is invalid: {'; '.join(causes + short)}"
        )


def percentile(values: Iterable[float], rank: float) -> float | None:
    """A percentile, interpolated linearly as NumPy does by default."""
    ordered = sorted(values)
    if not ordered:
        return None
    position = (len(ordered) - 1) * rank / 100
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return below + (above - below) * (position % 1)


def throughput(samples: Sequence[Sample]) -> float:
    """Throughput of all endpoints over one window; summing their rates would overstate it."""
    window = max(each.finished for each in samples) - min(each.started for each in samples)
    tokens = sum(each.output_tokens or 0 for each in samples if each.is_good)
    return tokens / window if tokens else 0.0


def points_of(runs: Sequence[Run]) -> tuple[Point, ...]:
    """Group runs by concurrency into points, from the lowest up."""
    loads = sorted({run.concurrency for run in runs})
    return tuple(_point([run for run in runs if run.concurrency == load]) for load in loads)


def _point(runs: list[Run]) -> Point:
    """Combine the repeats at one concurrency into a point."""
    samples = [sample for run in runs for sample in run.samples]
    readings = [reading for run in runs for reading in run.readings]
    repeats = tuple(_figures(run.samples, throughput(run.samples)) for run in runs)
    figures = _figures(samples, min(each.output_tokens_per_s for each in repeats))
    errors = Counter(sample.error for sample in samples if sample.error)
    return Point(
        concurrency=runs[0].concurrency,
        requests=max(Counter(sample.endpoint for sample in runs[0].samples).values()),
        figures=figures,
        repeats=repeats,
        prompt_tokens=percentile(filter(None, (each.prompt_tokens for each in samples)), 50),
        failed=errors.total(),
        short=sum(sample.short for sample in samples),
        errors=tuple(errors.most_common(3)),
        running=max((reading.running for reading in readings), default=None),
        waiting=max((reading.waiting for reading in readings), default=None),
        limit=_engine_limit(readings, runs[0].concurrency)
        if not any(_generator_is_limit(run, figures) for run in runs)
        else "load generator",
    )


def _figures(samples: Sequence[Sample], total: float) -> Figures:
    """Compute latency percentiles and token rates from the good requests."""
    good = [each for each in samples if each.is_good and each.finished > each.started]
    latencies = [each.finished - each.started for each in good]
    waits = [(each.first_token - each.started, each) for each in good if each.first_token]
    reading = (each.prompt_tokens / wait for wait, each in waits if each.prompt_tokens and wait)
    writing = ((each.output_tokens or 0) / (each.finished - each.started) for each in good)
    return Figures(
        total,
        percentile(writing, 50),
        percentile(reading, 50),
        *(percentile((wait for wait, _ in waits), rank) for rank in (50, 95, 99)),
        *(percentile(latencies, rank) for rank in (50, 95, 99)),
    )


def _generator_is_limit(run: Run, figures: Figures) -> bool:
    """Whether the load generator, rather than the server, limited the run."""
    # Requests that fail at once keep the generator busy too.
    if any(sample.error for sample in run.samples):
        return False
    # Lateness with little CPU time means that something else on the machine has the cores.
    noticeable = max(_LATE_GENERATOR_SECONDS, 0.1 * (figures.latency_p50 or 0))
    return (
        run.generator_busy > BUSY_GENERATOR or run.generator_lag > noticeable or _starts_slowly(run)
    )


def _starts_slowly(run: Run) -> bool:
    """Whether opening the streams took enough of the window to lower the throughput."""
    starts = sorted(sample.started for sample in run.samples)
    streams = run.concurrency * len({sample.endpoint for sample in run.samples})
    window = max(sample.finished for sample in run.samples) - starts[0]
    opening = starts[:streams][-1] - starts[0]
    return streams >= _MANY_STREAMS and opening > max(_LATE_GENERATOR_SECONDS, _SLOW_START * window)


def _engine_limit(readings: list[Reading], concurrency: int) -> Limit | None:
    """Return the engine limit that kept requests queued, if any: the KV cache or the scheduler."""
    for endpoint in {reading.endpoint for reading in readings}:
        own = [reading for reading in readings if reading.endpoint == endpoint]
        queued = [reading for reading in own if reading.waiting]
        # Every request waits for an instant; a limit keeps a queue for much of the run.
        if 3 * len(queued) < len(own):
            continue
        if any((reading.kv_cache_usage or 0) >= _FULL_CACHE for reading in queued):
            return "KV cache"
        if max(reading.running for reading in own) < concurrency:
            return "scheduler"
    return None
