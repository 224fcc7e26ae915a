"""What a check found."""

from dataclasses import dataclass

from topstitch.serving.faults import GARBLED

_SHOWN_FAULTS = 5
_EXCERPT = 240


@dataclass(frozen=True)
class Case:
    """One question and its answer."""

    prompt: str  # A long one is described instead.
    answer: str
    fault: str | None = None

    @property
    def is_garbled(self) -> bool:
        return (self.fault or "").startswith(GARBLED)

    @property
    def excerpt(self) -> str:
        half = _EXCERPT // 2
        is_short = len(self.answer) <= _EXCERPT
        return self.answer if is_short else f"{self.answer[:half]} [...] {self.answer[-half:]}"


@dataclass(frozen=True)
class CheckResult:
    name: str
    passed: bool
    summary: str
    cases: tuple[Case, ...]
    # For a sample of prompts: the highest true fault rate that fits it, at 95% confidence.
    fault_rate_bound: float | None = None

    @property
    def faulty(self) -> list[Case]:
        return [case for case in self.cases if case.fault]

    @property
    def details(self) -> str:
        """The summary, and the first of the flagged answers."""
        lines = [f"{self.name} {'passed' if self.passed else 'failed'}: {self.summary}"]
        for case in self.faulty[:_SHOWN_FAULTS]:
            lines.append(f"  {case.prompt[:80]!r} -> {case.excerpt!r} ({case.fault})")
        return "\n".join(lines)
