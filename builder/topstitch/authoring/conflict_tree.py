"""The Git work tree in which a person finishes a merge."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from topstitch.authoring.file_merge import unmerged
from topstitch.authoring.merge import Merge, MergeResult, with_renames_followed
from topstitch.authoring.saved_text import gained_markers, without_editor_changes
from topstitch.authoring.snapshot import File, changed_names
from topstitch.authoring.work_tree import WorkTree, hide_work_folder, image_name, tree_path
from topstitch.errors import InputError, Place
from topstitch.git import blob_id

_ANCESTOR, _BASE, _PATCH = "refs/heads/ancestor", "refs/heads/main", "refs/heads/patch"
# This file is written last. It holds the fingerprint of the files as the person first saw them.
_START = ".git/topstitch-start"
# Work trees of releases 0.1.0 and 0.2.0 lack this file.
_FACTS = ".git/topstitch-merge.json"
_READ = ".git/topstitch-read"  # The fingerprint of the files when a command last used them.


@dataclass(frozen=True)
class Conflict:
    """A merge that needs a person."""

    merge: Merge
    folder: Path  # Where its work tree belongs.
    merged: MergeResult  # The partial result, with the earlier resolutions that still fit.
    sources: tuple[Path, ...] = ()  # The work trees that those resolutions come from.

    @property
    def files(self) -> tuple[str, ...]:
        """The names of the files that are still unresolved."""
        return self.merged.unresolved


class ConflictTree(WorkTree):
    """A repository in the middle of `git merge patch`, where `main` has the base's files."""

    @property
    def is_complete(self) -> bool:
        """Whether the tree was fully created. False if a command was killed while making it."""
        return (self.folder / _START).exists()

    @property
    def made_at(self) -> int:
        """When the work tree was made, in nanoseconds since the epoch."""
        return (self.folder / _START).stat().st_mtime_ns

    @property
    def is_untouched(self) -> bool:
        """Whether the files are still as they were when the tree was created."""
        return self.is_complete and (self.folder / _START).read_text() == self.fingerprint

    @property
    def has_unread_changes(self) -> bool:
        """Whether a person changed the files since a command last read them."""
        record = self.folder / _READ
        is_as_read = record.exists() and record.read_text() == self.fingerprint
        return not is_as_read and not self.is_untouched

    @property
    def fingerprint(self) -> str:
        """A hash of the files that are checked out, which shows whether they were edited."""
        return Merge(self.checked_out(), {}, {}).key

    @property
    def review(self) -> str:
        """The `review` of the merge that the tree was made for, or an empty string."""
        return str(self._facts().get("review", ""))

    def sources(self) -> list[Path]:
        """The unchanged work trees that this one took its resolutions from. Marks them as read."""
        found = []
        for path, then in self._facts().get("from", {}).items():
            tree = ConflictTree(Path(os.path.normpath(self.folder / path)))
            if tree.is_complete and tree.fingerprint == then:
                (tree.folder / _READ).write_text(then)
                found.append(tree.folder)
        return found

    def stored_merge(self) -> Merge:
        """Read the three sides of the merge back from the repository's commits."""
        return Merge(self.committed(_ANCESTOR), self.committed(_PATCH), self.committed(_BASE))

    def holds(self, wanted: Merge) -> bool:
        """Whether the tree has this merge in progress or resolved.

        An aborted merge gives False, since taking its files as the resolution would drop the patch.
        """
        if not self.is_complete:
            return False
        if (self.folder / ".git/MERGE_HEAD").exists():
            return True
        if self.git("rev-list", _BASE, "^HEAD"):
            # As a resolution, these files would undo all that the new base changed.
            raise InputError(
                "this work tree is on a commit that lacks the new base's files",
                "Run `git checkout main` there, and run the command again.",
                Place(self.folder),
            )
        is_committed = not self.git("rev-list", _PATCH, "^HEAD")
        return is_committed or self.checked_out(wanted.onto) != wanted.onto

    def resolution(self, wanted: Merge) -> MergeResult:
        """Read the files as the person left them, and mark the tree as read.

        A file that has conflict markers, or that Git still lists as unmerged, is unresolved.
        """
        (self.folder / _READ).write_text(self.fingerprint)
        files = self.checked_out({*wanted.onto, *wanted.after})
        originals = {**wanted.after, **wanted.onto}
        marked = {name for name, file in files.items() if gained_markers(file, originals.get(name))}
        entries = self.paths("ls-files", "-z", "--unmerged")
        not_added = {image_name(entry.partition("\t")[2]) for entry in entries}
        by_name = {
            name: unmerged(file) for name, file in without_editor_changes(files, originals).items()
        }
        return MergeResult(by_name, frozenset(marked | not_added))

    def start(self, conflict: Conflict) -> None:
        """Set up the repository as if `git merge patch` had stopped at this conflict."""
        wanted, files = conflict.merge, conflict.merged.files
        self.create()
        self.commit(_ANCESTOR, wanted.before, "The files that the patch was written for")
        self.commit(_PATCH, wanted.after, "The patch", _ANCESTOR)
        self.commit(_BASE, wanted.onto, "The files of the base", _ANCESTOR)
        self.git("checkout", "--quiet", "--force", "main")
        self.git("config", "merge.conflictStyle", "diff3")
        for name in changed_names(wanted.onto, files):
            self.write(name, files.get(name))
        self.git("add", "--all", "--force")
        self._mark_unmerged(with_renames_followed(wanted), conflict.files)
        (self.folder / ".git/MERGE_HEAD").write_bytes(self.git("rev-parse", _PATCH))
        (self.folder / ".git/MERGE_MSG").write_text("Merge the patch\n")
        sources = {
            os.path.relpath(source, self.folder): ConflictTree(source).fingerprint
            for source in conflict.sources
        }
        (self.folder / _FACTS).write_text(json.dumps({"review": wanted.review, "from": sources}))
        (self.folder / _START).write_text(self.fingerprint)

    def _mark_unmerged(self, wanted: Merge, names: Sequence[str]) -> None:
        """Put the three versions of these files into Git's index, as a conflict does."""
        entries = []
        for name in names:
            before, after, onto = wanted.versions(name)
            path = tree_path(name)
            entries.append(f"0 {'0' * 40}\t{path}\0")
            for stage, file in enumerate((before, onto, after), 1):
                entries += [f"{_index_entry(file)} {stage}\t{path}\0"] if file else []
        self.git("update-index", "-z", "--index-info", given=os.fsencode("".join(entries)))

    def _facts(self) -> dict[str, Any]:
        """The notes that are stored beside the merge, or nothing if they cannot be read."""
        try:
            return dict(json.loads((self.folder / _FACTS).read_bytes()))
        except (FileNotFoundError, ValueError):
            return {}


def leave_conflict(conflict: Conflict) -> None:
    """Create the conflict's work tree, unless a person is working in it already."""
    tree = ConflictTree(conflict.folder)
    if tree.holds(conflict.merge) and (
        not tree.is_untouched or tree.checked_out() == conflict.merged.files
    ):
        return
    if tree.folder.exists() and not tree.is_complete:
        tree.delete()
    hide_work_folder(conflict.folder.parent.parent)
    tree.start(conflict)


def _index_entry(file: File) -> str:
    """Return a file's mode and blob hash, as Git's index lists them."""
    return f"{100755 if file.executable else 100644} {blob_id(file.data)}"
