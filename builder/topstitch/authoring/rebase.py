"""Carry a stack of patches over to other files, rewriting the edits that no longer fit."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

from topstitch.authoring.conflict_tree import Conflict
from topstitch.authoring.corrections import corrected
from topstitch.authoring.edit_merge import MergedEdit, merge_edit
from topstitch.authoring.merge import Merge, merge, with_renames_followed
from topstitch.authoring.new_places import with_new_places
from topstitch.authoring.old_stack import Ancestor, OldStack, find_ancestor
from topstitch.authoring.open_conflicts import OpenConflicts
from topstitch.authoring.rebase_result import (
    RebaseResult,
    RebaseState,
    Rewrite,
    combined_result,
    rewritten,
)
from topstitch.authoring.refitting import refitted_files
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.snapshot import LiveFiles, changed_names
from topstitch.authoring.strays import with_review_of_strays
from topstitch.edits.diff.edit import Diff
from topstitch.edits.outcome import Edit, Outcome, State
from topstitch.files.changes import Overlay
from topstitch.recipe.patch import Patch

_NONE: Mapping[str, Any] = MappingProxyType({})
_REVIEW = (
    "only diffs are merged without review: correct this edit in patch.yaml, "
    "or review the work tree, which then replaces it with a diff"
)
_NO_ANCESTOR = "no earlier base that it applies to can be read, so there is nothing to merge"
_NOT_FILES = "only regular files can be merged; correct the patch itself"


class Rebase:
    """Carries patches onto a new base, and keeps the files with the patches carried so far.

    A patch with a conflict leaves its merged parts in the files, and the base's side of each
    overlap. Later patches go on from there, so that one run shows as many conflicts as it can.
    """

    def __init__(
        self, onto: LiveFiles, stacks: Iterable[OldStack], resolutions: Resolutions, base: str = ""
    ):
        """Start from the files `onto` of a new base, whose digest is `base`.

        `stacks` has the old bases, likeliest first. It is read only when a merge needs an ancestor.
        """
        self._carried = Overlay(onto.files)  # With the patches before the current one.
        self._below = LiveFiles(self._carried, onto.locate)
        self._start_patch()
        self._stacks, self._resolutions, self._base = stacks, resolutions, base
        self._open = OpenConflicts()

    def carry(
        self,
        patches: Sequence[Patch],
        known: Mapping[str, Sequence[Rewrite]] = _NONE,
        unfit: Mapping[str, Sequence[str]] = _NONE,
    ) -> dict[str, RebaseResult]:
        """Carry the patches over in order, and return the result of each by its name.

        A `known` rewrite, from another base or recipe, is preferred if it gives the same files.
        `unfit` has the patches that need a person's correction, each with its paths that have
        errors.
        """
        # Only the whole stack shows that the base holds a patch whose lines a later one rewrites.
        outcomes = self._below.outcomes_of(patch.edits for patch in patches)
        results: dict[str, RebaseResult] = {}
        diverged: set[str] = set()  # Paths whose content is not what those outcomes assumed.
        for patch, assumed in zip(patches, outcomes, strict=True):
            outcome = assumed
            if not assumed.state.is_fine or diverged.intersection(t.path for t in assumed.targets):
                outcome, _ = self._below.apply(patch.edits)
                if assumed.state is State.PRESENT and outcome.state is not State.APPLIED:
                    outcome = assumed
            self._start_patch()
            result = self._carry(patch, outcome)
            if patch.name in unfit and result.state in (RebaseState.APPLIES, RebaseState.REBASED):
                result = self._with_correction(patch, result, unfit[patch.name])
            if result.rewrite:
                result = self._with_known_text(patch, result, known.get(patch.name, ()))
            if outcome is not assumed or result.is_corrected:
                diverged.update(self._files.changes, assumed.changes)
            self._carried.merge(self._files.changes)
            results[patch.name] = result
        return results

    def _start_patch(self) -> None:
        """Begin a fresh overlay for the next patch, on the files with those carried so far."""
        self._files = Overlay(self._carried)  # With the current patch, as far as it has got.
        self._live = LiveFiles(self._files, self._below.locate)

    def _with_correction(
        self, patch: Patch, result: RebaseResult, faulty: Sequence[str]
    ) -> RebaseResult:
        """Take in a person's correction of a patch, and update the files to match."""
        result = corrected(patch, result, faulty, self._below, self._resolutions)
        if result.is_corrected:
            self._start_patch()
            outcome, _ = self._below.apply(rewritten(patch.edits, result.rewrite or {}))
            self._files.merge(outcome.changes)
        return result

    def _with_known_text(
        self, patch: Patch, result: RebaseResult, known: Sequence[Rewrite]
    ) -> RebaseResult:
        """Use a known rewrite in place of the result's own, if it gives the same files.

        It is not enough that the known rewrite applies: it lacks whatever its own base already
        held.
        """
        for other in () if result.rewrite in known else known:
            outcome, after = self._below.apply(rewritten(patch.edits, other))
            paths = {*outcome.changes, *self._files.changes}
            if outcome.state is State.APPLIED and after.snapshot(paths) == self._live.snapshot(
                paths
            ):
                return replace(result, rewrite=other)
        return result

    def _carry(self, patch: Patch, outcome: Outcome) -> RebaseResult:
        """Carry one patch over: keep it if it applies, and otherwise merge it."""
        if outcome.state is State.PRESENT:
            return RebaseResult(RebaseState.PRESENT)
        if outcome.state is State.APPLIED:
            if earlier := self._take(patch.name, outcome):
                return RebaseResult(RebaseState.WAITING, waits_on=earlier)
            return RebaseResult(RebaseState.APPLIES, outcome.notes)
        if ancestor := find_ancestor(patch, self._stacks, self._live):
            return self._merge(patch, ancestor)
        names = self._live.names_in(outcome)
        earlier = self._open.patch_in(names)
        self._open.add_whole_files(patch.name, names)
        if earlier:
            return RebaseResult(RebaseState.WAITING, waits_on=earlier)
        return RebaseResult(RebaseState.CONFLICT, (_NO_ANCESTOR, *outcome.notes))

    def _take(self, name: str, applied: Outcome) -> str | None:
        """Add an outcome's changes to the files. Returns any patch whose conflict they touch."""
        names, blocking = self._live.names_in(applied), {}
        if self._open.patch_in(names):
            before = self._live.snapshot(names)
            change = Merge(before, self._live.with_changes(applied).snapshot(names), before)
            blocking = self._open.blocking(change)
            self._open.add(name, change)
        self._files.merge(applied.changes)
        return next(iter(blocking.values()), None)

    def _merge(self, patch: Patch, ancestor: Ancestor) -> RebaseResult:
        """Merge each edit of a patch that no longer applies, starting from its ancestor."""
        old, steps = ancestor.files, {}
        for index, (edit, fitting) in enumerate(zip(patch.edits, ancestor.edits, strict=True)):
            outcome, _ = self._live.apply([edit])
            was, old_after = old.apply([fitting])
            if outcome.state is State.APPLIED:
                if earlier := self._take(patch.name, outcome):
                    steps[index] = MergedEdit(waits_on=earlier)
            elif outcome.state is State.PRESENT:
                steps[index] = MergedEdit(notes=(f"the base holds edit {index + 1}",))
            elif old.changes_only_files(was):
                wanted = self._merge_for(edit, old.names_in(was), old, old_after)
                step = self._merge_edit(patch.name, wanted, edit, old)
                steps[index] = _with_notes(step, edit, wanted, outcome, is_refitted=fitting != edit)
            else:
                self._open.add_whole_files(patch.name, old.names_in(was))
                steps[index] = MergedEdit(notes=(_NOT_FILES, *outcome.notes), is_mergeable=False)
            old = old_after
        return combined_result(patch, steps)

    def _merge_for(self, edit: Edit, names: list[str], old: LiveFiles, new: LiveFiles) -> Merge:
        """Set up the merge of one edit, which turned the files `old` into `new`."""
        wanted = Merge(old.snapshot(names), new.snapshot(names), self._live.snapshot(names))
        wanted = with_new_places(wanted, self._live, old.snapshot)
        if isinstance(edit, Diff):
            wanted = replace(wanted, fallbacks=refitted_files(edit, self._live))
            return with_review_of_strays(wanted, merge(wanted, settling=True), "the patch")
        # Other edits state an intent, such as "both calls", that a merge of lines cannot keep.
        return replace(wanted, review=f"{edit!r} on {self._base}")

    def _merge_edit(self, name: str, wanted: Merge, edit: Edit, old: LiveFiles) -> MergedEdit:
        """Merge one edit and update the files. It waits if it touches an open conflict."""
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
            merged = merge(wanted, settling=True)
            files = {each: file.with_base_side for each, file in merged.by_name.items()}
        else:
            files = dict(step.files)
            self._open.add(name, Merge(wanted.onto, files, wanted.onto))
        self._files.merge(self._live.changes_to(changed_names(wanted.onto, files), files))
        return step


def _with_notes(
    step: MergedEdit, edit: Edit, wanted: Merge, outcome: Outcome, *, is_refitted: bool
) -> MergedEdit:
    """Add what a person must know of a merged edit: why it conflicts, or its diff after fuzz."""
    if step.conflict and wanted.review:
        why = wanted.review if isinstance(edit, Diff) else _REVIEW
        return replace(step, notes=(*outcome.notes, *step.notes, why))
    if step.conflict:
        return replace(step, notes=(*step.notes, *_gone_files(step.conflict)))
    if step.diffs and (is_refitted or step.is_refitted):
        texts = (diff.text.decode(errors="replace").rstrip("\n") for diff in step.diffs)
        return replace(step, notes=(*step.notes, *texts), is_refitted=True)
    return step


def _gone_files(conflict: Conflict) -> Iterable[str]:
    """A note for each edited file that the base lacks, since its conflict has no markers."""
    for name in conflict.files:
        before, after, onto = with_renames_followed(conflict.merge).versions(name)
        if before and after and not onto:
            yield f"the base no longer has {name}; if you keep it, nothing may use it"
