"""Find out what becomes of each patch of a recipe on each of its new bases."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from topstitch.authoring.bump.old_bases import OldBases, StacksOn
from topstitch.authoring.bump.reproducers import Reproducers
from topstitch.authoring.bump.targets import BaseMove
from topstitch.authoring.rebase import Rebase
from topstitch.authoring.rebase_result import RebaseResult, RebaseState, Rewrite, rewritten
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.steps import conflicts_folder, live_files, whole_plan
from topstitch.bases.reader import BaseReader
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.results.findings import Finding
from topstitch.smoke.runners import LazyRunner


@dataclass(frozen=True)
class CarriedResult:
    """The result of carrying one patch to one platform of one new base."""

    move: BaseMove
    verdict: RebaseResult
    findings: tuple[Finding, ...] = ()  # With all patches carried to this base.


@dataclass(frozen=True)
class MovedRecipe:
    """A recipe on its new bases, in memory."""

    recipe: Recipe
    moves: Sequence[BaseMove]
    plans: Sequence[Plan]  # For each move, with the patches as they are written now.
    carried: Sequence[Plan]  # For each move, its first platform with the patches rebased.
    patches: Mapping[str, Sequence[CarriedResult]]
    findings: tuple[Finding, ...]  # Those that belong to no patch.
    old_bases: OldBases


class RecipeMover:
    """Rebases recipes onto their new bases, in memory and one after the other.

    A patch's rebased text is reused for later bases and recipes wherever it gives the same files.
    """

    def __init__(
        self,
        drop: Collection[str],
        runner: LazyRunner | None,
        reader: BaseReader,
        progress: Progress,
    ):
        """The patches named in `drop` are left out. Without a runner, no reproducer is run."""
        self._drop, self._runner, self._reader, self._progress = drop, runner, reader, progress
        self._rebased: defaultdict[Path, list[Rewrite]] = defaultdict(list)

    def move(
        self, recipe: Recipe, moves: Sequence[BaseMove], resolutions: Resolutions
    ) -> MovedRecipe:
        """Try the recipe's patches on each new base: run their reproducers and rebase them."""
        old_bases = OldBases(recipe, self._reader, self._progress)
        reproducers = self._runner and Reproducers(old_bases.plan, self._runner, self._progress)
        stays = all(move.old in (move.new, move.named) for move in moves)
        results: dict[str, list[CarriedResult]] = {patch.name: [] for patch in recipe.patches}
        plans, carried_plans, findings = [], [], list[Finding]()
        for move in moves:
            # A base that stays keeps its locked wheels; for one that moves they are resolved anew.
            named = move.named if move.old == move.new else move.new
            plans.append(plan := whole_plan(recipe, named, self._reader, self._progress))
            olds = tuple(dict.fromkeys([move.old, *(each.old for each in moves)]))
            obsolete, remarks = (
                reproducers.find_obsolete(plan, olds, stays, self._drop)
                if reproducers
                else (set(), {})
            )
            gone = dict.fromkeys(obsolete, RebaseResult(RebaseState.OBSOLETE)) | {
                patch.name: RebaseResult(RebaseState.RETIRED)
                for patch in plan.patches
                if patch.name in self._drop
            }
            needed = [patch for patch in plan.patches if patch.name not in gone]
            for platform in plan.platforms:
                one = replace(plan, platforms=(platform,))
                verdicts, carried = self._carry(one, needed, StacksOn(old_bases, olds), resolutions)
                carried_plans += [carried] if platform is plan.platforms[0] else []
                findings += carried.judged.findings
                found = {each.name: each.findings for each in carried.judged.patches}
                for name, verdict in (verdicts | gone).items():
                    notes = (*verdict.notes, *filter(None, [remarks.get(name)]))
                    verdict = replace(verdict, notes=notes)
                    results[name].append(CarriedResult(move, verdict, found.get(name, ())))
        unique = tuple(dict.fromkeys(findings))
        return MovedRecipe(recipe, moves, plans, carried_plans, results, unique, old_bases)

    def _carry(
        self, plan: Plan, patches: Sequence[Patch], stacks: StacksOn, resolutions: Resolutions
    ) -> tuple[dict[str, RebaseResult], Plan]:
        """Rebase the patches on the plan's one platform. Returns their results and the new plan.

        Only the findings after a rebase show that a patch would not work, so a person's correction
        of it is taken in a further pass.
        """
        known = {patch.name: self._rebased[patch.path.resolve()] for patch in patches}
        unfit: dict[str, list[str]] = {}
        carried = plan
        while True:
            rebase = Rebase(live_files(plan), stacks, resolutions, plan.base.images.digest)
            verdicts = rebase.carry(patches, known, unfit)
            rebased = _rebased(patches, verdicts)
            carried = carried if rebased == carried.patches else plan.with_patches(rebased)
            newly_unfit = {
                each.name: [error.file for error in each.errors if error.file]
                for each in carried.judged.patches
                if each.errors and each.name not in unfit
            }
            if not newly_unfit:
                break
            unfit |= newly_unfit
        for name, verdict in verdicts.items():
            if verdict.rewrite and verdict.rewrite not in known[name]:
                known[name].append(verdict.rewrite)
        return verdicts, carried


def resolutions_for(recipe: Recipe, together: Sequence[Recipe]) -> Resolutions:
    """The work trees of all recipes that move together. New ones go into this recipe's folder."""
    return Resolutions(*dict.fromkeys(map(conflicts_folder, (recipe, *together))))


def _rebased(patches: Sequence[Patch], verdicts: Mapping[str, RebaseResult]) -> tuple[Patch, ...]:
    """The patches with their rewrites applied, without those that have no change left."""
    return tuple(
        replace(patch, edits=tuple(rewritten(patch.edits, verdicts[patch.name].rewrite or {})))
        for patch in patches
        if verdicts[patch.name].state is not RebaseState.ABSORBED
    )
