"""What `bump` returns."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from topstitch.errors import CheckError
from topstitch.results.findings import Finding


class BumpAction(StrEnum):
    """What a bump did with a patch, or what keeps it from doing so."""

    KEPT = "kept"
    DROPPED = "dropped"
    REBASED = "rebased"
    LIMITED = "limited"  # By `versions`, to the bases that still need it.
    UNUSED = "unused"  # Its `versions` leave out every base.
    CONFLICT = "conflict"
    WAITING = "waiting"  # For the conflict of an earlier patch that it builds on.
    UNFIT = "unfit"  # It applies, but has an error among its findings.


@dataclass(frozen=True)
class BumpedPatch:
    """One patch in the result of `bump`: the action, its reason, and any conflicts."""

    name: str
    action: BumpAction
    reason: str
    notes: tuple[str, ...] = ()
    upstream: tuple[str, ...] = ()
    work_tree: str | None = None
    conflicts: tuple[str, ...] = ()  # Files in the work tree.
    further_work_trees: tuple[str, ...] = ()  # For its later edits, or on other bases.
    findings: tuple[Finding, ...] = ()
    path: str = ""
    recipes: tuple[str, ...] = ()  # The recipes that list it.
    code_change: str = ""  # A diff of the functions that it changes, from before the bump to now.

    @property
    def is_settled(self) -> bool:
        """Whether the patch needs no more work from the user."""
        return self.action not in (BumpAction.CONFLICT, BumpAction.WAITING, BumpAction.UNFIT)


@dataclass(frozen=True)
class BaseChange:
    """One thing that differs between the old base and the new, with both values."""

    what: str  # Such as "CUDA", "entrypoint" or a distribution's name.
    old: str | None
    new: str | None

    def __str__(self) -> str:
        return f"{self.what}: {self.old or '(none)'} -> {self.new or '(none)'}"


@dataclass(frozen=True)
class BumpedBase:
    """A base's move in the result of `bump`, with what changed in it."""

    old: str  # name:tag@digest; without the digest if none was locked.
    new: str
    changes: tuple[BaseChange, ...] = ()
    recipes: tuple[str, ...] = ()  # The recipes that have this base.


@dataclass(frozen=True)
class BumpedRecipe:
    """A recipe in the result of `bump`, with the findings that belong to no patch."""

    recipe: str
    findings: tuple[Finding, ...] = ()  # The findings that belong to no patch.


@dataclass(frozen=True)
class BumpResult:
    """The result of `bump`."""

    recipe: str  # The recipes and folders, as they were given.
    bases: tuple[BumpedBase, ...]
    patches: tuple[BumpedPatch, ...]
    changed: bool  # Whether files changed or, in a dry run, would have.
    dry_run: bool
    recipes: tuple[BumpedRecipe, ...] = ()

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The findings of all recipes that belong to no patch."""
        return tuple(dict.fromkeys(each for recipe in self.recipes for each in recipe.findings))

    @property
    def exit_code(self) -> int:
        """0 if every patch is settled and no finding is an error; else that of a failed check."""
        has_error = any(finding.is_error for finding in self.findings)
        is_settled = all(patch.is_settled for patch in self.patches)
        return 0 if is_settled and not has_error else CheckError.exit_code

    def without_work_trees(self) -> Self:
        """Return this result without the paths of its conflict work trees."""
        patches = (replace(each, work_tree=None, further_work_trees=()) for each in self.patches)
        return replace(self, patches=tuple(patches))
