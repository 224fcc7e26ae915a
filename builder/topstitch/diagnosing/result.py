"""What `diagnose` returns."""

from dataclasses import dataclass
from functools import cached_property

from topstitch.diagnosing.compile_breaks import CompileBreak
from topstitch.diagnosing.threads import ThreadProfile
from topstitch.diagnosing.verdict import HostVerdict, host_verdict
from topstitch.errors import Problem
from topstitch.importing.capturing.result import CapturedPatch
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement


@dataclass(frozen=True, kw_only=True)
class Diagnosis:
    """The result of `diagnose`: compile breaks, thread profiles and a verdict on the host."""

    workload: Workload
    server: Measurement  # Of the last start.
    starts: int = 1
    compile_breaks: tuple[CompileBreak, ...] = ()
    threads: tuple[ThreadProfile, ...] = ()
    sampling_failure: Problem | None = None  # Such as tracing that was denied.
    patch: CapturedPatch | None = None
    capture_failure: str | None = None
    remarks: tuple[str, ...] = ()

    @property
    def measurements(self) -> tuple[Measurement, ...]:
        return (self.server,)

    @cached_property
    def verdict(self) -> HostVerdict:
        """Whether the host looks like the limit, or why that could not be judged."""
        if self.server.failure:
            return HostVerdict(None, self._why_no_server())
        if failure := self.sampling_failure:
            text = f"The host was not sampled: {failure.message.rstrip('.')}."
            return HostVerdict(None, f"{text} {failure.remedy or ''}".strip())
        if any(point.failed for point in self.server.points):
            return HostVerdict(None, "The host was not judged: requests failed under the load.")
        return host_verdict(self.threads, self.server.args)

    @property
    def problems(self) -> list[str]:
        """What makes the command fail: a server that did not start, failed requests or capture."""
        # Short answers are no problem here: they spoil a throughput figure, but still load the
        # server.
        failed = [point.why_invalid for point in self.server.points if point.failed]
        return list(filter(None, [self.server.failure, *failed, self.capture_failure]))

    @property
    def notes(self) -> list[str]:
        notes = [*self.remarks, *self.server.server_notes]
        if any(point.limit == "load generator" for point in self.server.points):
            notes.append(
                "the load generator was itself the limit, so the server may be busier under real"
                " load. Give Topstitch a free core, or raise --output-tokens."
            )
        return notes

    @property
    def exit_code(self) -> int:
        return 1 if self.problems else 0

    def _why_no_server(self) -> str:
        """Explain a server that did not start, naming the compile break that remains if any."""
        other = next((each for each in self.compile_breaks if not each.removed), None)
        if other is None:
            return f"The host was not judged: {self.server.failure}. See the server's log."
        reason = f" ({other.reason.rstrip('.')})" if other.reason else ""
        return (
            f"The host was not judged: torch.compile stops in {other}{reason}."
            " Change that function with `topstitch edit`."
        )
