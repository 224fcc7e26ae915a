"""The work tree in which a person edits an image's files."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from topstitch.authoring.saved_text import gained_markers, without_editor_changes
from topstitch.authoring.snapshot import Snapshot, changed_names, only
from topstitch.authoring.work_tree import WorkTree, make_work_folder, tree_path, work_folder
from topstitch.errors import InputError, Place

_FORMAT = 1
_STATE = ".git/topstitch.json"
# Not HEAD, so that it does not matter whether the person commits.
_START = "refs/topstitch/start"


@dataclass(frozen=True)
class Draft:
    """The work tree of `topstitch edit`, with its files at the start and as they are saved now."""

    tree: WorkTree
    base: str  # As the recipe wrote it.
    start: Snapshot
    saved: Snapshot

    @classmethod
    def of(cls, recipe: Path) -> Self | None:
        """Read a recipe's edit work tree. None if it has none."""
        tree = draft_tree(recipe)
        if not (tree.folder / _STATE).exists():
            return None
        try:
            state = json.loads((tree.folder / _STATE).read_bytes())
            base = {_FORMAT: state["base"]}[state["version"]]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                "this work tree is damaged, or a newer Topstitch made it",
                "Save your changes elsewhere, and run `topstitch edit --discard`.",
                Place(tree.folder),
            ) from None
        start = tree.committed(_START)
        return cls(tree, base, start, without_editor_changes(tree.checked_out(start), start))

    @property
    def changed(self) -> list[str]:
        """The names of the files that were edited in the work tree."""
        return changed_names(self.start, self.saved)

    def refuse_markers(self) -> None:
        """Raise an error if a changed file has gained a conflict marker."""
        for name, file in only(self.saved, self.changed).items():
            if line := gained_markers(file, self.start.get(name)):
                place = Place(self.tree.folder / tree_path(name), line)
                raise InputError("a conflict marker is left here", "Remove it.", place)


def draft_tree(recipe: Path) -> WorkTree:
    """Return the work tree that `topstitch edit` uses for a recipe."""
    return WorkTree(work_folder(recipe) / "edit")


def start_draft(recipe: Path, base: str, start: Snapshot, earlier: Draft | None) -> None:
    """Put the `start` files in the work tree, keeping every file that the person has changed."""
    make_work_folder(recipe)
    tree = draft_tree(recipe)
    tree.create()
    on_disk, kept = (earlier.saved, set(earlier.changed)) if earlier else ({}, set())
    # The command may have run for minutes since it read `earlier`.
    if now := Draft.of(recipe):
        kept.update(changed_names(on_disk, now.saved))
    for name in changed_names(on_disk, start):
        if name not in kept:
            tree.write(name, start.get(name))
    tree.commit(_START, start, "The files as patched so far", "HEAD" if earlier else None)
    tree.git("update-ref", "HEAD", _START)
    tree.git("reset", "--quiet")
    (tree.folder / _STATE).write_text(json.dumps({"version": _FORMAT, "base": base}))
