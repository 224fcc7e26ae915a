"""Bring an image's Python to the state that the recipe asks for."""

from collections.abc import Sequence

from topstitch.files.view import FileView
from topstitch.oci.image import Image
from topstitch.plan.patching import PreparedImage, without_packages
from topstitch.progress import Progress
from topstitch.recipe.lock import LockedWheel
from topstitch.recipe.recipe import Recipe
from topstitch.store.cache import Cache


def prepare_python(
    recipe: Recipe,
    image: Image,
    files: FileView,
    locked: Sequence[LockedWheel],
    must_be_locked: bool,
    cache: Cache,
    progress: Progress,
) -> PreparedImage:
    prepared = without_packages(recipe, image, files)
    if not (recipe.keys.install or recipe.keys.uninstall):
        return prepared
    # Imported here because the packaging libraries are slow to load, and few recipes need them.
    from topstitch.plan.installing import change_packages

    return change_packages(recipe, prepared, locked, must_be_locked, cache, progress)
