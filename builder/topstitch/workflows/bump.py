"""`topstitch bump`: move recipes to newer bases."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from topstitch.arguments import StrPath, as_paths, as_strings
from topstitch.authoring.bump.decisions import decide_all
from topstitch.authoring.bump.patch_reports import conflicts_to_show
from topstitch.authoring.bump.recipe_texts import RecipeTexts
from topstitch.authoring.bump.results import BumpResult
from topstitch.authoring.bump.summary import bumped_bases, bumped_recipes, with_code_changes
from topstitch.authoring.bump.targets import plan_all_moves, require_patches
from topstitch.authoring.bump.verdicts import RecipeMover, resolutions_for
from topstitch.authoring.bump.writing import changes_anything, write_bump
from topstitch.authoring.conflict_tree import leave_conflict
from topstitch.bases.reader import BaseReader
from topstitch.errors import os_errors_as_outside
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipes_to_change
from topstitch.recipe.sharing import Neighbours, followers_of
from topstitch.runners.settings import RunnerChoice
from topstitch.smoke.runners import LazyRunner
from topstitch.store.cache import Cache


@os_errors_as_outside()
def bump(
    recipe: StrPath | Iterable[StrPath],
    *,
    to: str | None = None,
    base: str | None = None,
    drop: str | Sequence[str] = (),
    reproduce: bool = True,
    compare_files: bool = True,
    dry_run: bool = False,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> BumpResult:
    """Move the bases of recipes, by default to their newest releases, and carry the patches along.

    `recipe` is a recipe, a folder of them, or several of either; all move, or none. `to` is a tag
    or an image, `base` says which of several bases moves, and `drop` names patches to retire.
    With any conflict nothing is written but a work tree for each. Without `compare_files`,
    Python, packages and the patched code are not compared, which spares reading both bases.
    """
    paths, retired = as_paths(recipe), as_strings(drop)
    recipes, reader = load_recipes_to_change(paths), BaseReader(Cache.default(), progress)
    require_patches(recipes, retired)
    moves = plan_all_moves(recipes, to, base, reader)
    with LazyRunner(runner, reader, progress) as lazy_runner:
        mover = RecipeMover(retired, lazy_runner if reproduce else None, reader, progress)
        moved = [
            mover.move(each, its_moves, resolutions_for(each, recipes))
            for each, its_moves in zip(recipes, moves, strict=True)
        ]
    files = [each.file for each in recipes]
    # Recipes that inherit a base from one of these move with it, so they hold no patch back.
    followers = followers_of(files)
    neighbours = Neighbours(files[0], [*files, *followers])
    decisions = decide_all(moved, retired, neighbours)
    result = BumpResult(
        recipe=" ".join(map(str, paths)),
        bases=bumped_bases(moved, compare_files, reader, progress),
        patches=tuple(decision.report for decision in decisions),
        changed=False,
        dry_run=dry_run,
        recipes=bumped_recipes(moved),
    )
    if result.exit_code and dry_run:
        return result.without_work_trees()
    if result.exit_code:
        for conflict in (each for one in decisions for each in conflicts_to_show(one.carried)):
            leave_conflict(conflict)
        return result
    texts = RecipeTexts(moved, decisions, neighbours)
    result = replace(result, changed=changes_anything(moved, decisions, texts))
    if result.changed and compare_files:
        result = replace(result, patches=with_code_changes(moved, decisions, progress))
    if result.changed and not dry_run:
        write_bump(moved, decisions, texts, reader, progress)
        for follower in followers:
            progress.warn(f"{follower} takes its base from a recipe that moved; bump it too")
    return result
