"""`topstitch bump`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from topstitch.arguments import StrPath
from topstitch.authoring.bump.base_changes import base_changes
from topstitch.authoring.bump.decisions import Decision, decide
from topstitch.authoring.bump.recipe_texts import new_texts
from topstitch.authoring.bump.results import BumpedBase, BumpResult
from topstitch.authoring.bump.targets import Move, plan_moves
from topstitch.authoring.bump.verdicts import Judged, judge_patches
from topstitch.authoring.conflict_tree import ConflictTree
from topstitch.authoring.patch_files import numbered, rewrite_patch, shown
from topstitch.authoring.steps import (
    clear_conflicts,
    conflicts_folder,
    leave_for_the_user,
    require_fine,
    whole_plan,
)
from topstitch.authoring.work_tree import make_work_folder
from topstitch.bases.reader import BaseReader
from topstitch.errors import TopstitchError, os_errors_as_outside
from topstitch.files.transaction import Transaction, all_or_nothing
from topstitch.plan.plan import Plan, open_base
from topstitch.progress import SILENT, Progress
from topstitch.recipe.lock import Lock, read_lock
from topstitch.recipe.recipe import Recipe, load_recipe, load_recipe_to_change
from topstitch.recipe.sharing import Neighbours
from topstitch.runners.settings import RunnerChoice
from topstitch.smoke.runners import LazyRunner
from topstitch.store.cache import Cache


@os_errors_as_outside()
def bump(
    recipe: StrPath,
    *,
    to: str | None = None,
    base: str | None = None,
    reproduce: bool = True,
    compare_files: bool = True,
    dry_run: bool = False,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> BumpResult:
    """Move a recipe's bases, by default to their newest releases, and carry its patches along.

    `to` is a tag or an image, and `base` says which of several bases moves. With any conflict the
    recipe, its lock and its patches stay as they are, and each conflict gets a work tree.
    Without `compare_files`, Python and packages are not compared, which spares reading both bases.
    """
    loaded, reader = load_recipe_to_change(recipe), BaseReader(Cache.default(), progress)
    moves = plan_moves(loaded, read_lock(loaded.lock_file), to, base, reader, progress)
    plans = [_plan_for(loaded, move, reader, progress) for move in moves]
    with LazyRunner(runner, reader, progress) as lazy_runner:
        chosen = lazy_runner if reproduce else None
        judged = judge_patches(loaded, moves, plans, chosen, reader, progress)
    # Recipes that inherit this one's base move with it, so they hold no patch back.
    followers = Neighbours(loaded.file).heirs_of_base(loaded.file)
    neighbours = Neighbours(loaded.file, followers)
    decisions = [
        decide(loaded, patch, moves, judged[patch.name], neighbours) for patch in loaded.patches
    ]
    bases = tuple(
        _described(move, plan, compare_files, reader, progress)
        for move, plan in zip(moves, plans, strict=True)
    )
    reports = tuple(decision.report for decision in decisions)
    result = BumpResult(str(loaded.file), bases, reports, changed=False, dry_run=dry_run)
    if result.exit_code:
        if dry_run:
            without_trees = (replace(r, work_tree=None, further_work_trees=()) for r in reports)
            return replace(result, patches=tuple(without_trees))
        for conflict in (each for decision in decisions for each in decision.conflicts):
            leave_for_the_user(loaded, conflict)
        return result

    lock = read_lock(loaded.lock_file)
    texts, new_lock = new_texts(loaded, moves, decisions, neighbours), _new_lock(lock, moves, plans)
    keeps_patches = all(decision.changes_nothing for decision in decisions)
    result = replace(result, changed=bool(texts) or new_lock != lock or not keeps_patches)
    if dry_run or not result.changed:
        return result
    with all_or_nothing(loaded.file.parent, loaded.checksums) as changes:
        for decision in decisions:
            _write_patch(changes, loaded, decision, progress)
        for text in texts:
            changes.write(text.file, text.to_bytes())
        if new_lock != lock:
            changes.update(
                loaded.lock_file,
                lambda: _new_lock(read_lock(loaded.lock_file), moves, plans).to_bytes(),
            )
        written = load_recipe(loaded.file)
        for named in written.bases:
            plan = whole_plan(written, named, reader, progress)
            require_fine(plan, plan.result.patches)
            # Only now is it known where the rebased hunks lie.
            _write_lock(changes, plan)
    _clear_work_trees(loaded, judged, progress)
    for follower in followers:
        progress.warn(f"{follower} takes its base from this recipe; run `topstitch bump` on it too")
    return result


def _write_lock(changes: Transaction, plan: Plan) -> None:
    changes.update(plan.recipe.lock_file, lambda: plan.updated_lock().to_bytes())


def _described(
    move: Move, plan: Plan, compare_files: bool, reader: BaseReader, progress: Progress
) -> BumpedBase:
    base = BumpedBase(str(move.old), str(move.new))
    if move.old == move.new:
        return base
    try:
        old = open_base(plan.recipe, plan.lock, move.old, reader).images.images[0]
        return replace(base, changes=base_changes(old, plan, reader, compare_files))
    except TopstitchError as error:
        progress.warn(f"the bases were not compared: {error.problems[0].message}")
        return base


def _clear_work_trees(
    recipe: Recipe, judged: Mapping[str, Sequence[Judged]], progress: Progress
) -> None:
    """One with work that went into no patch stays."""
    verdicts = (each.verdict for on_bases in judged.values() for each in on_bases)
    done = {tree for verdict in verdicts for tree in verdict.resolved_in}
    for tree in sorted(set(conflicts_folder(recipe).glob("*/")) - done):
        if ConflictTree(tree).is_untouched:
            done.add(tree)
        else:
            progress.warn(f"the changes in {tree} were not used; delete it when you are done")
    clear_conflicts(recipe, done)


def _plan_for(recipe: Recipe, move: Move, reader: BaseReader, progress: Progress) -> Plan:
    """A base that stays keeps its locked wheels; for one that moves they are resolved afresh."""
    return whole_plan(recipe, move.named if move.old == move.new else move.new, reader, progress)


def _new_lock(lock: Lock, moves: Sequence[Move], plans: Sequence[Plan]) -> Lock:
    current = [move.named for move in moves]
    for move, plan in zip(moves, plans, strict=True):
        entry = plan.locked_base.model_copy(update={"base": str(move.named)})
        lock = lock.with_base(entry, current)
    return lock


def _write_patch(
    changes: Transaction, recipe: Recipe, decision: Decision, progress: Progress
) -> None:
    patch = decision.patch

    def put_aside(path: Path) -> None:
        aside = _free_name(make_work_folder(recipe.file) / "dropped", path.name)
        progress.step(f"Moving {shown(path)} to {shown(aside)}")
        changes.move(path, aside)

    # Copies first, since they start from the patch as it was.
    for form in sorted(decision.forms, key=lambda form: form.path == patch.path):
        is_copy = form.path != patch.path
        if is_copy:
            changes.copy(patch.path, form.path)
        if form.rewrite:
            rewrite_patch(changes, patch, form.path, form.rewrite, None if is_copy else put_aside)
    holds_the_recipe = recipe.file.resolve().is_relative_to(patch.path.resolve())
    if not (decision.forms or decision.is_shared or holds_the_recipe):
        put_aside(patch.path)


def _free_name(folder: Path, name: str) -> Path:
    return next(folder / each for each in numbered(name) if not (folder / each).exists())
