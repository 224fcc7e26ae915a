"""What `bisect` returns."""

from dataclasses import dataclass
from enum import StrEnum

from topstitch.authoring.steps import WrittenPatch
from topstitch.results.build import PackageChange


class StepOutcome(StrEnum):
    GOOD = "good"
    BAD = "bad"
    SKIPPED = "skipped"  # It cannot work, or it fails in another way than the bad end.


class CulpritKind(StrEnum):
    PATCH = "patch"
    PACKAGE = "package"
    FILES = "files"
    COMMIT = "commit"
    OUTSIDE = "outside"  # In no Python package.


@dataclass(frozen=True)
class BisectStep:
    """One image that was tried, however often the test ran on it."""

    tried: str
    outcome: StepOutcome
    seconds: float
    test_seconds: float  # The part of `seconds` that the test itself took.
    runs: int
    reason: str = ""  # Why it is bad or was skipped.


@dataclass(frozen=True)
class Culprit:
    """What broke the test, with the evidence for it."""

    kind: CulpritKind
    name: str  # A patch, a package, a commit, or a range of commits as `GOOD..BAD`.
    good: str | None  # Versions of the package, or commits, or else bases.
    bad: str | None
    files: tuple[str, ...] = ()
    packages: tuple[PackageChange, ...] = ()  # All that take part, the named one first.
    commits: tuple[str, ...] = ()  # Each with its subject.
    notes: tuple[str, ...] = ()
    diff: str = ""  # The blamed change, if it is short text.
    runs: int = 0  # How often the test ran with it, and as often without it, to confirm it.


@dataclass(frozen=True)
class BisectResult:
    """The result of `bisect`: the culprit or why there is none, and the steps."""

    recipe: str
    test: str
    good: str
    bad: str
    culprit: Culprit | None
    steps: tuple[BisectStep, ...]
    reason: str = ""  # Why there is no culprit.
    failure: str = ""  # How the test fails on the bad base.
    command: str = ""  # What the test runs.
    notes: tuple[str, ...] = ()
    captured: WrittenPatch | None = None
    not_captured: str | None = None  # Why the workaround that was asked for is not written.

    @property
    def has_failed_capture(self) -> bool:
        """Whether a workaround was asked for and failed, for a kind of culprit that can have
        one.
        """
        has_none = (CulpritKind.PATCH, CulpritKind.OUTSIDE)
        return bool(self.not_captured and self.culprit and self.culprit.kind not in has_none)

    @property
    def exit_code(self) -> int:
        return 0 if self.culprit and not self.has_failed_capture else 1


class NoCulpritError(Exception):
    """The search can go no further, and has nothing to blame. The message says why."""


class UnconfirmedError(NoCulpritError):
    """Fresh runs did not confirm a suspect, so an earlier step may have been wrong."""
