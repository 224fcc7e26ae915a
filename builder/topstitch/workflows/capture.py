"""`topstitch capture`."""

from collections.abc import Sequence
from pathlib import Path

from topstitch.arguments import StrPath, as_strings
from topstitch.authoring.diffs import NewDiff, diffs_between
from topstitch.authoring.draft import Draft, start_draft
from topstitch.authoring.merge import Merge, merge
from topstitch.authoring.patch_files import describe_patch, new_patch_folder, write_new_patch
from topstitch.authoring.rebase import Rewrite
from topstitch.authoring.refreshing import refresh_patch
from topstitch.authoring.snapshot import LiveFiles, Snapshot, only
from topstitch.authoring.steps import (
    WrittenPatch,
    clear_conflicts,
    live_files,
    position_of,
    proven_patch,
    whole_plan,
)
from topstitch.authoring.work_tree import IMAGE_ROOT, tree_path
from topstitch.bases.reader import BaseReader
from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff_model import SYMLINK_MODE
from topstitch.edits.outcome import Edit
from topstitch.errors import CheckError, InputError, Place, os_errors_as_outside
from topstitch.files.transaction import all_or_nothing
from topstitch.plan.plan import Plan
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe
from topstitch.store.cache import Cache


@os_errors_as_outside()
def capture(
    recipe: StrPath,
    name: str,
    *,
    summary: str | None = None,
    upstream: str | Sequence[str] = (),
    progress: Progress = SILENT,
) -> WrittenPatch:
    """Turn the changes in the recipe's work tree into a new patch, or add them to that patch."""
    loaded, reader = load_recipe(recipe), BaseReader(Cache.default(), progress)
    upstream = as_strings(upstream)
    draft = Draft.of(loaded.file)
    if draft is None:
        raise InputError(f"{loaded.file} has no work tree", "Run `topstitch edit` first.")
    if not draft.changed:
        remedy = "Change a file there, and save it."
        raise InputError("there is nothing to capture", remedy, Place(draft.tree.folder))
    draft.refuse_markers()
    index = loaded.keys.base.index(draft.base) if draft.base in loaded.keys.base else 0
    plan = whole_plan(loaded, loaded.bases[index], reader, progress)
    used: list[Path] = []
    with all_or_nothing() as changes:
        if any(patch.name == name for patch in loaded.patches):
            position = position_of(plan, name)
            rewrite = _with_changes(plan, position, draft)
            used = refresh_patch(changes, plan, position, rewrite, progress)
            describe_patch(changes, plan.patches[position], summary, upstream)
        else:
            folder, live = new_patch_folder(loaded, name), live_files(plan, plan.patches)
            diffs = diffs_between(live, _changed_files(draft, live, name), draft.changed)
            _refuse_empty(diffs, "the image holds these changes already")
            keys = {"summary": summary, "upstream": list(upstream)}
            write_new_patch(changes, loaded, folder, diffs, keys)
        written, now = proven_patch(plan, name, reader, progress)
    clear_conflicts(loaded, used)
    # The work tree goes on from here, so that more changes can follow.
    live = live_files(now, now.patches)
    settled = Draft(draft.tree, draft.base, draft.saved, draft.saved)
    start = live.snapshot({*draft.start, *draft.saved})
    start_draft(loaded.file, loaded.keys.base[index], start, settled)
    return written


def _with_changes(plan: Plan, position: int, draft: Draft) -> Rewrite:
    """The diffs that end the patch are written anew. Its other edits stay, as they age better."""
    patch = plan.patches[position]
    first = len(patch.edits)
    while first and _is_plain_diff(patch.edits[first - 1]):
        first -= 1
    before = live_files(plan, plan.patches[:position]).after([patch.edits[:first]])
    names, after = set(draft.changed), before
    for each in patch.edits[first:]:
        outcome, after = after.apply([each])
        names.update(before.names_in(outcome))
    wanted = after.snapshot(names - set(draft.changed)) | dict(
        _changed_files(draft, after, patch.name)
    )
    diffs = diffs_between(before, wanted, sorted(names), next(iter(patch.edits[first:]), None))
    if not first:
        _refuse_empty(diffs, f"the changes undo {patch.name}; remove it from the recipe instead")
    return dict.fromkeys(range(first, len(patch.edits)), ()) | {first: diffs}


def _is_plain_diff(edit: Edit) -> bool:
    """A work tree cannot say what a diff does to a link."""
    return isinstance(edit, Diff) and not any(
        SYMLINK_MODE in (file.old_mode, file.new_mode) for file in edit.parsed.files
    )


def _changed_files(draft: Draft, live: LiveFiles, patch: str) -> Snapshot:
    """The changes on top of `live`, which need not be what the work tree started from."""
    names = draft.changed
    for name in names:
        if live.path_of(name) is None:
            raise InputError(
                "this file is in no package that the image's Python imports",
                f"Delete it, or move it below {IMAGE_ROOT}/ to name its place from /.",
                Place(draft.tree.folder / tree_path(name)),
            )
    merged = merge(Merge(only(draft.start, names), only(draft.saved, names), live.snapshot(names)))
    if merged.unresolved:
        name = merged.unresolved[0]
        is_unseen = name not in draft.start
        raise CheckError(
            "the image has another file of this name"
            if is_unseen
            else f"the change overlaps lines that a patch after {patch} or a new base changed",
            "Move yours away, and fetch that file with `topstitch edit`."
            if is_unseen
            else "Capture it as a new patch, or start again with `topstitch edit --patch`.",
            Place(draft.tree.folder / tree_path(name)),
        )
    return merged.files


def _refuse_empty(diffs: Sequence[NewDiff], reason: str) -> None:
    if not diffs:
        raise CheckError(reason, "Nothing was changed.")
