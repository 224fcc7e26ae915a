"""Put together the result of a bump."""

from collections.abc import Sequence
from dataclasses import replace

from topstitch.authoring.bump.base_changes import base_changes
from topstitch.authoring.bump.code_changes import code_changes
from topstitch.authoring.bump.decisions import Decision
from topstitch.authoring.bump.results import BumpedBase, BumpedPatch, BumpedRecipe
from topstitch.authoring.bump.targets import BaseMove
from topstitch.authoring.bump.verdicts import MovedRecipe
from topstitch.bases.reader import BaseReader
from topstitch.errors import TopstitchError
from topstitch.plan.plan import Plan, open_base
from topstitch.progress import Progress


def bumped_recipes(moved: Sequence[MovedRecipe]) -> tuple[BumpedRecipe, ...]:
    """Return each moved recipe's file and findings, for the result of `bump`."""
    return tuple(BumpedRecipe(str(each.recipe.file), each.findings) for each in moved)


def bumped_bases(
    moved: Sequence[MovedRecipe], compare_files: bool, reader: BaseReader, progress: Progress
) -> tuple[BumpedBase, ...]:
    """Describe each distinct move of a base: what differs, and which recipes make the move."""
    bases: dict[tuple[str, str], BumpedBase] = {}
    for each in moved:
        for move, plan in zip(each.moves, each.plans, strict=True):
            key = (str(move.old), str(move.new))
            base = bases.get(key) or _compared(move, plan, compare_files, reader, progress)
            bases[key] = replace(base, recipes=(*base.recipes, str(each.recipe.file)))
    return tuple(bases.values())


def with_code_changes(
    moved: Sequence[MovedRecipe], decisions: Sequence[Decision], progress: Progress
) -> tuple[BumpedPatch, ...]:
    """The patches' reports, each with a diff of how its patched code changed in the bump.

    If several recipes list a patch, the diff is from the first one in which the code changed.
    """
    found: dict[tuple[str, str], str] = {}
    for each in moved:
        for move, plan, carried in zip(each.moves, each.plans, each.carried, strict=True):
            if move.old == move.new and carried.patches == plan.patches:
                continue
            try:
                old = each.old_bases.plan_without_building(move.old)
            except TopstitchError as error:
                progress.warn(f"the patched code was not compared: {error.problems[0].message}")
                continue
            for name, text in (code_changes(old, carried) if old else {}).items():
                key = (str(each.recipe.file), name)
                found[key] = found.get(key) or text
    reports = []
    for decision in decisions:
        keys = ((str(each.recipe.file), each.entry.patch.name) for each in decision.listings)
        text = next(filter(None, map(found.get, keys)), "")
        reports.append(replace(decision.report, code_change=text))
    return tuple(reports)


def _compared(
    move: BaseMove, plan: Plan, compare_files: bool, reader: BaseReader, progress: Progress
) -> BumpedBase:
    """Describe one move, with what differs between its bases. Warns if they cannot be compared."""
    base = BumpedBase(str(move.old), str(move.new))
    if move.old == move.new:
        return base
    try:
        old = open_base(plan.recipe, plan.lock, move.old, reader).images.images[0]
        return replace(base, changes=base_changes(old, plan, reader, compare_files))
    except TopstitchError as error:
        progress.warn(f"the bases were not compared: {error.problems[0].message}")
        return base
