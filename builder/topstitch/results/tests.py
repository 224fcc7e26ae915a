"""What a test found."""

import re
from dataclasses import dataclass
from enum import StrEnum

_TAIL_LINES = 30
_LONGEST_LINE = 500
_EARLIER_ERRORS = 5
_EXCEPTION = re.compile(r"(?:Error|Exception): .*")


class TestOutcome(StrEnum):
    __test__ = False  # Not one of pytest's.

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"  # It could not run, which is never a pass.


@dataclass(frozen=True)
class TestResult:
    __test__ = False

    name: str
    outcome: TestOutcome
    reason: str = ""
    log: str = ""
    seconds: float = 0.0
    how: str = ""  # What was run, in words that may be published.
    warnings: tuple[str, ...] = ()  # Failures that were accepted.
    image: str | None = None  # What the runner calls the image, for a look at one that failed.
    runner: str | None = None
    node: str | None = None
    devices: tuple[str, ...] = ()  # Those that were really granted.

    @property
    def log_tail(self) -> str:
        return log_tail(self.log)


def log_tail(log: str) -> str:
    """With the exceptions above it: a dead vLLM's last words are "See root cause above"."""
    lines = [line[:_LONGEST_LINE] for line in log.rstrip().splitlines()]
    above, tail = lines[:-_TAIL_LINES], lines[-_TAIL_LINES:]
    errors = {found[0]: line for line in above if (found := _EXCEPTION.search(line))}
    earlier = list(errors.values())[-_EARLIER_ERRORS:]
    return "\n".join([*earlier, "[...]", *tail] if earlier else tail)
