"""Carry a stack of patches over to other files, rewriting the edits that no longer fit."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from topstitch.authoring.diffs import NewDiff, UnwritableError, diffs_between
from topstitch.authoring.merge import Merge, merge
from topstitch.authoring.refitting import refitted
from topstitch.authoring.snapshot import LiveFiles, changed_names
from topstitch.edits.diff.edit import Diff
from topstitch.edits.outcome import Edit, Outcome, State
from topstitch.recipe.patch import Patch

# From the index of an edit to what takes its place. Empty for a patch that stays as it is.
Rewrite = Mapping[int, tuple[NewDiff, ...]]
# The files that a patch may have been written for, likeliest first. They are read only at need.
Ancestors = Callable[[Patch], Iterable[LiveFiles]]
# The earlier patches that a patch needs, and the old files with only those. None if unknown.
Needs = Callable[[Patch], tuple[Sequence[str], LiveFiles] | None]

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
    WAITING = auto()  # For the conflict of an earlier patch that it builds on.


_UNSETTLED = (RebaseState.CONFLICT, RebaseState.WAITING)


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
    further: tuple[Conflict, ...] = ()  # Those of its later edits, in other files.
    waits_on: str | None = None
    is_refitted: bool = False


class Rebaser:
    """Remembers its rewrites, so that bases and platforms share one wherever it fits."""

    def __init__(self, conflicts: Path):
        self._conflicts = conflicts
        self._rebased: dict[str, list[RebaseResult]] = {}

    def carry(
        self,
        patches: Sequence[Patch],
        onto: LiveFiles,
        ancestors: Ancestors,
        needs: Needs = lambda patch: None,
    ) -> dict[str, RebaseResult]:
        verdicts: dict[str, RebaseResult] = {}
        carried: dict[str, Sequence[Edit]] = {}
        unsettled: dict[str, str] = {}  # From a file to the patch whose conflict holds it up.
        bare, outcomes = onto, onto.judge(patch.edits for patch in patches)
        for index, patch in enumerate(patches):
            outcome = outcomes[index]
            if outcome.state is State.APPLIED:
                verdict = RebaseResult(RebaseState.APPLIES, outcome.notes)
            elif outcome.state is State.PRESENT:
                verdict = RebaseResult(RebaseState.PRESENT)
            else:
                shared = [unsettled[name] for name in onto.names_in(outcome) if name in unsettled]
                verdict = (
                    RebaseResult(RebaseState.WAITING, waits_on=shared[0])
                    if shared
                    else self._rebased_before(patch, onto)
                    or self._rebase(patch, outcome, onto, ancestors(patch))
                )
                if verdict.state in _UNSETTLED and (needed := needs(patch)):
                    names, old = needed
                    blocking = [n for n in names if n in verdicts and n not in carried]
                    if blocking:
                        verdict = RebaseResult(RebaseState.WAITING, waits_on=blocking[-1])
                    else:
                        new = bare.after(carried[name] for name in names if name in carried)
                        verdict = self._apart(patch, verdict, old, new, onto)
            if verdict.state in _UNSETTLED:
                merged = verdict.conflict.merge.after if verdict.conflict else ()
                unsettled = (
                    dict.fromkeys([*onto.names_in(outcome), *merged], patch.name) | unsettled
                )
            else:
                carried[patch.name] = rewritten(patch.edits, verdict.rewrite or {})
            if verdict.rewrite:
                rest = (later.edits for later in patches[index + 1 :])
                outcomes[index:] = onto.judge([carried[patch.name], *rest])
            verdicts[patch.name], onto = verdict, onto.with_changes(outcomes[index])
        return verdicts

    def _apart(
        self, patch: Patch, in_stack: RebaseResult, old: LiveFiles, new: LiveFiles, onto: LiveFiles
    ) -> RebaseResult:
        """Merge it without the patches that it does not need.

        Its conflict then shows while theirs are open, and its resolution outlasts them.
        """
        outcome, _ = new.apply(patch.edits)
        if outcome.state.is_fine:
            return in_stack
        apart = self._rebase(patch, outcome, new, [old])
        if apart.state is RebaseState.CONFLICT:
            is_begun = apart.conflict and apart.conflict.folder.exists()
            return apart if is_begun or in_stack.state is RebaseState.WAITING else in_stack
        if apart.rewrite and onto.apply(rewritten(patch.edits, apart.rewrite))[0].state.is_fine:
            return apart
        return apart if apart.state is RebaseState.ABSORBED else in_stack

    def _rebased_before(self, patch: Patch, onto: LiveFiles) -> RebaseResult | None:
        for verdict in self._rebased.get(patch.name, []):
            if onto.apply(rewritten(patch.edits, verdict.rewrite or {}))[0].state is State.APPLIED:
                return verdict
        return None

    def _rebase(
        self, patch: Patch, failed: Outcome, onto: LiveFiles, ancestors: Iterable[LiveFiles]
    ) -> RebaseResult:
        if (origin := _origin(patch, ancestors, onto)) is None:
            note = "no earlier base that it applies to can be read, so there is nothing to merge"
            return RebaseResult(RebaseState.CONFLICT, (*failed.notes, note))
        old, fitting = origin
        rewrite: dict[int, tuple[NewDiff, ...]] = {}
        notes: list[str] = []
        resolved_in: list[Path] = []
        stopped: list[RebaseResult] = []
        held: set[str] = set()  # The files of edits that are stopped, or wait.
        for index, edit in enumerate(patch.edits):
            outcome, after = onto.apply([edit])
            was, old_after = old.apply([fitting[index]])
            names = old.names_in(was)
            if held.intersection(names):
                held.update(names)
            elif outcome.state is State.PRESENT:
                rewrite[index] = ()
                notes.append(f"the base holds edit {index + 1}")
            elif outcome.state is not State.APPLIED:
                if old.changes_only_files(was):
                    wanted = _merge_for(edit, names, old, old_after, onto)
                    step = self.settle(patch.name, wanted, onto, edit, old)
                else:
                    note = "only regular files can be merged; correct the patch itself"
                    step = RebaseResult(RebaseState.CONFLICT, (note,))
                if step.rewrite is None:
                    stopped.append(replace(step, notes=(*outcome.notes, *step.notes)))
                    held.update(names)
                else:
                    rewrite[index] = step.rewrite[0]
                    notes += step.notes
                    resolved_in += step.resolved_in
                    after = onto.after([diff.edit] for diff in rewrite[index])
                    if fitting[index] != edit:
                        notes += (diff.text.decode(errors="replace") for diff in rewrite[index])
            old, onto = old_after, after
        if stopped:
            conflicts = tuple(step.conflict for step in stopped if step.conflict)
            said = tuple(note for step in stopped for note in step.notes)
            first = conflicts[0] if conflicts else None
            return RebaseResult(RebaseState.CONFLICT, said, conflict=first, further=conflicts[1:])
        if not rewritten(patch.edits, rewrite):
            return RebaseResult(RebaseState.ABSORBED, resolved_in=tuple(resolved_in))
        verdict = RebaseResult(
            RebaseState.REBASED,
            tuple(note.rstrip("\n") for note in notes),
            rewrite,
            resolved_in=tuple(resolved_in),
            is_refitted=list(fitting) != list(patch.edits),
        )
        self._rebased.setdefault(patch.name, []).append(verdict)
        return verdict

    def settle(
        self,
        name: str,
        wanted: Merge,
        onto: LiveFiles,
        edit: Edit | None = None,
        written_for: LiveFiles | None = None,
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
            diffs = diffs_between(onto, merged.files, names, [edit] if edit else [], written_for)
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
        notes = (*moves, *filter(None, (diff.note for diff in diffs)))
        return RebaseResult(RebaseState.REBASED, notes, {0: diffs}, resolved_in=resolved_in)


def rewritten(edits: Sequence[Edit], rewrite: Rewrite) -> list[Edit]:
    return [
        each
        for index, edit in enumerate(edits)
        for each in ([diff.edit for diff in rewrite[index]] if index in rewrite else [edit])
    ]


def _origin(
    patch: Patch, ancestors: Iterable[LiveFiles], onto: LiveFiles
) -> tuple[LiveFiles, Sequence[Edit]] | None:
    """Files that the patch applies to, and its edits: as they are, or else with less context."""
    tried = []
    for old in ancestors:
        if old.apply(patch.edits)[0].state is State.APPLIED:
            return old, patch.edits
        tried.append(old)
    for old in [*tried, onto] if tried else ():
        edits, files = [], old
        for edit in patch.edits:
            edits.append(refitted(edit, files))
            files = files.apply(edits[-1:])[1]
        if old.apply(edits)[0].state is State.APPLIED:
            return old, edits
    return None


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
