"""What becomes of each patch on each of a recipe's new bases."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from topstitch.authoring.bump.old_bases import OldBases, StacksOn
from topstitch.authoring.bump.reproducers import Reproducers
from topstitch.authoring.bump.targets import Move
from topstitch.authoring.rebase import Rebase, RebaseResult, RebaseState, rewritten
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.steps import conflicts_folder, live_files
from topstitch.bases.reader import BaseReader
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.results.findings import Finding
from topstitch.smoke.runners import LazyRunner


@dataclass(frozen=True)
class Judged:
    """One patch on one platform of one base."""

    move: Move
    verdict: RebaseResult
    findings: tuple[Finding, ...] = ()  # With all patches carried to this base.


def judge_patches(
    recipe: Recipe,
    moves: Sequence[Move],
    plans: Sequence[Plan],
    runner: LazyRunner | None,
    reader: BaseReader,
    progress: Progress,
) -> dict[str, list[Judged]]:
    """Without a runner, no reproducer is run."""
    old_bases = OldBases(recipe, reader, progress)
    reproducers = Reproducers(old_bases.plan, runner, progress) if runner else None
    stays = all(move.old in (move.new, move.named) for move in moves)
    resolutions = Resolutions(conflicts_folder(recipe))
    judged: dict[str, list[Judged]] = {patch.name: [] for patch in recipe.patches}
    for move, plan in zip(moves, plans, strict=True):
        olds = tuple(dict.fromkeys([move.old, *(each.old for each in moves)]))
        obsolete, remarks = reproducers.judge(plan, olds, stays) if reproducers else (set(), {})
        needed = [patch for patch in plan.patches if patch.name not in obsolete]
        for platform in range(len(plan.platforms)):
            onto, stacks = live_files(plan, (), platform), StacksOn(old_bases, olds)
            known = {
                name: [e.verdict for e in on if e.verdict.rewrite] for name, on in judged.items()
            }
            verdicts = Rebase(onto, stacks, resolutions, move.digest).carry(needed, known)
            findings = _findings(plan, platform, needed, verdicts)
            verdicts |= dict.fromkeys(obsolete, RebaseResult(RebaseState.OBSOLETE))
            for name, verdict in verdicts.items():
                notes = (*verdict.notes, *filter(None, [remarks.get(name)]))
                found = findings.get(name, ())
                judged[name].append(Judged(move, replace(verdict, notes=notes), found))
    return judged


def _findings(
    plan: Plan,
    platform: int,
    patches: Sequence[Patch],
    verdicts: Mapping[str, RebaseResult],
) -> dict[str, tuple[Finding, ...]]:
    """The findings of each patch, with all patches as they would be carried to this base."""
    carried = [
        replace(patch, edits=tuple(rewritten(patch.edits, verdicts[patch.name].rewrite or {})))
        for patch in patches
        if verdicts[patch.name].state is not RebaseState.ABSORBED
    ]
    result = replace(plan, platforms=(plan.platforms[platform],)).with_patches(carried).judged
    return {patch.name: patch.findings for patch in result.patches}
