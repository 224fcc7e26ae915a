"""What may be decided about a diagnostic: a fault, no fault, or that it cannot be told."""

from dataclasses import dataclass

from topstitch.results.findings import Severity


@dataclass(frozen=True)
class Confirmed:
    """The verdict that a diagnostic is a real problem, to be reported as a finding."""

    severity: Severity
    message: str
    package: str = ""  # The top-level package whose interface is misused, if it is known.
    is_universal: bool = False  # No other platform, setting or installed package would mend it.


@dataclass(frozen=True)
class Undecided:
    """The verdict that a diagnostic cannot be decided. `what` is listed as not judged."""

    what: str


Verdict = Confirmed | Undecided | None
