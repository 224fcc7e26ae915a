"""What becomes of each patch on each of a recipe's new bases."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile

from topstitch.authoring.bump.reproducers import Reproducers
from topstitch.authoring.bump.targets import Move
from topstitch.authoring.rebase import Rebaser, RebaseResult, RebaseState, rewritten
from topstitch.authoring.snapshot import LiveFiles
from topstitch.authoring.steps import conflicts_folder, live_files, whole_plan
from topstitch.bases.reader import BaseReader
from topstitch.errors import NotFoundError
from topstitch.oci.reference import ImageReference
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

    @cache
    def old_plan(old: ImageReference) -> Plan | None:
        try:
            return whole_plan(recipe, _as_locked(recipe, old), reader, progress)
        except NotFoundError:
            progress.warn(
                f"the old base {old} is gone, so nothing can be merged from it or run on it"
            )
            return None

    reproducers = Reproducers(old_plan, runner, progress) if runner else None
    stays = all(move.old in (move.new, move.named) for move in moves)
    rebaser = Rebaser(conflicts_folder(recipe))
    judged: dict[str, list[Judged]] = {patch.name: [] for patch in recipe.patches}
    for move, plan in zip(moves, plans, strict=True):
        olds = tuple(dict.fromkeys([move.old, *(each.old for each in moves)]))

        def ancestors(patch: Patch, olds: Sequence[ImageReference] = olds) -> Iterator[LiveFiles]:
            earlier = set(takewhile(patch.name.__ne__, (each.name for each in recipe.patches)))
            for old in filter(None, map(old_plan, olds)):
                below = [each for each in old.patches if each.name in earlier]
                yield from (live_files(old, below, index) for index in range(len(old.platforms)))

        def needs(
            patch: Patch, olds: Sequence[ImageReference] = olds
        ) -> tuple[list[str], LiveFiles] | None:
            for old in filter(None, map(old_plan, olds)):
                if (below := old.needed_by(patch.name)) is not None:
                    return [each.name for each in below], live_files(old, below)
            return None

        obsolete, remarks = reproducers.judge(plan, olds, stays) if reproducers else (set(), {})
        needed = [patch for patch in plan.patches if patch.name not in obsolete]
        for platform in range(len(plan.platforms)):
            verdicts = rebaser.carry(needed, live_files(plan, (), platform), ancestors, needs)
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


def _as_locked(recipe: Recipe, old: ImageReference) -> ImageReference:
    """By the recipe's name where it has one, which finds the wheels that the lock holds."""
    return old.at(None) if old.at(None) in recipe.bases else old
