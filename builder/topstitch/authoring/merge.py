"""Merge a change to several files into other files, following those that were renamed."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from topstitch.authoring.file_merge import MergedFile, Overlap, merge_file, unmerged
from topstitch.authoring.python_merge.files import PythonMerge
from topstitch.authoring.snapshot import File, Snapshot, only

_LEAST_SIMILARITY = 0.5  # For a rename, as in Git.


@dataclass(frozen=True)
class Merge:
    """The three sides of a merge, which makes the change from `before` to `after` in `onto`."""

    before: Snapshot
    after: Snapshot
    onto: Snapshot
    # If set, a person must accept even a clean merge. The text identifies what they accept.
    review: str = ""
    # Results from applying the diff with fuzz. Each is used only if its file has a conflict.
    fallbacks: Snapshot = field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """The names of the files on any of the three sides, sorted."""
        return sorted({*self.before, *self.after, *self.onto})

    def versions(self, name: str) -> tuple[File | None, File | None, File | None]:
        """Return one file as it is in `before`, `after` and `onto`, or None where it is absent."""
        return self.before.get(name), self.after.get(name), self.onto.get(name)

    def without(self, names: Iterable[str]) -> "Merge":
        """Return this merge without the named files."""
        kept = set(self.names).difference(names)
        before, after, onto = (only(side, kept) for side in (self.before, self.after, self.onto))
        return replace(self, before=before, after=after, onto=onto)

    @property
    def key(self) -> str:
        """A hash of the three sides. It names work trees on disk, so it must not change."""
        hashed = hashlib.sha256()
        for side in (self.before, self.after, self.onto):
            for name, file in sorted(side.items()):
                hashed.update(b"%b\0%d %d\0" % (os.fsencode(name), file.executable, len(file.data)))
                hashed.update(file.data)
            hashed.update(b"\0")
        return hashed.hexdigest()[:8]


@dataclass(frozen=True)
class MergeResult:
    """The result of a merge of several files, which may still have conflicts."""

    by_name: Mapping[str, MergedFile]
    unaccepted: frozenset[str] = frozenset()  # Files that need a person although nothing overlaps.
    fell_back: frozenset[str] = frozenset()  # Files that are the merge's `fallbacks`.
    moved: tuple[str, ...] = ()  # A note for each definition that the base has elsewhere.
    settled: tuple[str, ...] = ()  # A note for each conflict that was settled, and each import.
    new_homes: frozenset[str] = frozenset()  # Files with a change that was followed to its place.

    @property
    def files(self) -> dict[str, File]:
        """The files, with conflict markers where lines overlap."""
        return {name: file.with_markers for name, file in self.by_name.items()}

    @property
    def unresolved(self) -> tuple[str, ...]:
        """The names of the files that still have overlaps, or whose merge was not accepted."""
        overlapping = (name for name, file in self.by_name.items() if file.overlaps)
        return tuple(sorted({*overlapping, *self.unaccepted}))

    @property
    def overlaps(self) -> set[tuple[str, Overlap]]:
        """Each overlap, with the name of its file."""
        return {(name, each) for name, file in self.by_name.items() for each in file.overlaps}


def merge(wanted: Merge, *, settling: bool = False) -> MergeResult:
    """Merge files three ways, as Git does.

    With `settling`, also follow moved Python functions and settle harmless conflicts. That may lose
    a comment, so it is for patches, and not for files that a person is editing.
    """
    wanted = with_renames_followed(wanted)
    by_name = {}
    for name in wanted.names:
        if file := merge_file(*wanted.versions(name)):
            by_name[name] = file
    python = PythonMerge(wanted.before, wanted.after, wanted.onto, by_name)
    if settling:
        python.run()
        # A patch that would be left with nothing must not look as if the base held it.
        if {name: file.with_markers for name, file in python.files.items()} != wanted.onto:
            by_name = python.files
    fell_back = frozenset(n for n in wanted.fallbacks if n in by_name and by_name[n].overlaps)
    by_name |= {name: unmerged(wanted.fallbacks[name]) for name in fell_back}
    merged = MergeResult(
        by_name,
        frozenset(),
        fell_back,
        tuple(python.moved),
        tuple(python.settled),
        frozenset(python.new_homes),
    )
    if wanted.review and not merged.unresolved:
        return replace(merged, unaccepted=frozenset(by_name or wanted.onto))
    return merged


def with_renames_followed(wanted: Merge) -> Merge:
    """The same merge, with each file under its final name on all three sides."""
    by_base, by_patch = renames(wanted.before, wanted.onto), renames(wanted.before, wanted.after)
    by_patch = {old: new for old, new in by_patch.items() if new not in wanted.onto} | {
        old: new for old, new in by_patch.items() if by_base.get(old) == new
    }
    by_base = {
        old: new
        for old, new in by_base.items()
        if new not in wanted.after or by_patch.get(old) == new
    }
    disputed = {by_base[old]: new for old, new in by_patch.items() if by_base.get(old, new) != new}
    return replace(
        wanted,
        before=_renamed(wanted.before, by_base | by_patch),
        after=_renamed(wanted.after, by_base),
        onto=_renamed(wanted.onto, by_patch | disputed),
        review=wanted.review or ("both sides renamed a file" if disputed else ""),
    )


def renames(old: Snapshot, new: Snapshot) -> dict[str, str]:
    """For each file that is gone from `new`, the added file that shares most of its text."""
    gone, added = (
        {name: Counter(file.data.splitlines()) for name, file in one.items() if name not in other}
        for one, other in ((old, new), (new, old))
    )
    pairs = ((_similarity(gone[was], added[now]), was, now) for was in gone for now in added)
    found: dict[str, str] = {}
    for similarity, was, now in sorted(pairs, reverse=True):
        if similarity >= _LEAST_SIMILARITY and was not in found and now not in found.values():
            found[was] = now
    return found


def _similarity(one: Counter[bytes], other: Counter[bytes]) -> float:
    """Return the share of the larger text that two texts have in common, from 0 to 1."""
    shared, *sizes = (
        sum((len(line) + 1) * count for line, count in lines.items())
        for lines in (one & other, one, other)
    )
    return shared / max(*sizes, 1)


def _renamed(files: Snapshot, names: Mapping[str, str]) -> Snapshot:
    return {names.get(name, name): file for name, file in files.items()}
