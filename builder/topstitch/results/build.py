"""What `check`, `build` and `publish` return."""

from dataclasses import dataclass, replace
from typing import Self

from topstitch.edits.outcome import State
from topstitch.errors import CheckError, OutsideError, TopstitchError
from topstitch.results.tests import TestOutcome, TestResult


@dataclass(frozen=True)
class PackageChange:
    name: str
    old: str | None  # Versions; None where the distribution is not installed.
    new: str | None

    def __str__(self) -> str:
        return f"{self.name} {self.old or '(none)'} -> {self.new or '(none)'}"


@dataclass(frozen=True)
class PatchResult:
    name: str
    state: State
    notes: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    obsolete: bool = False  # Its reproducer passes without it.


@dataclass(frozen=True)
class Result:
    """One recipe on one base."""

    recipe: str
    base: str
    digest: str | None = None
    patches: tuple[PatchResult, ...] = ()
    tests: tuple[TestResult, ...] = ()
    image: str | None = None
    tags: tuple[str, ...] = ()
    published: bool = False
    error: TopstitchError | None = None
    packages: tuple[PackageChange, ...] = ()
    unmet: tuple[str, ...] = ()  # Requirements that the package changes leave unmet.

    def with_error(self, error: TopstitchError | OSError) -> Self:
        if isinstance(error, OSError):
            return replace(self, error=OutsideError.from_os(error))
        return replace(self, error=error)

    @property
    def has_failure(self) -> bool:
        """Whether a patch or a test failed, as opposed to something outside."""
        failed_test = any(test.outcome is TestOutcome.FAILED for test in self.tests)
        return failed_test or not all(patch.state.is_fine for patch in self.patches)

    @property
    def exit_code(self) -> int:
        if self.has_failure:
            return CheckError.exit_code
        if self.error:
            return self.error.exit_code
        skipped = any(test.outcome is TestOutcome.SKIPPED for test in self.tests)
        return OutsideError.exit_code if skipped else 0
