"""The checks and load figures of one server, or one set of replicas."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from topstitch.serving.figures import Point, points_of
from topstitch.serving.findings import CheckResult
from topstitch.serving.samples import Run


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """None stands for what could not be known, such as the image behind a URL."""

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
    runs: tuple[Run, ...] = ()
    failure: str | None = None  # It did not start, or it died.
    log: str = ""  # The end of it, after a failure.
    is_complete: bool = True  # False if the run ended before this server was fully measured.

    @cached_property
    def points(self) -> tuple[Point, ...]:
        return points_of(self.runs)

    @property
    def problems(self) -> list[str]:
        invalid = [point.why_invalid for point in self.points if not point.is_valid]
        return [f"{self.name}: {each}" for each in filter(None, [self.failure, *invalid])]

    @property
    def notes(self) -> list[str]:
        """The bottlenecks that limited the figures."""
        notes = []
        queued = [each for each in self.points if each.limit in ("scheduler", "KV cache")]
        if queued:
            first = queued[0]
            remedy = (
                "Raise --max-num-seqs, or this server's equivalent."
                if first.limit == "scheduler"
                else "Give it more memory, or a smaller data type."
            )
            notes.append(
                f"{self.name}: the {first.limit} is the limit from concurrency {first.concurrency}:"
                f" the engine ran at most {first.running} and kept up to {first.waiting} waiting."
                f" {remedy}"
            )
        if loads := self._loads(lambda point: point.limit == "load generator"):
            notes.append(
                f"{self.name}: the load generator was itself the limit at concurrency"
                f" {loads}, so the server may be faster than shown."
                " Give it a free core, or share the load among several machines."
            )
        if loads := self._loads(lambda point: point.is_held_back):
            notes.append(
                f"{self.name}: the engine saw much less than the offered load at concurrency"
                f" {loads}. A proxy, a tunnel or the server's front end may hold requests back."
            )
        if loads := self._loads(lambda point: point.has_idle_streams):
            notes.append(
                f"{self.name}: streams stood idle at the end at concurrency {loads}, so the server"
                " may be faster than shown. Make --requests a multiple of each concurrency."
            )
        return notes

    def _loads(self, is_meant: Callable[[Point], bool]) -> str:
        return ", ".join(str(point.concurrency) for point in self.points if is_meant(point))
