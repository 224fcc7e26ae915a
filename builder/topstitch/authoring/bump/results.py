"""What `bump` returns."""

from dataclasses import dataclass
from enum import StrEnum

from topstitch.errors import CheckError
from topstitch.results.findings import Finding


class BumpAction(StrEnum):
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
    name: str
    action: BumpAction
    reason: str
    notes: tuple[str, ...] = ()
    upstream: tuple[str, ...] = ()
    work_tree: str | None = None
    conflicts: tuple[str, ...] = ()  # Files in the work tree.
    further_work_trees: tuple[str, ...] = ()  # For the conflicts of its later edits.
    findings: tuple[Finding, ...] = ()

    @property
    def is_settled(self) -> bool:
        return self.action not in (BumpAction.CONFLICT, BumpAction.WAITING, BumpAction.UNFIT)


@dataclass(frozen=True)
class BaseChange:
    what: str  # Such as "CUDA", "entrypoint" or a distribution's name.
    old: str | None
    new: str | None

    def __str__(self) -> str:
        return f"{self.what}: {self.old or '(none)'} -> {self.new or '(none)'}"


@dataclass(frozen=True)
class BumpedBase:
    old: str  # name:tag@digest; without the digest if none was locked.
    new: str
    changes: tuple[BaseChange, ...] = ()


@dataclass(frozen=True)
class BumpResult:
    recipe: str
    bases: tuple[BumpedBase, ...]
    patches: tuple[BumpedPatch, ...]
    changed: bool  # Whether files changed or, in a dry run, would have.
    dry_run: bool

    @property
    def exit_code(self) -> int:
        return 0 if all(patch.is_settled for patch in self.patches) else CheckError.exit_code
