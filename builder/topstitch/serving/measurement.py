"""The checks and load figures of one server, or one set of replicas."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from topstitch.serving.checks.recording import Recording
from topstitch.serving.checks.results import CheckResult
from topstitch.serving.checks.traits import Trait
from topstitch.serving.client.optional_fields import refusal_note
from topstitch.serving.load.figures import Point, points_of
from topstitch.serving.load.replicas import ReplicaFigures, replicas_of
from topstitch.serving.load.samples import Run


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """All that was measured on one server, or one set of replicas.

    None stands for what could not be known, such as the image behind a URL.
    """

    name: str
    endpoints: tuple[str, ...] = ()
    image_digest: str | None = None
    args: tuple[str, ...] = ()
    model: str | None = None
    model_revision: str | None = None
    first_startup_seconds: float | None = None
    second_startup_seconds: float | None = None
    kv_cache_tokens: int | None = None
    checks: tuple[CheckResult, ...] = ()
    recording: Recording | None = None  # For `fidelity`.
    traits: tuple[Trait, ...] = ()  # For `behaviour`.
    runs: tuple[Run, ...] = ()
    refused_fields: tuple[str, ...] = ()  # Optional request fields, which were then left out.
    relay: str | None = None  # What the load went through, such as an SSH tunnel.
    failure: str | None = None  # Why the server did not start, or stopped early.
    log: str = ""  # The end of the server's log, after a failure.
    is_complete: bool = True  # False if the run ended before this server was fully measured.

    @cached_property
    def points(self) -> tuple[Point, ...]:
        """The figures at each concurrency."""
        return points_of(self.runs)

    @cached_property
    def replicas(self) -> tuple[ReplicaFigures, ...]:
        """The figures of each replica alone."""
        return replicas_of(self.endpoints, self.runs)

    @property
    def problems(self) -> list[str]:
        """The server's failure and its invalid points, as messages."""
        failure = [f"{self.name}: {self.failure}"] if self.failure else []
        return failure + [
            f"{name}: {point.why_invalid}"
            for name, points in self._servers
            for point in points
            if not point.is_valid
        ]

    @property
    def notes(self) -> list[str]:
        """What the server refused, and the bottlenecks that limited the figures."""
        return [*self.server_notes, *self._generator_notes]

    @property
    def server_notes(self) -> list[str]:
        """The notes on the server, and on the way to it."""
        notes = [f"{self.name}: {refusal_note(field)}" for field in self.refused_fields]
        notes += (_lag_note(replica) for replica in self.replicas if replica.lags)
        for name, points in self._servers:
            notes += _queue_note(name, points)
        if self.relay and self.runs:
            notes.append(
                f"{self.name}: the load went through {self.relay}, which can cap throughput and"
                " add latency, so the server may be faster than shown. To avoid that, measure its"
                " URL from a machine beside it."
            )
        if loads := self._loads(lambda point: point.is_held_back):
            notes.append(
                f"{self.name}: the engine saw much less than the offered load at concurrency"
                f" {loads}. A proxy, a tunnel or the server's front end may hold requests back."
            )
        return notes

    @property
    def _generator_notes(self) -> list[str]:
        notes = []
        if loads := self._loads(lambda point: point.limit == "load generator"):
            notes.append(
                f"{self.name}: the load generator was itself the limit at concurrency"
                f" {loads}, so the server may be faster than shown."
                " Give it more free cores and --workers, or make the run longer with --requests."
            )
        if loads := self._loads(lambda point: point.has_idle_streams):
            notes.append(
                f"{self.name}: streams stood idle at the end at concurrency {loads}, so the server"
                " may be faster than shown. Make --requests a multiple of each concurrency."
            )
        return notes

    @property
    def _servers(self) -> list[tuple[str, tuple[Point, ...]]]:
        """Each replica's URL with its points, or the one server's name with its own."""
        return [(each.url, each.points) for each in self.replicas] or [(self.name, self.points)]

    def _loads(self, is_meant: Callable[[Point], bool]) -> str:
        """List the concurrencies of the points that match, as text."""
        return ", ".join(str(point.concurrency) for point in self.points if is_meant(point))


def _lag_note(replica: ReplicaFigures) -> str:
    """Say that a replica is slow, with its share of the fastest one's throughput."""
    shares = ", ".join(f"{share:.0%} at {load}" for load, share in replica.lags.items())
    return (
        f"{replica.url} is slow, and lowers the total."
        f" Its share of the fastest replica's throughput, by concurrency: {shares}."
    )


def _queue_note(name: str, points: Sequence[Point]) -> Iterator[str]:
    """Yield a note on the lowest concurrency at which the scheduler or KV cache was the limit."""
    if first := next((each for each in points if each.limit in ("scheduler", "KV cache")), None):
        remedy = (
            "Raise --max-num-seqs, or this server's equivalent."
            if first.limit == "scheduler"
            else "Give it more memory, or a smaller data type."
        )
        yield (
            f"{name}: the {first.limit} is the limit from concurrency {first.concurrency}:"
            f" the engine ran at most {first.running} and kept up to {first.waiting} waiting."
            f" {remedy}"
        )
