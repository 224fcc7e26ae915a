"""The result of a check, with each question and answer behind it."""

from dataclasses import dataclass
from typing import Self

from topstitch.serving.checks.faults import Fault, FaultKind
from topstitch.serving.client.optional_fields import refusal_note

_SHOWN_FAULTS = 5
_EXCERPT = 240


@dataclass(frozen=True)
class Case:
    """One question and its answer."""

    prompt: str  # A long prompt is replaced by a description.
    answer: str
    fault: str | None = None
    kind: FaultKind | None = None
    shares_prefix: bool = False  # Other requests begin the same way, so it can hit the cache.

    @classmethod
    def of(cls, prompt: str, answer: str, fault: Fault | None) -> Self:
        """Make a case from a prompt, its answer and the answer's fault, if it has one."""
        return cls(prompt, answer, fault.message, fault.kind) if fault else cls(prompt, answer)

    @property
    def is_garbled(self) -> bool:
        return self.kind is not None and self.kind.is_garbled

    @property
    def excerpt(self) -> str:
        """The answer, or only its start and end if it is long."""
        half = _EXCERPT // 2
        is_short = len(self.answer) <= _EXCERPT
        return self.answer if is_short else f"{self.answer[:half]} [...] {self.answer[-half:]}"


@dataclass(frozen=True)
class CheckResult:
    """The result of one check of a server, with each question and answer."""

    name: str
    passed: bool
    summary: str
    cases: tuple[Case, ...]
    # For a sample of prompts: the highest true fault rate that fits it, at 95% confidence.
    fault_rate_bound: float | None = None
    # Optional request fields that the server first refused during this check.
    refused_fields: tuple[str, ...] = ()
    is_judged: bool = True  # False for an optional check that blocks nothing, yet did not succeed.

    @property
    def faulty(self) -> list[Case]:
        """The cases whose answer has a fault."""
        return [case for case in self.cases if case.fault]

    @property
    def fault_rate(self) -> float:
        return len(self.faulty) / len(self.cases)

    @property
    def details(self) -> str:
        """The summary, and the first of the flagged answers."""
        verdict = ("passed" if self.passed else "failed") if self.is_judged else "not judged"
        lines = [f"{self.name} {verdict}: {self.summary}"]
        for case in self.faulty[:_SHOWN_FAULTS]:
            lines.append(f"  {case.prompt[:80]!r} -> {case.excerpt!r} ({case.fault})")
        lines += (f"  note: {refusal_note(field)}" for field in self.refused_fields)
        return "\n".join(lines)
