"""Carry a stack of patches over to other files, rewriting the edits that no longer fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from topstitch.authoring.corrections import corrected
from topstitch.authoring.edit_merge import MergedEdit, merge_edit
from topstitch.authoring.merge import Merge, merge, with_renames_followed
from topstitch.authoring.old_stack import Ancestor, OldStack, find_ancestor
from topstitch.authoring.open_conflicts import OpenConflicts
from topstitch.authoring.rebase_result import RebaseResult, RebaseState, combined_result, rewritten
from topstitch.authoring.refitting import refitted_files
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.snapshot import LiveFiles, changed_names
from topstitch.edits.diff.edit import Diff
from topstitch.edits.outcome import Edit, Outcome, State
from topstitch.files.changes import Changes, Overlay
from topstitch.recipe.patch import Patch

_NONE: Mapping[str, Any] = MappingProxyType({})
_REVIEW = (
    "only diffs are merged unseen: correct this edit in patch.yaml, "
    "or review the work tree, which then replaces it with a diff"
)
_NO_ANCESTOR = "no earlier base that it applies to can be read, so there is nothing to merge"
_NOT_FILES = "only regular files can be merged; correct the patch itself"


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
        self,
        patches: Sequence[Patch],
        known: Mapping[str, Sequence[RebaseResult]] = _NONE,
        unfit: Mapping[str, Sequence[str]] = _NONE,
    ) -> dict[str, RebaseResult]:
        """Carry the patches in order.

        A `known` rewrite, from another base or recipe, is used if it applies. `unfit` has the
        patches that take a person's correction, each with the paths that have errors.
        """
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
            others = known.get(patch.name, ())
            if patch.name in unfit:
                result, paths = self._carry_unfit(patch, outcome, others, unfit[patch.name])
            else:
                others = [other for other in others if not other.is_corrected]
                result, paths = self._carry(patch, outcome, others)
            results[patch.name] = result
            if outcome is not assumed or result.is_corrected:
                diverged.update(paths, assumed.changes)
        return results

    def _carry_unfit(
        self, patch: Patch, outcome: Outcome, known: Sequence[RebaseResult], faulty: Sequence[str]
    ) -> tuple[RebaseResult, Iterable[str]]:
        below = self._live
        self._files = Overlay(below.files)
        self._live = LiveFiles(self._files, below.locate)
        result, paths = self._carry(patch, outcome, known)
        if result.state not in (RebaseState.APPLIES, RebaseState.REBASED):
            return result, paths
        if not result.is_corrected:
            result = corrected(patch, result, faulty, below, self._resolutions)
        if not result.is_corrected:
            return result, paths
        outcome, _ = below.apply(rewritten(patch.edits, result.rewrite or {}))
        self._files = Overlay(below.files)
        self._files.merge(outcome.changes)
        self._live = LiveFiles(self._files, below.locate)
        return result, {*paths, *outcome.changes}

    def _carry(
        self, patch: Patch, outcome: Outcome, known: Sequence[RebaseResult]
    ) -> tuple[RebaseResult, Iterable[str]]:
        """The patch's result, and the paths that it changed."""
        if outcome.state is State.PRESENT:
            return RebaseResult(RebaseState.PRESENT), ()
        result = RebaseResult(RebaseState.APPLIES, outcome.notes)
        for other in sorted(known, key=lambda other: not other.is_corrected):
            if other.is_corrected or outcome.state is not State.APPLIED:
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
        return combined_result(patch, steps), paths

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
