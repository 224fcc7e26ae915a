"""What `check`, `build` and `publish` return."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from topstitch.edits.outcome import State
from topstitch.errors import CheckError, OutsideError, TopstitchError
from topstitch.results.findings import Finding
from topstitch.results.tests import TestOutcome, TestResult


@dataclass(frozen=True)
class PackageChange:
    """A distribution's version in the vendor's image and in the built one."""

    name: str
    old: str | None  # Versions; None where the distribution is not installed.
    new: str | None

    def __str__(self) -> str:
        return f"{self.name} {self.old or '(none)'} -> {self.new or '(none)'}"


@dataclass(frozen=True)
class LeftOut:
    """A patch that is not applied, because its `versions` do not match the base."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name}: {self.reason}"


@dataclass(frozen=True)
class PatchResult:
    """How one patch fared on one base: its state, its files and its findings."""

    name: str
    state: State
    notes: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    obsolete: bool = False  # Its reproducer passes without it.
    findings: tuple[Finding, ...] = ()
    not_judged: tuple[str, ...] = ()  # What the analysis could not see, and why.
    # False if its target is missing while `run` steps, which may bring it, are not built.
    judged: bool = True
    waits_on: str | None = None  # An earlier patch that it builds on, and that does not apply.

    @property
    def errors(self) -> tuple[Finding, ...]:
        """The findings that stop a build."""
        return tuple(finding for finding in self.findings if finding.is_error)

    @property
    def has_failure(self) -> bool:
        """Whether the patch stops a build: it does not apply, or has an error finding."""
        return bool(self.errors) or (self.judged and not self.state.is_fine)


@dataclass(frozen=True)
class Result:
    """The result of checking, building or publishing one recipe on one base."""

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
    findings: tuple[Finding, ...] = ()  # Findings that belong to no single patch.
    left_out: tuple[LeftOut, ...] = ()

    def with_error(self, error: TopstitchError | OSError) -> Self:
        """Return the result with this error, turning an OSError into an OutsideError."""
        if isinstance(error, OSError):
            return replace(self, error=OutsideError.from_os(error))
        return replace(self, error=error)

    def allowing(self, allow: Sequence[str]) -> Self:
        """The result with each finding that an entry of `allow` names marked as allowed."""
        patches = tuple(
            replace(patch, findings=tuple(each.under(allow) for each in patch.findings))
            for patch in self.patches
        )
        findings = tuple(each.under(allow) for each in self.findings)
        return replace(self, patches=patches, findings=findings)

    @property
    def all_findings(self) -> tuple[Finding, ...]:
        """The findings of each patch, and then those of the image."""
        return (*(each for patch in self.patches for each in patch.findings), *self.findings)

    @property
    def has_failure(self) -> bool:
        """Whether a patch, a test or a finding failed the image. `error` does not count."""
        failed_test = any(test.outcome is TestOutcome.FAILED for test in self.tests)
        failed_patch = any(patch.has_failure for patch in self.patches)
        return failed_test or failed_patch or any(each.is_error for each in self.findings)

    @property
    def exit_code(self) -> int:
        """The exit code for a failure, an error or a skipped test, in that order, or else 0."""
        if self.has_failure:
            return CheckError.exit_code
        if self.error:
            return self.error.exit_code
        skipped = any(test.outcome is TestOutcome.SKIPPED for test in self.tests)
        return OutsideError.exit_code if skipped else 0
