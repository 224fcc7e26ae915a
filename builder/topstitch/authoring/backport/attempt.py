"""Fit one upstream change to an image's files: apply it, or else merge it."""

import posixpath
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

from topstitch.authoring.backport.absent_code import AbsentCode
from topstitch.authoring.diffs import NewDiff
from topstitch.authoring.edit_merge import MergedEdit, merge_edit
from topstitch.authoring.merge import Merge, merge, with_renames_followed
from topstitch.authoring.new_places import with_new_places
from topstitch.authoring.python_merge.imports import with_needed_imports
from topstitch.authoring.python_merge.line_edits import code_in
from topstitch.authoring.python_merge.moves import lost_definitions
from topstitch.authoring.python_merge.settling import settle
from topstitch.authoring.python_merge.source import python_source
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.snapshot import File, LiveFiles, Snapshot, only
from topstitch.authoring.strays import python_versions, strays, with_review_of_strays
from topstitch.edits.diff.edit import ResolvedDiff
from topstitch.edits.diff_model import SUBMODULE_MODE, SYMLINK_MODE, has_id
from topstitch.edits.outcome import Edit, State
from topstitch.tracking.vendoring import UpstreamChange


class Step(StrEnum):
    """The method that produced a patch's diff, cheapest first."""

    APPLIED = "applied"
    MERGED = "merged"
    SETTLED = "settled"
    RESOLVED = "resolved"


_HOW = {
    Step.APPLIED: "applied as upstream wrote it",
    Step.MERGED: "backported by a three-way merge; read the diff",
    Step.SETTLED: "backported by a three-way merge and the steps below; read the diff",
    Step.RESOLVED: "backported by a three-way merge, with your resolution",
}


@dataclass(frozen=True)
class Attempt:
    """The result of fitting a change to an image: diffs that apply, or else the obstacles."""

    name: str
    change: UpstreamChange
    step: Step | None = None  # None if it did not fit.
    merged: MergedEdit = field(default_factory=MergedEdit)
    is_held: bool = False  # The image has the change already.
    absent_files: tuple[str, ...] = ()  # Upstream paths of edited files that the image lacks.
    absent_definitions: tuple[str, ...] = ()
    look_alikes: tuple[str, ...] = ()  # The image's files with lines that it edits in absent code.
    forerunners: tuple[str, ...] = ()  # The image's functions that may be absent ones, renamed.
    # For each upstream path with a conflict, its lines in conflict. Empty if they are not known.
    disputed: Mapping[str, Sequence[range]] = field(default_factory=dict)

    @property
    def notes(self) -> tuple[str, ...]:
        """Notes for the user on how the diffs were made."""
        return (_HOW[self.step], *self.merged.notes) if self.step else self.merged.notes

    @property
    def edits(self) -> tuple[Edit, ...]:
        return tuple(diff.edit for diff in self.merged.diffs)


@dataclass(frozen=True)
class UpstreamFiles:
    """The files that a change was written for, under the names that they have in the image."""

    change: UpstreamChange
    resolved: ResolvedDiff
    live: LiveFiles

    @cached_property
    def merge(self) -> Merge:
        """The three-way merge of the change's old and new files onto the image's files."""
        before, after = {}, {}
        for each in self.resolved.changes:
            diff = each.diff
            if each.source and diff.old_path:
                name = self.live.portable_name(each.source.name)
                own = self.live.snapshot([name]).get(name)
                is_same = own is not None and has_id(own.data, diff.old_id)
                data = (
                    own.data
                    if own and is_same
                    else self.change.read(self.change.start, diff.old_path)
                )
                before[name] = File(data, _can_run(diff.old_mode))
            if each.target and diff.new_path:
                data, name = self.change.read(self.change.end, diff.new_path), each.target.name
                after[self.live.portable_name(name)] = File(data, _can_run(diff.new_mode))
        return Merge(before, after, self.live.snapshot({*before, *after}))

    @property
    def are_the_images(self) -> bool:
        """Whether the image has each of the change's old files, byte for byte."""
        sources = ((it.source.name, it.diff.old_id) for it in self.resolved.changes if it.source)
        files = ((self.live.snapshot([name]).get(name), blob) for name, blob in sources)
        return all(file and has_id(file.data, blob) for file, blob in files)

    def path_of(self, name: str) -> str | None:
        """The path in the upstream repository of a file of the image. None if it has none."""
        for root in self.resolved.roots:
            folder, path = self.live.path_of(root.onto), self.live.path_of(name)
            if folder and path and f"{path}/".startswith(f"{folder.rstrip('/')}/"):
                below = posixpath.relpath(path, folder)
                return posixpath.normpath(posixpath.join(root.prefix, below))
        return None

    def read(self, names: Iterable[str]) -> Snapshot:
        """Read upstream's versions, from before the change, of these files of the image."""
        paths = {path: name for name in names if (path := self.path_of(name))}
        there = self.change.files(self.change.start, list(paths)) if paths else []
        return {paths[it]: File(self.change.read(self.change.start, it)) for it in there}


def attempt(
    name: str,
    change: UpstreamChange,
    diff: NewDiff,
    live: LiveFiles,
    resolutions: Resolutions,
    is_fix: bool = False,
) -> Attempt:
    """Fit a change to the image's files: apply its diff, or else merge it three ways.

    Only the fix itself may lose an edit to code that the image lacks. Earlier commits stay whole.
    """
    outcome, patched = live.apply([diff.edit])
    if outcome.state is State.PRESENT:
        return Attempt(name, change, is_held=True)
    applied = Attempt(name, change, Step.APPLIED, MergedEdit((diff,)))
    resolved = diff.edit.resolve(live.files, live.locate)
    if not isinstance(resolved, ResolvedDiff) or not _can_merge(resolved):
        unfit = Attempt(name, change, merged=MergedEdit(notes=outcome.notes, is_mergeable=False))
        return applied if outcome.state is State.APPLIED else unfit
    upstream = UpstreamFiles(change, resolved, live)
    if outcome.state is State.APPLIED and (
        upstream.are_the_images or _is_complete(upstream.merge, patched)
    ):
        return applied
    return _merged(name, upstream, resolutions, is_fix)


def _merged(name: str, upstream: UpstreamFiles, resolutions: Resolutions, is_fix: bool) -> Attempt:
    """Merge a change into the image's files. Docs that conflict may be left out."""
    live, resolved = upstream.live, upstream.resolved
    wanted = with_new_places(upstream.merge, live, upstream.read)
    trial = merge(wanted, settling=True)
    prose = [each for each in trial.unresolved if each.endswith((".md", ".rst"))]
    if prose and (rest := merge(wanted.without(prose), settling=True)).files != only(
        wanted.onto, rest.files
    ):
        wanted, trial = wanted.without(prose), rest
    followed = with_renames_followed(wanted)
    if trial.unresolved and _has_its_code(followed):
        return Attempt(name, upstream.change, is_held=True)
    absent = AbsentCode(wanted, trial.unresolved if is_fix else (), live, upstream.read)
    if absent.sufficient_rest:
        wanted = absent.sufficient_rest
        trial = merge(wanted, settling=True)
    result = _with_obstacles(Attempt(name, upstream.change), trial.unresolved, followed, upstream)
    if trial.unresolved:
        lacking = (*result.absent_definitions, *absent.partial_definitions)
        result = replace(result, absent_definitions=lacking, look_alikes=tuple(absent.look_alikes))
        result = replace(result, forerunners=tuple(absent.forerunners))
    if result.absent_files:
        return result  # A work tree would only offer to add a file that nothing imports.
    wanted = with_review_of_strays(wanted, trial, "upstream's change")
    merged = merge_edit(name, wanted, live, resolutions)
    if merged.conflict:
        notes = tuple(filter(None, (*trial.moved, *merged.notes, wanted.review)))
        return replace(result, merged=replace(merged, notes=notes))
    if not merged.diffs:
        return Attempt(name, upstream.change, is_held=True)
    skipped = [each.path for each in (*resolved.excluded, *resolved.unshipped)]
    if left_out := ", ".join([*skipped, *(each for each in prose if each not in wanted.names)]):
        merged = replace(merged, notes=(*merged.notes, f"left out: {left_out}"))
    if absent.sufficient_rest:
        note = f"left out its edits to {', '.join(absent.names)}, which the base lacks"
        notes = (*merged.notes, f"{note}; the same edits were made in the code that it has")
        merged = replace(merged, notes=notes, is_settled=True)
    step = Step.SETTLED if merged.is_settled else Step.MERGED
    return Attempt(name, upstream.change, Step.RESOLVED if merged.resolved_in else step, merged)


def _with_obstacles(
    result: Attempt, conflicts: Sequence[str], wanted: Merge, upstream: UpstreamFiles
) -> Attempt:
    """Add the obstacles to an attempt: absent files and definitions, and the lines in conflict."""
    files, definitions, disputed = [], [], {}
    originals = {file: name for name, file in upstream.merge.before.items()}
    for name in conflicts:
        before, after, onto = wanted.versions(name)
        path = upstream.path_of(originals.get(before, name) if before else name) or name
        old, new, base = (python_source(name, side) for side in (before, after, onto))
        lines: Sequence[range] = ()
        if before and after and not onto:
            files.append(path)
        elif old and new and base:
            absent = lost_definitions(name, old, new, wanted.before, wanted.onto)
            definitions += [f"`{each}` in {path}" for each in absent]
            lines = settle(old, new, base).disputed
        disputed[path] = lines
    return replace(
        result, absent_files=tuple(files), absent_definitions=tuple(definitions), disputed=disputed
    )


def _has_its_code(wanted: Merge) -> bool:
    """Whether the image has all the code that a change writes, among other comments or lines."""
    changes_code = False
    for name in wanted.names:
        before, after, onto = wanted.versions(name)
        if after not in (before, onto):
            old, new, base = (python_source(name, side) for side in (before, after, onto))
            if not (old and new and base) or settle(old, new, base).data != base.data:
                return False
            changes_code |= code_in(old.lines) != code_in(new.lines)
    return changes_code


def _is_complete(wanted: Merge, patched: LiveFiles) -> bool:
    """Whether a diff that applies changed the right functions, and has the imports it needs."""
    files = patched.snapshot(wanted.names)
    lacks_imports = any(
        with_needed_imports(name, result, onto, [(name, after)])[1]
        for name, (_, after, onto, result) in python_versions(wanted, files).items()
    )
    return not lacks_imports and not strays(wanted, files)


def _can_merge(resolved: ResolvedDiff) -> bool:
    """Whether a diff can be merged: it changes files, and no native code, symlink or submodule."""
    modes = {mode for each in resolved.changes for mode in (each.diff.old_mode, each.diff.new_mode)}
    return (
        bool(resolved.changes)
        and not resolved.native
        and not modes & {SYMLINK_MODE, SUBMODULE_MODE}
    )


def _can_run(mode: int | None) -> bool:
    """Whether a file mode has the owner's execute bit."""
    return bool((mode or 0) & 0o100)
