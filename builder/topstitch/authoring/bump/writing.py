"""Write a bump: the patches, the recipes and their locks, together or not at all."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from topstitch.authoring.bump.decisions import Decision
from topstitch.authoring.bump.recipe_texts import RecipeTexts
from topstitch.authoring.bump.verdicts import MovedRecipe
from topstitch.authoring.conflict_tree import ConflictTree
from topstitch.authoring.patch_files import keep_old_text, put_aside, rewrite_patch
from topstitch.authoring.steps import clear_conflicts, conflicts_folder, require_fine, whole_plan
from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, Place
from topstitch.files.transaction import Transaction, all_or_nothing
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.lock import Lock, read_lock
from topstitch.recipe.recipe import Recipe, load_recipe


def changes_anything(
    moved: Sequence[MovedRecipe], decisions: Sequence[Decision], texts: RecipeTexts
) -> bool:
    """Whether the bump would change any patch, recipe or lock."""
    changes_patches = texts.unlisted or any(decision.rewrites for decision in decisions)
    return bool(changes_patches or texts.changed or any(map(_changes_lock, moved)))


def write_bump(
    moved: Sequence[MovedRecipe],
    decisions: Sequence[Decision],
    texts: RecipeTexts,
    reader: BaseReader,
    progress: Progress,
) -> None:
    """Write every file, read the recipes back, and undo it all unless their patches apply."""
    as_read: Mapping[Path, str | None] = {
        file: checksum for each in moved[::-1] for file, checksum in each.recipe.checksums.items()
    }
    first, *others = (each.recipe.file.parent for each in moved)
    with all_or_nothing(first, as_read, others) as changes:
        for decision in decisions:
            _write_patch(changes, decision, progress)
        for decision in texts.unlisted:
            put_aside(changes, decision.listings[0].recipe, progress, decision.patch.path)
        for text in texts.changed:
            changes.write(text.file, text.to_bytes())
        for each in moved:
            if _changes_lock(each):
                changes.update(each.recipe.lock_file, partial(_new_lock_text, each))
            _prove(changes, each, reader, progress)
    for each in moved:
        _clear_work_trees(each.recipe, decisions, progress)


def _write_patch(changes: Transaction, decision: Decision, progress: Progress) -> None:
    """Write a patch's rebased edits, in place or into a copy for each variant."""
    patch, recipe = decision.patch, decision.listings[0].recipe
    # Copies first, since they start from the patch as it was.
    for path, rewrite in reversed(decision.rewrites):
        if path == patch.path.resolve():
            keep_old_text(changes, recipe, patch, rewrite, progress)
            aside = partial(put_aside, changes, recipe, progress)
            rewrite_patch(changes, patch, patch.path, rewrite, aside)
        else:
            changes.copy(patch.path, path)
            rewrite_patch(changes, patch, path, rewrite)


def _prove(
    changes: Transaction, moved: MovedRecipe, reader: BaseReader, progress: Progress
) -> None:
    """Read a written recipe back, check its bases and patches, and complete its lock."""
    written = load_recipe(moved.recipe.file)
    if list(map(str, written.bases)) != [str(move.named) for move in moved.moves]:
        remedy = "Give each recipe its own `base`, and run the command again."
        message = "its base would follow another recipe's, and not go where it should"
        raise InputError(message, remedy, Place(written.file))
    for named in written.bases:
        plan = whole_plan(written, named, reader, progress)
        require_fine(plan, plan.result.patches)
        # Only now is it known where the rebased hunks lie.
        changes.update(written.lock_file, partial(_lock_text_of, plan))


def _lock_text_of(plan: Plan) -> bytes:
    """Return the content of a plan's updated lock file."""
    return plan.updated_lock().to_bytes()


def _changes_lock(moved: MovedRecipe) -> bool:
    lock = read_lock(moved.recipe.lock_file)
    return _new_lock(lock, moved) != lock


def _new_lock_text(moved: MovedRecipe) -> bytes:
    return _new_lock(read_lock(moved.recipe.lock_file), moved).to_bytes()


def _new_lock(lock: Lock, moved: MovedRecipe) -> Lock:
    """Return the lock with an entry for each of the recipe's new bases."""
    current = [move.named for move in moved.moves]
    for move, plan in zip(moved.moves, moved.plans, strict=True):
        entry = plan.locked_base.model_copy(update={"base": str(move.named)})
        lock = lock.with_base(entry, current)
    return lock


def _clear_work_trees(recipe: Recipe, decisions: Sequence[Decision], progress: Progress) -> None:
    """Remove the recipe's conflict work trees that this bump used or that nobody touched.

    Any other holds edits that went into no patch, so it stays, with a warning.
    """
    verdicts = (each.verdict for decision in decisions for each in decision.carried)
    used = {tree.resolve() for verdict in verdicts for tree in verdict.resolved_in}
    trees = sorted(conflicts_folder(recipe).glob("*/"))
    clear_conflicts(
        recipe,
        [tree for tree in trees if tree.resolve() in used or ConflictTree(tree).is_untouched],
    )
    for tree in filter(Path.exists, trees):
        progress.warn(f"the changes in {tree} were not used; delete it when you are done")
