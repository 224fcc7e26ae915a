"""What a test found."""

from dataclasses import dataclass
from enum import StrEnum

_TAIL_LINES = 30
_LONGEST_LINE = 500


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

    @property
    def log_tail(self) -> str:
        return log_tail(self.log)


def log_tail(log: str) -> str:
    return "\n".join(line[:_LONGEST_LINE] for line in log.rstrip().splitlines()[-_TAIL_LINES:])
