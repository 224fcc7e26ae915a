"""`topstitch add`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from topstitch.arguments import StrPath, as_strings
from topstitch.authoring.diffs import NewDiff
from topstitch.authoring.edit_merge import merge_edit
from topstitch.authoring.local_changes import require_no_local_changes
from topstitch.authoring.merge import Merge
from topstitch.authoring.patch_files import (
    definition_of,
    describe_patch,
    new_patch_folder,
    write_new_patch,
)
from topstitch.authoring.refreshing import refresh_patch
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.snapshot import File, LiveFiles
from topstitch.authoring.steps import (
    WrittenPatch,
    clear_conflicts,
    conflict_error,
    conflicts_folder,
    live_files,
    position_of,
    proven_patch,
    whole_plan,
)
from topstitch.authoring.yaml_text import YamlText
from topstitch.bases.reader import BaseReader
from topstitch.edits.diff.edit import Diff, ResolvedDiff
from topstitch.edits.diff_model import SUBMODULE_MODE, SYMLINK_MODE
from topstitch.edits.outcome import State
from topstitch.errors import CheckError, InputError, os_errors_as_outside
from topstitch.files.transaction import Transaction, all_or_nothing
from topstitch.progress import SILENT, Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe, load_recipe_to_change
from topstitch.store.cache import Cache
from topstitch.tracking.vendoring import UpstreamChange, fetch_change, parse_source


@os_errors_as_outside()
def add(
    recipe: StrPath,
    source: str,
    *,
    name: str | None = None,
    root: str | None = None,
    exclude: str | Sequence[str] = (),
    base: str | None = None,
    update: bool = False,
    discard: bool = False,
    progress: Progress = SILENT,
) -> WrittenPatch:
    """Copy a pull request, a commit or a range into the project, as the recipe's last patch.

    A change that does not apply as it is gets backported by a three-way merge. With `update`, it
    replaces the edits of the patch that was made from the same source, unless that would lose
    changes made to it since; `discard` gives those up.
    """
    if discard and not update:
        raise InputError("--discard goes with --update", "Add --update, or leave it out.")
    loaded, reader = load_recipe_to_change(recipe), BaseReader(Cache.default(), progress)
    exclude = as_strings(exclude)
    named = loaded.bases[loaded.base_index(base) if base else 0]
    change = fetch_change(parse_source(source), reader.cache, progress)
    old = _made_earlier(loaded, change, name, update)
    name = old.name if old else name or change.name
    folder = old.path if old else new_patch_folder(loaded, name)
    plan = whole_plan(loaded, named, reader, progress)
    position = position_of(plan, name, must_apply=False) if old else len(plan.patches)
    live = live_files(plan, plan.patches[:position])
    if old and not discard:
        require_no_local_changes(old, change, live)
    if old and isinstance(first := old.edits[0], Diff):
        root, exclude = root or first.root, exclude or first.exclude
    diffs, used, notes = _fitted(
        loaded, name, change, NewDiff(change.diff(), root, tuple(exclude)), live
    )
    with all_or_nothing(loaded.file.parent, loaded.checksums) as changes:
        if old:
            rewrite = dict.fromkeys(range(len(old.edits)), tuple[NewDiff, ...]()) | {0: diffs}
            used += refresh_patch(changes, plan, position, rewrite, progress)
            _record_origin(changes, old, change)
        else:
            write_new_patch(changes, loaded, folder, diffs, _keys(change))
        written, _ = proven_patch(plan, name, reader, progress)
    clear_conflicts(loaded, used)
    commits = "1 commit" if change.commits == 1 else f"{change.commits} commits"
    return replace(written, notes=(f"{change.title} ({commits})", *notes, *written.notes))


def _keys(change: UpstreamChange) -> dict[str, object]:
    origin = {"repository": change.clone.url, "commit": change.end}
    if not change.end.startswith(change.source.ref):
        origin["ref"] = change.source.ref
    return {"summary": change.title, "upstream": change.url and [change.url], "origin": origin}


def _record_origin(changes: Transaction, patch: Patch, change: UpstreamChange) -> None:
    """With --name, the source may be another one, such as the pull request that replaced it."""
    text = YamlText.read(definition_of(patch.path)).with_text("origin", 0, change.end, "commit")
    ref, old_ref = change.source.ref, patch.origin and patch.origin.ref
    if ref != old_ref and (old_ref or not change.end.startswith(ref)):
        text = text.with_text("origin", 0, ref, "ref")
    changes.write(text.file, text.to_bytes())
    if ref != old_ref and change.url:
        describe_patch(changes, patch, None, [change.url])


def _made_earlier(
    recipe: Recipe, change: UpstreamChange, name: str | None, update: bool
) -> Patch | None:
    def is_it(patch: Patch) -> bool:
        origin = patch.origin
        if origin is None or origin.repository != change.clone.url:
            return False
        return patch.name == name or origin.ref == change.source.ref or origin.commit == change.end

    found = next(filter(is_it, recipe.patches), None)
    if found and not update:
        remedy = "To replace its edits with what the source holds now, add --update."
        raise InputError(f"the recipe has this change already, as {found.name}", remedy)
    if not found and update:
        raise InputError("no patch of the recipe was made from this source", "Leave out --update.")
    if not found and any(patch.name == (name or change.name) for patch in recipe.patches):
        raise InputError(f"the recipe has another {name or change.name}", "Choose one with --name.")
    return found


def _fitted(
    recipe: Recipe, name: str, change: UpstreamChange, diff: NewDiff, live: LiveFiles
) -> tuple[tuple[NewDiff, ...], list[Path], tuple[str, ...]]:
    """The diffs that apply, the work trees whose resolutions they hold, and notes."""
    outcome, _ = live.apply([diff.edit])
    if outcome.state is State.APPLIED:
        return (diff,), [], ()
    held = CheckError("the image holds this change already", "Nothing was added.")
    if outcome.state is State.PRESENT:
        raise held
    resolved = diff.edit.resolve(live.files, live.locate)
    if not isinstance(resolved, ResolvedDiff) or not _can_merge(resolved):
        raise CheckError(
            "\n".join([f"{name} does not fit the image", *outcome.notes]),
            "Nothing was added. --exclude leaves out paths, and --root says where they start.",
        )
    resolutions = Resolutions(conflicts_folder(recipe))
    merged = merge_edit(name, _backport(change, resolved, live), live, resolutions)
    if merged.conflict:
        raise conflict_error(recipe, name, merged.conflict, merged.notes)
    if not merged.diffs:
        raise held
    left_out = ", ".join(each.path for each in (*resolved.excluded, *resolved.unshipped))
    notes = ["backported by a three-way merge; read the diff", left_out and f"left out: {left_out}"]
    return merged.diffs, list(merged.resolved_in), tuple(filter(None, notes))


def _can_merge(resolved: ResolvedDiff) -> bool:
    modes = {mode for each in resolved.changes for mode in (each.diff.old_mode, each.diff.new_mode)}
    return (
        bool(resolved.changes)
        and not resolved.native
        and not modes & {SYMLINK_MODE, SUBMODULE_MODE}
    )


def _backport(change: UpstreamChange, resolved: ResolvedDiff, live: LiveFiles) -> Merge:
    before, after = {}, {}
    for each in resolved.changes:
        diff = each.diff
        if each.source and diff.old_path:
            data, name = change.read(change.start, diff.old_path), each.source.name
            before[live.portable_name(name)] = File(data, _can_run(diff.old_mode))
        if each.target and diff.new_path:
            data, name = change.read(change.end, diff.new_path), each.target.name
            after[live.portable_name(name)] = File(data, _can_run(diff.new_mode))
    return Merge(before, after, live.snapshot({*before, *after}))


def _can_run(mode: int | None) -> bool:
    return bool((mode or 0) & 0o100)
