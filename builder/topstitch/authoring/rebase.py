"""Carry a stack of patches over to other files, rewriting the edits that no longer fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from pathlib import Path

from topstitch.authoring.conflict_tree import Conflict
from topstitch.authoring.diffs import NewDiff
from topstitch.authoring.edit_merge import MergedEdit, merge_edit
from topstitch.authoring.merge import Merge, merge, with_renames_followed
from topstitch.authoring.old_stack import Ancestor, OldStack, find_ancestor
from topstitch.authoring.open_conflicts import OpenConflicts
from topstitch.authoring.refitting import refitted_files
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.snapshot import LiveFiles, changed_names
from topstitch.edits.diff.edit import Diff
from topstitch.edits.outcome import Edit, Outcome, State
from topstitch.files.changes import Changes, Overlay
from topstitch.recipe.patch import Patch

# From the index of an edit to what takes its place. The index past the last edit appends.
Rewrite = Mapping[int, tuple[NewDiff, ...]]

_REVIEW = (
    "only diffs are merged unseen: correct this edit in patch.yaml, "
    "or review the work tree, which then replaces it with a diff"
)
_NO_ANCESTOR = "no earlier base that it applies to can be read, so there is nothing to merge"
_NOT_FILES = "only regular files can be merged; correct the patch itself"


class RebaseState(Enum):
    APPLIES = auto()
    PRESENT = auto()
    ABSORBED = auto()  # It no longer fits, and merging it changes nothing.
    OBSOLETE = auto()
    REBASED = auto()
    CONFLICT = auto()
    WAITING = auto()  # For the conflict of an earlier patch, whose lines it touches.


@dataclass(frozen=True)
class RebaseResult:
    state: RebaseState
    notes: tuple[str, ...] = ()
    rewrite: Rewrite | None = None  # Only if rebased.
    conflicts: tuple[Conflict, ...] = ()  # At most one for each edit.
    resolved_in: tuple[Path, ...] = ()
    waits_on: str | None = None
    is_refitted: bool = False


class Rebase:
    """The files of a new base, with the patches that were carried over so far.

    A patch with a conflict leaves its merged parts in the files, and the base's side of each
    overlap. Later patches go on from there, so that one round shows all the conflicts it can.
    """

    def __init__(
        self, onto: LiveFiles, stacks: Iterable[OldStack], resolutions: Resolutions, base: str = ""
    ):
        """`stacks` is read only for a merge, likeliest first. `base` is the new base's digest."""
        self._files = Overlay(onto.files)
        self._live = LiveFiles(self._files, onto.locate)
        self._stacks, self._resolutions, self._base = stacks, resolutions, base
        self._open = OpenConflicts()

    def carry(
        self, patches: Sequence[Patch], known: Mapping[str, Sequence[RebaseResult]] | None = None
    ) -> dict[str, RebaseResult]:
        """Carry the patches in order. A `known` rewrite, from another base, is used if it fits."""
        # Only the whole stack shows that the base holds a patch whose lines a later one rewrites.
        outcomes = self._live.judge(patch.edits for patch in patches)
        results: dict[str, RebaseResult] = {}
        diverged: set[str] = set()  # Paths whose content is not what those outcomes assumed.
        for patch, assumed in zip(patches, outcomes, strict=True):
            outcome = assumed
            if not assumed.state.is_fine or diverged.intersection(t.path for t in assumed.targets):
                outcome, _ = self._live.apply(patch.edits)
                if assumed.state is State.PRESENT and outcome.state is not State.APPLIED:
                    outcome = assumed
            results[patch.name], paths = self._carry(patch, outcome, (known or {}).get(patch.name))
            if outcome is not assumed:
                diverged.update(paths, assumed.changes)
        return results

    def _carry(
        self, patch: Patch, outcome: Outcome, known: Sequence[RebaseResult] | None
    ) -> tuple[RebaseResult, Iterable[str]]:
        """The patch's result, and the paths that it changed."""
        if outcome.state is State.PRESENT:
            return RebaseResult(RebaseState.PRESENT), ()
        result = RebaseResult(RebaseState.APPLIES, outcome.notes)
        for other in () if outcome.state is State.APPLIED else known or ():
            tried, _ = self._live.apply(rewritten(patch.edits, other.rewrite or {}))
            if tried.state is State.APPLIED:
                result, outcome = other, tried
                break
        if outcome.state is State.APPLIED:
            if earlier := self._take(patch.name, outcome):
                result = RebaseResult(RebaseState.WAITING, waits_on=earlier)
            return result, outcome.changes
        if ancestor := find_ancestor(patch, self._stacks, self._live):
            return self._merge(patch, ancestor)
        names = self._live.names_in(outcome)
        earlier = self._open.patch_in(names)
        self._open.add_whole_files(patch.name, names)
        if earlier:
            return RebaseResult(RebaseState.WAITING, waits_on=earlier), ()
        return RebaseResult(RebaseState.CONFLICT, (_NO_ANCESTOR, *outcome.notes)), ()

    def _take(self, name: str, applied: Outcome) -> str | None:
        """Keep an outcome's changes. Returns the patch whose open conflict they touch, if any."""
        names, blocking = self._live.names_in(applied), {}
        if self._open.patch_in(names):
            before = self._live.snapshot(names)
            change = Merge(before, self._live.with_changes(applied).snapshot(names), before)
            blocking = self._open.blocking(change)
            self._open.add(name, change)
        self._files.merge(applied.changes)
        return next(iter(blocking.values()), None)

    def _merge(self, patch: Patch, ancestor: Ancestor) -> tuple[RebaseResult, Iterable[str]]:
        old, steps = ancestor.files, {}
        paths: set[str] = set()
        for index, (edit, fitting) in enumerate(zip(patch.edits, ancestor.edits, strict=True)):
            outcome, _ = self._live.apply([edit])
            was, old_after = old.apply([fitting])
            if outcome.state is State.APPLIED:
                paths.update(outcome.changes)
                if earlier := self._take(patch.name, outcome):
                    steps[index] = MergedEdit(waits_on=earlier)
            elif outcome.state is State.PRESENT:
                steps[index] = MergedEdit(notes=(f"the base holds edit {index + 1}",))
            elif old.changes_only_files(was):
                wanted = self._merge_for(edit, old.names_in(was), old, old_after)
                step, changes = self._merge_edit(patch.name, wanted, edit, old)
                if step.conflict and wanted.review:
                    step = replace(step, notes=(*outcome.notes, *step.notes, _REVIEW))
                elif step.diffs and (fitting != edit or step.is_refitted):
                    texts = (diff.text.decode(errors="replace").rstrip("\n") for diff in step.diffs)
                    step = replace(step, notes=(*step.notes, *texts), is_refitted=True)
                steps[index] = step
                paths.update(changes)
            else:
                self._open.add_whole_files(patch.name, old.names_in(was))
                steps[index] = MergedEdit(notes=(_NOT_FILES, *outcome.notes), is_mergeable=False)
            old = old_after
        return _combined(patch, steps), paths

    def _merge_for(self, edit: Edit, names: list[str], old: LiveFiles, new: LiveFiles) -> Merge:
        before, onto = old.snapshot(names), self._live.snapshot(names)
        for name in before.keys() - onto.keys():
            # Their content decides whether one of these is the file in its new place.
            namesakes = self._live.namesakes(name)
            onto |= self._live.snapshot(set(namesakes) - old.snapshot(namesakes).keys())
        if isinstance(edit, Diff):
            refitted = refitted_files(edit, self._live)
            return Merge(before, new.snapshot(names), onto, fallbacks=refitted)
        # Other edits state an intent, such as "both calls", that a merge of lines cannot keep.
        return Merge(before, new.snapshot(names), onto, review=f"{edit!r} on {self._base}")

    def _merge_edit(
        self, name: str, wanted: Merge, edit: Edit, old: LiveFiles
    ) -> tuple[MergedEdit, Changes]:
        if blocking := self._open.blocking(wanted):
            free = self._resolutions.merge(name, with_renames_followed(wanted).without(blocking))
            conflict = free if free.files and not wanted.review else None
            step = MergedEdit(conflict=conflict, waits_on=next(iter(blocking.values())))
        else:
            step = merge_edit(name, wanted, self._live, self._resolutions, edit, old)
        if step.conflict and step.notes and (earlier := self._open.patch_in(wanted.names)):
            step = MergedEdit(waits_on=earlier)  # Its files are only half merged so far.
        if step.conflict or step.waits_on:
            self._open.add(name, wanted)
            files = {each: file.with_base_side for each, file in merge(wanted).by_name.items()}
        else:
            files = dict(step.files)
            self._open.add(name, Merge(wanted.onto, files, wanted.onto))
        changes = self._live.changes_to(changed_names(wanted.onto, files), files)
        self._files.merge(changes)
        return step, changes


def rewritten(edits: Sequence[Edit], rewrite: Rewrite) -> list[Edit]:
    """A patch's edits after a rewrite."""
    replaced = {index: [diff.edit for diff in diffs] for index, diffs in rewrite.items()}
    kept = [each for index, edit in enumerate(edits) for each in replaced.get(index, [edit])]
    return [*kept, *replaced.get(len(edits), ())]


def _combined(patch: Patch, steps: Mapping[int, MergedEdit]) -> RebaseResult:
    """A patch's result, from those of its edits that did not apply as they are."""
    others = [step.waits_on for step in steps.values() if step.waits_on != patch.name]
    waits_on = next(filter(None, others), None)
    if stopped := [step for step in steps.values() if step.conflict or not step.is_mergeable]:
        notes = tuple(note for step in stopped for note in step.notes)
        conflicts = tuple(step.conflict for step in stopped if step.conflict)
        return RebaseResult(RebaseState.CONFLICT, notes, None, conflicts, waits_on=waits_on)
    if waits_on:
        return RebaseResult(RebaseState.WAITING, waits_on=waits_on)
    rewrite = {index: step.diffs for index, step in steps.items()}
    resolved_in = tuple(tree for step in steps.values() for tree in step.resolved_in)
    if not rewritten(patch.edits, rewrite):
        return RebaseResult(RebaseState.ABSORBED, resolved_in=resolved_in)
    return RebaseResult(
        RebaseState.REBASED,
        tuple(note for step in steps.values() for note in step.notes),
        rewrite,
        resolved_in=resolved_in,
        is_refitted=any(step.is_refitted for step in steps.values()),
    )
