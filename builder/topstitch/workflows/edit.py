"""`topstitch edit`: check out an image's files into a work tree."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass

from topstitch.arguments import StrPath, as_strings
from topstitch.authoring.draft import Draft, draft_tree, start_draft
from topstitch.authoring.snapshot import LiveFiles, Snapshot, changed_names, only
from topstitch.authoring.steps import live_files, position_of, whole_plan
from topstitch.authoring.work_tree import image_name, tree_path
from topstitch.bases.reader import BaseReader
from topstitch.edits.outcome import Outcome
from topstitch.edits.targets import find_target, missing_file
from topstitch.errors import InputError, Place, os_errors_as_outside
from topstitch.files.view import Kind, kind_at
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe
from topstitch.store.cache import Cache


@dataclass(frozen=True)
class EditResult:
    """The result of `edit`: the work tree, and the files in it."""

    recipe: str
    base: str
    work_tree: str
    files: tuple[str, ...]  # Relative to the work tree.


@os_errors_as_outside()
def edit(
    recipe: StrPath,
    paths: StrPath | Iterable[StrPath] = (),
    *,
    patch: str | None = None,
    base: str | None = None,
    discard: bool = False,
    progress: Progress = SILENT,
) -> EditResult:
    """Put files or folders of the image, as patched so far, into the recipe's Git work tree.

    With `patch`, its own files come too, and later patches are left out. Changes that are in the
    work tree already stay, unless `discard` is set.
    """
    loaded = load_recipe(recipe)
    names = as_strings(paths)
    if not names and patch is None:
        raise InputError("nothing is named to edit", "Give a file or a folder, or --patch NAME.")
    earlier = None if discard else Draft.of(loaded.file)
    if base is None and earlier and earlier.base in loaded.keys.base:
        base = earlier.base
    index = loaded.base_index(base) if base else 0
    plan = whole_plan(loaded, loaded.bases[index], BaseReader(Cache.default(), progress), progress)
    end = len(plan.patches) if patch is None else position_of(plan, patch) + 1
    for result in plan.result.patches[:end]:
        if not result.state.is_fine:
            progress.warn(f"{result.name} is {result.state}, so the files are without it")
    live = live_files(plan, plan.patches[:end])
    start = live.snapshot(live.names_in(plan.platforms[0].outcomes[end - 1]) if patch else ())
    for path in names:
        start |= _files_at(path, live)
    tree = draft_tree(loaded.file)
    # Read again, since a file may have been saved while the base was read.
    if earlier := None if discard else Draft.of(loaded.file):
        start |= live.snapshot({*earlier.start, *earlier.changed})
        _refuse_to_lose_changes(earlier, start)
    elif tree.folder.exists() and discard:
        tree.delete()
    start_draft(loaded.file, loaded.keys.base[index], start, earlier)
    files = tuple(sorted(map(tree_path, start)))
    return EditResult(str(loaded.file), str(plan.base.reference), str(tree.folder), files)


def _files_at(typed: str, live: LiveFiles) -> Snapshot:
    """Return the file at a path that the user typed, or the text files below a folder."""
    name = image_name(posixpath.normpath(typed.strip().replace("\\", "/")).replace("//", "/"))
    if name in ("/", ".") or ".." in name.split("/") or "\0" in name:
        raise InputError(f"{typed!r} is not a path in the image", _WRITE_IT_SO)
    target = find_target(name, live.files, live.locate)
    if isinstance(target, Outcome):
        raise InputError(target.notes[0], _WRITE_IT_SO)
    kind = kind_at(live.files, target.path)
    if kind is Kind.FILE:
        return live.snapshot([live.portable_name(name)])
    if kind is not Kind.FOLDER:
        remedy = "To add a file, create it in the work tree."
        raise InputError(missing_file(target, live.files).notes[0], remedy)
    files = live.snapshot(map(live.portable_name, live.names_below(name)))
    return {name: file for name, file in files.items() if file.is_text}


_WRITE_IT_SO = "Start at / or at a package, as in vllm/envs.py."


def _refuse_to_lose_changes(earlier: Draft, start: Snapshot) -> None:
    """Raise if a file that the user has edited would now start from different content."""
    moved = changed_names(only(earlier.start, earlier.changed), only(start, earlier.changed))
    if moved:
        raise InputError(
            "you changed this file, and it would now start from other content",
            "Run `topstitch capture` first, or give up the changes with --discard.",
            Place(earlier.tree.folder / tree_path(moved[0])),
        )
