"""Reuse what people resolved in work trees, even after the code around it has changed."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from topstitch.authoring.conflict_tree import Conflict, ConflictTree
from topstitch.authoring.file_merge import PLACEHOLDER, MergedFile, Overlap, merge_file, unmerged
from topstitch.authoring.merge import Merge, MergeResult, merge
from topstitch.authoring.snapshot import File
from topstitch.errors import InputError


@dataclass(frozen=True)
class _Resolution:
    """A work tree's merge as it began, and as a person left it."""

    review: str
    start: MergeResult
    end: MergeResult


class Resolutions:
    """Merges changes with the help of the conflict work trees in some folders.

    New work trees go into the first folder.
    """

    def __init__(self, *folders: Path):
        self._own_folder = folders[0]
        self._trees: defaultdict[str, list[ConflictTree]] = defaultdict(list)
        self._read: dict[Path, _Resolution | None] = {}
        trees = (ConflictTree(each) for folder in folders for each in folder.glob("*/"))
        complete = [tree for tree in trees if tree.is_complete]
        for tree in sorted(complete, key=lambda tree: tree.made_at, reverse=True):
            self._trees[tree.folder.name.rpartition("-")[0]].append(tree)

    def merge(self, name: str, wanted: Merge) -> Conflict:
        """Merge a change of the patch `name`, using what people have resolved.

        The merge is finished if the result's `files` is empty.
        """
        trees, folder = self._trees[name], self._own_folder / f"{name}-{wanted.key}"
        own = next((tree for tree in trees if tree.folder.name == folder.name), None)
        if own and own.holds(wanted):
            merged = own.resolution(wanted)
            begun = Conflict(wanted, own.folder, merged, (own.folder, *own.sources()))
            if not merged.unresolved or not own.is_untouched:
                return begun
            # Another work tree may have settled the same overlaps since this one was made.
            again = self._with_earlier(wanted, own.folder, trees)
            return again if len(again.files) < len(begun.files) else begun
        return self._with_earlier(wanted, own.folder if own else folder, trees)

    def _with_earlier(self, wanted: Merge, folder: Path, trees: Sequence[ConflictTree]) -> Conflict:
        """Merge, then apply the matching resolutions of other work trees, newest first."""
        merged = merge(wanted, settling=True)
        sources: list[Path] = []
        is_first = True
        for tree in trees:
            if not merged.unresolved:
                break
            earlier = None if tree.folder == folder else self._resolution(tree)
            if earlier and _is_for(earlier, wanted, merged, is_first):
                merged, is_all_used = _reused(earlier, merged, is_first)
                sources += [tree.folder, *tree.sources()] if is_all_used else []
                is_first = False
        return Conflict(wanted, folder, merged, tuple(sources))

    def _resolution(self, tree: ConflictTree) -> _Resolution | None:
        """Read a work tree's resolution. None if nobody has worked in it, or it is unusable."""
        if tree.folder not in self._read:
            self._read[tree.folder] = None
            with suppress(InputError):
                stored = tree.stored_merge()
                end = tree.resolution(stored) if tree.holds(stored) else None
                if end and not (end.unresolved and tree.is_untouched):
                    start = merge(stored, settling=True)
                    self._read[tree.folder] = _Resolution(tree.review, start, end)
        return self._read[tree.folder]


def _is_for(earlier: _Resolution, wanted: Merge, merged: MergeResult, is_first: bool) -> bool:
    """Whether a resolution suits this merge: it has one of the same overlaps, or its review."""
    if wanted.review and earlier.review != wanted.review:
        return False
    shares_overlaps = not earlier.start.overlaps.isdisjoint(merged.overlaps)
    return shares_overlaps or (is_first and bool(wanted.review))


def _reused(earlier: _Resolution, merged: MergeResult, is_first: bool) -> tuple[MergeResult, bool]:
    """Apply an earlier resolution to a merge. Returns the result, and whether all of it fitted.

    In a file that shares no overlap with the merge, only the newest work tree's changes are taken.
    """
    by_name, resolved = dict(merged.by_name), earlier.end.files
    seen = {*earlier.start.by_name, *resolved}
    unaccepted = set(merged.unaccepted - seen if is_first else merged.unaccepted)
    is_all_used = True
    for name in seen:
        then, now = earlier.start.by_name.get(name), by_name.get(name)
        is_open = name in earlier.end.unaccepted
        if resolved.get(name) == (then and then.with_markers) and (is_open or not _overlaps(then)):
            unaccepted |= {name} & merged.unaccepted if is_open else set()
            continue
        if (then and not now) or not (is_first or _overlaps(then) & _overlaps(now)):
            is_all_used = False
            continue
        file, fits = _with_resolution(then, resolved.get(name), now)
        by_name.pop(name, None)
        by_name.update({name: file} if file else {})
        unaccepted |= {name} if is_open else set()
        is_all_used &= fits
    return replace(merged, by_name=by_name, unaccepted=frozenset(unaccepted)), is_all_used


def _overlaps(file: MergedFile | None) -> set[Overlap]:
    """Return a merged file's overlaps as a set, which is empty for no file."""
    return set(file.overlaps if file else ())


def _with_resolution(
    then: MergedFile | None, resolved: File | None, now: MergedFile | None
) -> tuple[MergedFile | None, bool]:
    """Make the change from `then` to `resolved` in `now`, and say whether all of it fitted.

    Each overlap is one placeholder line in this merge. So a resolution replaces an overlap only
    if all three of its sides are the same as when the person saw them.
    """
    if then == now:
        return unmerged(resolved) if resolved else None, True
    before, onto = (file.with_placeholders if file else None for file in (then, now))
    merged = merge_file(before, resolved, onto)
    if merged is None or any(overlap.is_whole_file for overlap in merged.overlaps):
        return merged and now, merged is None
    open_now = {overlap.placeholder: overlap for overlap in _overlaps(now)}
    parts: list[bytes | Overlap] = []
    for part in merged.parts:
        if isinstance(part, Overlap) and not PLACEHOLDER.search(part.onto):
            parts.append(Overlap(PLACEHOLDER.sub(b"", part.before), part.after, part.onto))
        else:
            text = part.onto if isinstance(part, Overlap) else part
            parts += [open_now.get(piece, piece) for piece in PLACEHOLDER.split(text)]
    return MergedFile(tuple(parts), merged.executable), not merged.overlaps
