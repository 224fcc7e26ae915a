"""Let a person correct, in a work tree, a patch that applies but would not work."""

from collections.abc import Sequence
from dataclasses import replace

from topstitch.authoring.diffs import UnwritableError, diffs_between
from topstitch.authoring.edit_merge import reopened
from topstitch.authoring.merge import Merge
from topstitch.authoring.rebase_result import RebaseResult, RebaseState, Rewrite, rewritten
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.snapshot import LiveFiles, Snapshot, changed_names
from topstitch.edits.diff.edit import Diff
from topstitch.recipe.patch import Patch


def corrected(
    patch: Patch,
    result: RebaseResult,
    faulty: Sequence[str],
    below: LiveFiles,
    resolutions: Resolutions,
) -> RebaseResult:
    """Add a work tree for corrections to a patch's result, and take in any edits made there.

    `below` has the files that the patch applies to, once `result` has rewritten it. `faulty` are
    the paths with errors.
    """
    outcome, patched = below.apply(rewritten(patch.edits, result.rewrite or {}))
    faulty = [below.portable_name(path) for path in faulty]
    names = sorted({*below.names_in(outcome), *faulty})
    before, after = below.snapshot(names), patched.snapshot(names)
    attempt = resolutions.merge(f"{patch.name}+unfit", Merge(before, after, before, review="unfit"))
    files = attempt.merged.files
    is_begun = attempt.folder.exists() or attempt.merged.overlaps
    to_correct = [name for name in faulty if name in files] or list(files)
    tree = attempt if attempt.files and is_begun else reopened(attempt, to_correct)
    changed = changed_names(after, files)
    if attempt.files or not changed:
        return replace(result, correction=tree)
    try:
        rewrite = _with_changes(patch, result.rewrite or {}, below, files, changed)
    except UnwritableError as error:
        notes = tuple(f"in the work tree, {problem.message}" for problem in error.problems)
        return replace(result, notes=notes, correction=reopened(attempt, changed))
    is_left = bool(rewritten(patch.edits, rewrite))
    return replace(
        result,
        state=RebaseState.REBASED if is_left else RebaseState.ABSORBED,
        rewrite=rewrite if is_left else None,
        resolved_in=(*result.resolved_in, *attempt.sources),
        correction=tree,
        is_corrected=True,
    )


def _with_changes(
    patch: Patch, rewrite: Rewrite, below: LiveFiles, wanted: Snapshot, changed: Sequence[str]
) -> Rewrite:
    """Extend a rewrite so that the patch gives the `wanted` files.

    The changes go into the patch's last edit if that is a diff, and otherwise into a new diff.
    """
    last = len(patch.edits) - 1
    head = rewritten(patch.edits[:last], {at: new for at, new in rewrite.items() if at < last})
    tail = rewritten(patch.edits, rewrite)[len(head) :]
    start = below.apply(head)[1] if head else below
    outcome, patched = start.apply(tail)
    if not (tail and isinstance(tail[0], Diff) and start.changes_only_files(outcome)):
        return {**rewrite, last + 1: diffs_between(patched, wanted, changed)}
    diffs = diffs_between(start, wanted, sorted({*start.names_in(outcome), *changed}), tail)
    if diffs and last in rewrite:
        diffs = (replace(diffs[0], header=rewrite[last][0].header), *diffs[1:])
    return {**rewrite, last: diffs}
