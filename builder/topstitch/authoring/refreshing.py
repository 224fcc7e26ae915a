"""Change one patch in the middle of a recipe, and keep the later ones applying."""

from collections.abc import Iterator
from pathlib import Path

from topstitch.authoring.patch_files import rewrite_patch, shown
from topstitch.authoring.rebase import Rebaser, RebaseState, Rewrite, rewritten
from topstitch.authoring.snapshot import LiveFiles
from topstitch.authoring.steps import conflict_error, conflicts_folder, live_files
from topstitch.files.transaction import Transaction
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.sharing import other_users


def refresh_patch(
    changes: Transaction, plan: Plan, position: int, rewrite: Rewrite, progress: Progress
) -> list[Path]:
    """Returns the work trees whose resolutions were used."""
    recipe, patch = plan.recipe, plan.patches[position]
    onto = live_files(plan, plan.patches[:position]).after([rewritten(patch.edits, rewrite)])
    later = plan.patches[position + 1 :]

    def ancestors(of: Patch) -> Iterator[LiveFiles]:
        yield live_files(plan, plan.patches[: plan.patches.index(of)])

    verdicts = Rebaser(conflicts_folder(recipe)).carry(later, onto, ancestors)
    rewrites = [(patch, rewrite)]
    for other in later:
        verdict = verdicts[other.name]
        if verdict.conflict:
            raise conflict_error(recipe, other.name, verdict.conflict, verdict.notes)
        if verdict.state is RebaseState.REBASED and verdict.rewrite:
            progress.step(f"Rebasing {other.name} onto the new {patch.name}")
            rewrites.append((other, verdict.rewrite))
    for changed, edits in rewrites:
        rewrite_patch(changes, changed, changed.path, edits)
        for note in filter(None, (diff.note for diffs in edits.values() for diff in diffs)):
            progress.warn(f"{changed.name}: {note}")
        for user in other_users(changed.path, recipe.file):
            progress.warn(f"{shown(user)} uses {changed.name} too; run `topstitch check` on it")
    return [tree for verdict in verdicts.values() for tree in verdict.resolved_in]
