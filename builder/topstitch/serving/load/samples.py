"""The raw observations under load: requests, readings of metrics, and runs."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Sample:
    """One request. Times are seconds from the start of its run."""

    endpoint: int
    started: float
    first_token: float | None
    finished: float
    prompt_tokens: int | None
    output_tokens: int | None
    error: str | None = None
    short: bool = False  # The answer has fewer tokens than were asked for.
    timed_out: bool = False

    @property
    def is_good(self) -> bool:
        """Whether the request succeeded, with all the tokens that were asked for."""
        return self.error is None and not self.short


@dataclass(frozen=True)
class Reading:
    """One look at an endpoint's /metrics."""

    endpoint: int
    at: float
    running: int
    waiting: int
    kv_cache_usage: float | None


@dataclass(frozen=True)
class Run:
    """One repeat at one concurrency, on all endpoints together."""

    concurrency: int
    repeat: int
    samples: tuple[Sample, ...]
    readings: tuple[Reading, ...] = ()
    # Of the busiest worker: the share of the time that it ran or waited for a core, and how late
    # its timers were (p90).
    generator_busy: float = 0.0
    generator_lag: float = 0.0
    generator_seconds: float = 0.0  # The processor time of all workers.
    workers: int = 1
