"""Change one patch in the middle of a recipe, and keep the later ones applying."""

from pathlib import Path

from topstitch.authoring.old_stack import OldStack
from topstitch.authoring.patch_files import keep_old_text, rewrite_patch, shown
from topstitch.authoring.rebase import Rebase
from topstitch.authoring.rebase_result import RebaseState, Rewrite, rewritten
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.steps import conflict_error, conflicts_folder, live_files
from topstitch.files.transaction import Transaction
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.sharing import other_users


def refresh_patch(
    changes: Transaction, plan: Plan, position: int, rewrite: Rewrite, progress: Progress
) -> list[Path]:
    """Rewrite a patch and rebase the later ones. Returns the work trees that it used."""
    recipe, patch = plan.recipe, plan.patches[position]
    onto = live_files(plan, plan.patches[:position]).after([rewritten(patch.edits, rewrite)])
    later = plan.patches[position + 1 :]
    stack, resolutions = (
        OldStack(live_files(plan), plan.patches),
        Resolutions(conflicts_folder(recipe)),
    )
    verdicts = Rebase(onto, [stack], resolutions, plan.base.images.digest).carry(later)
    rewrites = [(patch, rewrite)]
    for other in later:
        verdict = verdicts[other.name]
        if verdict.conflicts:
            raise conflict_error(other.name, verdict.conflicts[0], verdict.notes)
        if verdict.state is RebaseState.REBASED and verdict.rewrite:
            progress.step(f"Rebasing {other.name} onto the new {patch.name}")
            rewrites.append((other, verdict.rewrite))
    for changed, edits in rewrites:
        keep_old_text(changes, recipe, changed, edits, progress)
        rewrite_patch(changes, changed, changed.path, edits)
        for note in filter(None, (diff.note for diffs in edits.values() for diff in diffs)):
            progress.warn(f"{changed.name}: {note}")
        for user in other_users(changed.path, recipe.file):
            progress.warn(f"{shown(user)} uses {changed.name} too; run `topstitch check` on it")
    return [tree for verdict in verdicts.values() for tree in verdict.resolved_in]
