"""Capture the edits in a recipe's work tree as a new patch, or into an existing one."""

from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from topstitch.authoring.diffs import NewDiff, diffs_between
from topstitch.authoring.draft import Draft, start_draft
from topstitch.authoring.patch_files import describe_patch, new_patch_folder, write_new_patch
from topstitch.authoring.rebase_result import Rewrite
from topstitch.authoring.refreshing import refresh_patch
from topstitch.authoring.steps import (
    WrittenPatch,
    clear_conflicts,
    live_files,
    position_of,
    proven_patch,
    whole_plan,
)
from topstitch.authoring.uncaptured import changed_files
from topstitch.bases.reader import BaseReader
from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff_model import SYMLINK_MODE
from topstitch.edits.outcome import Edit
from topstitch.errors import CheckError, InputError, Place
from topstitch.files.transaction import all_or_nothing
from topstitch.importing.capturing.typed_secrets import (
    refuse_secret_diffs,
)
from topstitch.importing.capturing.writing import (
    record_source,
)
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.recipe import Recipe


def capture_work_tree(
    loaded: Recipe,
    name: str,
    summary: str | None,
    upstream: Sequence[str],
    secrets: SecretFilter,
    reader: BaseReader,
    progress: Progress,
) -> WrittenPatch:
    """Write the edits in the recipe's work tree as a new patch, or into an existing one."""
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
    with all_or_nothing(loaded.file.parent, loaded.checksums) as changes:
        if any(patch.name == name for patch in loaded.patches):
            position = position_of(plan, name)
            rewrite = _with_changes(plan, position, draft)
            refuse_secret_diffs(chain(*rewrite.values()), secrets)
            used = refresh_patch(changes, plan, position, rewrite, progress)
            record_source(changes, plan.patches[position], "the work tree")
            describe_patch(changes, plan.patches[position], summary, upstream)
        else:
            folder, live = new_patch_folder(loaded, name), live_files(plan, plan.patches)
            diffs = diffs_between(live, changed_files(draft, live, name), draft.changed)
            _refuse_empty(diffs, "the image holds these changes already")
            refuse_secret_diffs(diffs, secrets)
            keys = {"summary": summary, "upstream": list(upstream)}
            write_new_patch(changes, loaded, folder, diffs, keys)
        written, now = proven_patch(plan, name, reader, progress)
    clear_conflicts(loaded, used)
    # Restart the work tree from the captured state, so that more changes can follow.
    live = live_files(now, now.patches)
    settled = Draft(draft.tree, draft.base, draft.saved, draft.saved)
    start = live.snapshot({*draft.start, *draft.saved})
    start_draft(loaded.file, loaded.keys.base[index], start, settled)
    return written


def _with_changes(plan: Plan, position: int, draft: Draft) -> Rewrite:
    """Fold the work tree's changes into a patch, by rewriting the diffs at its end.

    Its other edits stay as they are, since they survive changes of the base better.
    """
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
        changed_files(draft, after, patch.name)
    )
    diffs = diffs_between(before, wanted, sorted(names), patch.edits[first:])
    if not first:
        _refuse_empty(diffs, f"the changes undo {patch.name}; remove it from the recipe instead")
    return dict.fromkeys(range(first, len(patch.edits)), ()) | {first: diffs}


def _is_plain_diff(edit: Edit) -> bool:
    """Whether an edit is a diff that touches no symlink, which a work tree cannot represent."""
    return isinstance(edit, Diff) and not any(
        SYMLINK_MODE in (file.old_mode, file.new_mode) for file in edit.parsed.files
    )


def _refuse_empty(diffs: Sequence[NewDiff], reason: str) -> None:
    """Raise with this reason if there are no diffs to write."""
    if not diffs:
        raise CheckError(reason, "Nothing was changed.")
