"""Carry a stack of patches over to other files, rewriting the edits that no longer fit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from topstitch.authoring.diffs import NewDiff, UnwritableError, diffs_between
from topstitch.authoring.merge import Merge, merge
from topstitch.authoring.snapshot import LiveFiles, changed_names
from topstitch.edits.diff.edit import Diff
from topstitch.edits.outcome import Edit, Outcome, State
from topstitch.recipe.patch import Patch

# From the index of an edit to what takes its place. Empty for a patch that stays as it is.
Rewrite = Mapping[int, tuple[NewDiff, ...]]
# The files that a patch may have been written for, likeliest first. They are read only at need.
Ancestors = Callable[[Patch], Iterable[LiveFiles]]

_REVIEW = (
    "only diffs are merged unseen: correct this edit in patch.yaml, "
    "or review the work tree, which then replaces it with a diff"
)


class RebaseState(Enum):
    APPLIES = auto()
    PRESENT = auto()
    ABSORBED = auto()  # It no longer fits, and merging it changes nothing.
    OBSOLETE = auto()
    REBASED = auto()
    CONFLICT = auto()
    WAITING = auto()  # For the conflict of an earlier patch in the same file.


@dataclass(frozen=True)
class Conflict:
    merge: Merge
    folder: Path  # Where its work tree belongs.
    files: tuple[str, ...]


@dataclass(frozen=True)
class RebaseResult:
    state: RebaseState
    notes: tuple[str, ...] = ()
    rewrite: Rewrite | None = None  # Only if rebased.
    conflict: Conflict | None = None
    resolved_in: tuple[Path, ...] = ()


class Rebaser:
    """Remembers its rewrites, so that bases and platforms share one wherever it fits."""

    def __init__(self, conflicts: Path):
        self._conflicts = conflicts
        self._rebased: dict[str, list[RebaseResult]] = {}

    def carry(
        self, patches: Sequence[Patch], onto: LiveFiles, ancestors: Ancestors
    ) -> dict[str, RebaseResult]:
        verdicts: dict[str, RebaseResult] = {}
        unsettled: dict[str, str] = {}  # From a file to the patch whose conflict holds it up.
        outcomes = onto.judge(patch.edits for patch in patches)
        for index, patch in enumerate(patches):
            outcome = outcomes[index]
            if outcome.state is State.APPLIED:
                verdict = RebaseResult(RebaseState.APPLIES, outcome.notes)
            elif outcome.state is State.PRESENT:
                verdict = RebaseResult(RebaseState.PRESENT)
            elif shared := [name for name in onto.names_in(outcome) if name in unsettled]:
                verdict = RebaseResult(
                    RebaseState.WAITING, (f"{unsettled[shared[0]]} changes {shared[0]} too",)
                )
            else:
                verdict = self._rebased_before(patch, onto) or self._rebase(
                    patch, outcome, onto, ancestors
                )
            if verdict.rewrite:
                rest = (later.edits for later in patches[index + 1 :])
                outcomes[index:] = onto.judge([rewritten(patch.edits, verdict.rewrite), *rest])
            elif verdict.state in (RebaseState.CONFLICT, RebaseState.WAITING):
                merged = verdict.conflict.merge.after if verdict.conflict else ()
                unsettled = (
                    dict.fromkeys([*onto.names_in(outcome), *merged], patch.name) | unsettled
                )
            verdicts[patch.name], onto = verdict, onto.with_changes(outcomes[index])
        return verdicts

    def _rebased_before(self, patch: Patch, onto: LiveFiles) -> RebaseResult | None:
        for verdict in self._rebased.get(patch.name, []):
            if onto.apply(rewritten(patch.edits, verdict.rewrite or {}))[0].state is State.APPLIED:
                return verdict
        return None

    def _rebase(
        self, patch: Patch, failed: Outcome, onto: LiveFiles, ancestors: Ancestors
    ) -> RebaseResult:
        fitting = (
            old for old in ancestors(patch) if old.apply(patch.edits)[0].state is State.APPLIED
        )
        old = next(fitting, None)
        if old is None:
            note = "no earlier base that it applies to can be read, so there is nothing to merge"
            return RebaseResult(RebaseState.CONFLICT, (*failed.notes, note))
        rewrite: dict[int, tuple[NewDiff, ...]] = {}
        notes: list[str] = []
        resolved_in: list[Path] = []
        for index, edit in enumerate(patch.edits):
            outcome, after = onto.apply([edit])
            was, old_after = old.apply([edit])
            if outcome.state is State.PRESENT:
                rewrite[index] = ()
                notes.append(f"the base holds edit {index + 1}")
            elif outcome.state is not State.APPLIED:
                if not old.changes_only_files(was):
                    note = "only regular files can be merged; correct the patch itself"
                    return RebaseResult(RebaseState.CONFLICT, (*outcome.notes, note))
                wanted = _merge_for(edit, old.names_in(was), old, old_after, onto)
                step = self.settle(patch.name, wanted, onto, edit)
                if step.rewrite is None:
                    return replace(step, notes=(*outcome.notes, *step.notes))
                rewrite[index] = step.rewrite[0]
                notes += step.notes
                resolved_in += step.resolved_in
                after = onto.after([diff.edit] for diff in rewrite[index])
            old, onto = old_after, after
        if not rewritten(patch.edits, rewrite):
            return RebaseResult(RebaseState.ABSORBED, resolved_in=tuple(resolved_in))
        verdict = RebaseResult(
            RebaseState.REBASED, tuple(notes), rewrite, resolved_in=tuple(resolved_in)
        )
        self._rebased.setdefault(patch.name, []).append(verdict)
        return verdict

    def settle(
        self, name: str, wanted: Merge, onto: LiveFiles, edit: Edit | None = None
    ) -> RebaseResult:
        """Merge one edit. Its new diffs, if any are left, are the rewrite of index 0."""
        folder = self._conflicts / f"{name}-{wanted.key}"
        merged = merge(wanted, folder)
        if merged.unresolved:
            conflict = Conflict(wanted, folder, merged.unresolved)
            return RebaseResult(
                RebaseState.CONFLICT, (_REVIEW,) if wanted.needs_review else (), None, conflict
            )
        names = changed_names(wanted.onto, merged.files)
        try:
            diffs = diffs_between(onto, merged.files, names, edit)
        except UnwritableError as error:
            conflict = Conflict(replace(wanted, needs_review=True), folder, tuple(names))
            notes = tuple(f"after the merge, {problem.message}" for problem in error.problems)
            return RebaseResult(RebaseState.CONFLICT, notes, conflict=conflict)
        gone = [name for name in wanted.before if name not in wanted.onto]
        moves = tuple(
            f"{old} is now {new}"
            for old in gone
            for new in names
            if new not in wanted.after and Path(new).name == Path(old).name
        )
        resolved_in = (merged.resolved_in,) if merged.resolved_in else ()
        return RebaseResult(RebaseState.REBASED, moves, {0: diffs}, resolved_in=resolved_in)


def rewritten(edits: Sequence[Edit], rewrite: Rewrite) -> list[Edit]:
    return [
        each
        for index, edit in enumerate(edits)
        for each in ([diff.edit for diff in rewrite[index]] if index in rewrite else [edit])
    ]


def _merge_for(
    edit: Edit, names: list[str], old: LiveFiles, old_after: LiveFiles, onto: LiveFiles
) -> Merge:
    before, files = old.snapshot(names), onto.snapshot(names)
    for name in before.keys() - files.keys():
        # Git decides by their content whether one of these is the file in its new place.
        namesakes = onto.namesakes(name)
        files |= onto.snapshot(set(namesakes) - old.snapshot(namesakes).keys())
    # Other edits state an intent, such as "both calls", that a merge of lines cannot keep.
    return Merge(before, old_after.snapshot(names), files, needs_review=not isinstance(edit, Diff))
