"""Record a base in a lock that other commands may have changed since the recipe was read."""

from topstitch.errors import InputError
from topstitch.recipe.lock import Lock, LockedBase, read_lock
from topstitch.recipe.recipe import Recipe, load_recipe


def lock_with_base(recipe: Recipe, entry: LockedBase) -> Lock:
    """Read the lock again and add `entry`, unless a later `bump` or edit has outdated it."""
    lock = read_lock(recipe.lock_file)
    updated = lock.with_base(entry, recipe.bases)
    if updated == lock:
        return lock
    held = next((each for each in lock.bases if each.base == entry.base), None)
    if held and held.digest != entry.digest:
        # A plan uses the locked digest, so another command has locked the tag again since.
        return lock
    try:
        now = load_recipe(recipe.file)
    except InputError:
        # The recipe is being edited, so keep every base: none is known to be unused.
        return lock if held else lock.model_copy(update={"bases": (*lock.bases, entry)})
    is_outdated = (now.keys, now.patches) != (recipe.keys, recipe.patches)
    return lock if held and is_outdated else lock.with_base(entry, now.bases)
