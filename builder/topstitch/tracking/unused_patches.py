"""Patches that lie beside the ones in use, and that no recipe uses."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from topstitch.errors import InputError
from topstitch.recipe.patch import PATCH_FILE_NAMES
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.sharing import users_of


def unused_patches(recipes: Sequence[Recipe]) -> tuple[str, ...]:
    """List the patches in these recipes' patch folders that no recipe uses.

    The project's other recipes count as users too, so asking about one recipe does not report the
    patches of another.
    """
    seen = {path for recipe in recipes for path in _used_by(recipe)}
    unused = []
    for recipe in recipes:
        found = [patch for folder in _patch_folders(recipe) for patch in _patches_in(folder)]
        new = {patch for patch in found if patch.resolve() not in seen}
        seen.update(patch.resolve() for patch in new)
        users = users_of(new, recipe.file, (each.file for each in recipes))
        unused += [os.path.relpath(patch) for patch in new if not users[patch]]
    return tuple(sorted(unused))


def patch_file(path: Path) -> Path:
    """The patch.yaml of a patch's folder; a bare diff is its own file."""
    return next((path / name for name in PATCH_FILE_NAMES if (path / name).is_file()), path)


def _used_by(recipe: Recipe) -> set[Path]:
    """Return the paths of the patches that a recipe applies on any of its bases."""
    try:
        patches = [patch for base in recipe.bases for patch in recipe.patches_for(base)]
    except InputError:
        patches = list(recipe.patches)
    return {patch.path.resolve() for patch in patches}


def _patch_folders(recipe: Recipe) -> set[Path]:
    """The folders in which to look for unused patches.

    Folders outside the project are left out, as their patches may have users that we cannot see.
    """
    recipe_folder = recipe.file.parent.resolve()
    project = next(
        (each.parent for each in (recipe_folder, recipe_folder.parent) if each.name == "recipes"),
        recipe_folder,
    )
    folders = {project / "patches", *(patch.path.resolve().parent for patch in recipe.patches)}
    return {folder for folder in folders if folder.is_dir() and folder.is_relative_to(project)}


def _patches_in(folder: Path) -> Iterator[Path]:
    """Yield the patches in a folder, and in the subfolders of one named `patches`."""
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if patch_file(path) != path or (path.is_file() and path.suffix in (".patch", ".diff")):
            yield path
        elif folder.name == "patches" and path.is_dir() and not path.is_symlink():
            yield from _patches_in(path)
