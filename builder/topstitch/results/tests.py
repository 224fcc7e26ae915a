"""The result of one test of an image."""

import re
from dataclasses import dataclass
from enum import StrEnum

_TAIL_LINES = 30
_LONGEST_LINE = 500
_EARLIER_ERRORS = 5
_EXCEPTION = re.compile(r"(?:Error|Exception): .*")


class TestOutcome(StrEnum):
    __test__ = False  # Keeps pytest from collecting this class.

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"  # It could not run, which is never a pass.


@dataclass(frozen=True)
class TestResult:
    """The outcome of one test, with its reason, its log and where it ran."""

    __test__ = False

    name: str
    outcome: TestOutcome
    reason: str = ""
    log: str = ""
    seconds: float = 0.0
    how: str = ""  # What was run, in words that may be published.
    warnings: tuple[str, ...] = ()  # Failures that were accepted.
    image: str | None = None  # The image's name on the runner, for inspecting a failure.
    runner: str | None = None
    node: str | None = None
    devices: tuple[str, ...] = ()  # The devices that the runner really granted.

    @property
    def log_tail(self) -> str:
        return log_tail(self.log)


def log_tail(log: str) -> str:
    """The last lines of a log, preceded by the last few exceptions from earlier in it.

    The tail alone is not enough: a crashed vLLM ends with "See root cause above".
    """
    lines = [line[:_LONGEST_LINE] for line in log.rstrip().splitlines()]
    above, tail = lines[:-_TAIL_LINES], lines[-_TAIL_LINES:]
    errors = {found[0]: line for line in above if (found := _EXCEPTION.search(line))}
    earlier = list(errors.values())[-_EARLIER_ERRORS:]
    return "\n".join([*earlier, "[...]", *tail] if earlier else tail)
