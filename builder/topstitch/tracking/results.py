"""What `status` returns."""

from dataclasses import dataclass
from datetime import date
from enum import StrEnum

from topstitch.edits.outcome import State
from topstitch.errors import TopstitchError
from topstitch.results.findings import Finding
from topstitch.smoke.reproducers import BugState
from topstitch.tracking.bisection import FirstFixed
from topstitch.tracking.tracker import UpstreamStatus


class Advice(StrEnum):
    """What `status` advises to do with a patch."""

    KEEP = "keep"
    DROP = "drop"
    REBASE = "rebase"
    FOLLOW_UP = "follow up"
    REPORT = "report upstream"


@dataclass(frozen=True)
class PatchOnBase:
    """The state of a patch on one base, with the result of its reproducer there."""

    tag: str  # A short name for the base.
    # None if the base was not read, the patch is not used on it, or `run` steps are not built.
    state: State | None = None
    is_used: bool = True  # False where `versions` leaves the base out.
    bug: BugState | None = None  # None if no reproducer was asked to run.
    bug_reason: str = ""
    findings: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class PatchStatus:
    """The facts and the advice for one patch, in one recipe and on one of its bases."""

    name: str
    summary: str
    upstream: tuple[UpstreamStatus, ...]
    pinned: PatchOnBase
    newest: PatchOnBase | None  # None if no base newer than the pinned one is known.
    first_fixed: FirstFixed | None  # None if it was not searched for.
    added: date | None
    age_days: int | None
    review_by: date | None
    review_due: bool
    advice: Advice
    reason: str
    path: str = ""  # Relative to the working folder.


@dataclass(frozen=True)
class PatchSummary:
    """The combined advice for one patch, over all the recipes that use it."""

    name: str
    path: str
    advice: Advice
    reason: str
    uses: tuple[tuple[str, PatchStatus], ...]  # A recipe and status for each recipe and base.

    @property
    def first(self) -> PatchStatus:
        """The status of the first use, for the facts that are the same on every base."""
        return self.uses[0][1]

    @property
    def recipes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(recipe for recipe, _ in self.uses))

    @property
    def review_due(self) -> bool:
        """Whether the patch's date for review has come."""
        return self.first.review_due


@dataclass(frozen=True)
class RecipeStatus:
    """The status of a recipe's patches on one of its bases."""

    recipe: str
    base: str
    newest: str | None
    newest_is_known: bool
    patches: tuple[PatchStatus, ...]
    errors: tuple[TopstitchError, ...] = ()


@dataclass(frozen=True)
class Status:
    """The result of `status`: each recipe on each base, and the advice by patch."""

    results: tuple[RecipeStatus, ...]
    unused: tuple[str, ...]  # Patches that no recipe uses.
    patches: tuple[PatchSummary, ...] = ()

    @property
    def recipes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(result.recipe for result in self.results))

    @property
    def needs_attention(self) -> bool:
        """Whether any patch is unused, is due for review, or has advice other than `keep`."""
        patches = [patch for result in self.results for patch in result.patches]
        return bool(self.unused) or any(
            patch.advice is not Advice.KEEP or patch.review_due for patch in patches
        )

    @property
    def exit_code(self) -> int:
        """The exit code of the first error in any recipe, or 0."""
        return next((error.exit_code for each in self.results for error in each.errors), 0)
