"""Carry a change over to other files by Git's three-way merge."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from topstitch.authoring.saved_text import as_meant, gained_markers
from topstitch.authoring.snapshot import Snapshot
from topstitch.authoring.work_tree import WorkTree, image_name, scratch_tree, tree_path
from topstitch.errors import InputError, Place

_ANCESTOR, _BASE, _PATCH = "refs/heads/ancestor", "refs/heads/main", "refs/heads/patch"


@dataclass(frozen=True)
class Merge:
    """The change from `before` to `after`, wanted in `onto`."""

    before: Snapshot
    after: Snapshot
    onto: Snapshot
    needs_review: bool = False  # Even if Git sees no conflict.

    @property
    def key(self) -> str:
        """A hash of the three sides, so that a resolution is never used for another merge."""
        hashed = hashlib.sha256()
        for side in (self.before, self.after, self.onto):
            for name, file in sorted(side.items()):
                hashed.update(b"%b\0%d %d\0" % (os.fsencode(name), file.executable, len(file.data)))
                hashed.update(file.data)
            hashed.update(b"\0")
        return hashed.hexdigest()[:8]


@dataclass(frozen=True)
class Merged:
    files: Snapshot
    unresolved: tuple[str, ...] = ()
    resolved_in: Path | None = None  # The work tree, if a person settled it.


def merge(wanted: Merge, resolutions: Path | None = None) -> Merged:
    """Merge the change, or read its resolution from the work tree at `resolutions`."""
    if wanted.before == wanted.onto and not wanted.needs_review:
        return Merged(wanted.after)
    if resolutions and _holds_the_merge(WorkTree(resolutions), wanted):
        return _result(wanted, WorkTree(resolutions), resolutions)
    with scratch_tree() as tree:
        _start(wanted, tree)
        return _result(wanted, tree, None)


def leave_conflict(wanted: Merge, folder: Path) -> None:
    """Create a work tree with the merge in progress, unless `folder` already has it."""
    tree = WorkTree(folder)
    if not _holds_the_merge(tree, wanted):
        if tree.folder.exists() and not (folder / ".git/topstitch-start").exists():
            tree.delete()  # A killed command left it half made.
        tree.create()
        _start(wanted, tree)


def is_untouched(folder: Path) -> bool:
    """Whether a work tree of `leave_conflict` is unchanged since it was created."""
    tree, record = WorkTree(folder), folder / ".git/topstitch-start"
    return record.exists() and record.read_text() == _fingerprint(tree)


def _start(wanted: Merge, tree: WorkTree) -> None:
    tree.commit(_ANCESTOR, wanted.before, "The files that the patch was written for")
    tree.commit(_PATCH, wanted.after, "The patch", _ANCESTOR)
    tree.commit(_BASE, wanted.onto, "The files of the base", _ANCESTOR)
    tree.git("checkout", "--quiet", "--force", "main")
    tree.git("config", "merge.conflictStyle", "diff3")
    tree.git("config", "merge.directoryRenames", "false")
    # Git exits non-zero for conflicts as well as failures; MERGE_HEAD tells them apart.
    tree.git("merge", "--quiet", "--no-commit", "--no-ff", "patch", check=False)
    tree.git("rev-parse", "--verify", "MERGE_HEAD")
    if wanted.needs_review and not _unmerged(tree):
        _mark_unmerged(tree)
    (tree.folder / ".git/topstitch-start").write_text(_fingerprint(tree))


def _mark_unmerged(tree: WorkTree) -> None:
    lines = []
    for entry in tree.paths("ls-files", "-z", "--stage"):
        facts, _, path = entry.partition("\t")
        mode, blob, _ = facts.split()
        lines.append(f"0 {'0' * len(blob)}\t{path}\0")
        lines += [f"{mode} {blob} {stage}\t{path}\0" for stage in (1, 2, 3)]
    tree.git("update-index", "-z", "--index-info", given=os.fsencode("".join(lines)))


def _holds_the_merge(tree: WorkTree, wanted: Merge) -> bool:
    """Whether the merge is in progress or resolved. An aborted one must not drop the patch."""
    if not (tree.folder / ".git/topstitch-start").exists():
        return False
    if (tree.folder / ".git/MERGE_HEAD").exists():
        return True
    if tree.git("rev-list", _BASE, "^HEAD"):
        # As a resolution, these files would undo all that the new base changed.
        raise InputError(
            "this work tree is on a commit that lacks the new base's files",
            "Run `git checkout main` there, and run the command again.",
            Place(tree.folder),
        )
    is_committed = not tree.git("rev-list", _PATCH, "^HEAD")
    return is_committed or tree.checked_out(wanted.onto) != wanted.onto


def _unmerged(tree: WorkTree) -> set[str]:
    return {entry.partition("\t")[2] for entry in tree.paths("ls-files", "-z", "--unmerged")}


def _result(wanted: Merge, tree: WorkTree, resolved_in: Path | None) -> Merged:
    files = tree.checked_out({*wanted.onto, *wanted.after})
    originals = {**wanted.onto, **wanted.after}
    marked = {name for name, file in files.items() if gained_markers(file, originals.get(name))}
    unresolved = sorted(_unmerged(tree) | set(map(tree_path, marked)))
    if resolved_in:
        files = as_meant(files, {**wanted.after, **wanted.onto})
    return Merged(files, tuple(map(image_name, unresolved)), resolved_in)


def _fingerprint(tree: WorkTree) -> str:
    return Merge(tree.checked_out(), {}, {}).key
