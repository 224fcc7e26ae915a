"""Patches that lie beside the ones in use, and that no recipe uses."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from topstitch.errors import InputError
from topstitch.progress import Progress
from topstitch.recipe.fields import as_list
from topstitch.recipe.patch import PATCH_FILE_NAMES
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.yaml_document import read_document


def unused_patches(recipes: Sequence[Recipe], progress: Progress) -> tuple[str, ...]:
    """Recipes beside the given ones count as users too, so asking about one accuses no other."""
    used = {path for recipe in recipes for path in _used_by(recipe)}
    given = {recipe.file.resolve() for recipe in recipes}
    for file in sorted({file for recipe in recipes for file in _yaml_near(recipe)} - given):
        try:
            used.update(_named_in(file, "patches", "patch"))
        except InputError:
            # Helm templates and other YAML lie beside recipes too.
            if not os.access(file, os.R_OK) or b"patches" in file.read_bytes():
                progress.warn(f"cannot read {os.path.relpath(file)}; its patches may seem unused")
    for file in [path / name for path in used for name in PATCH_FILE_NAMES]:
        with suppress(InputError):
            used.update(_named_in(file, "edits", "diff") if file.is_file() else ())
    folders = {folder for recipe in recipes for folder in _patch_folders(recipe)}
    found = {patch for folder in folders for patch in _patches_in(folder)}
    return tuple(sorted(os.path.relpath(path) for path in found if path.resolve() not in used))


def patch_file(path: Path) -> Path:
    """The patch.yaml of a patch's folder; a bare diff is its own file."""
    return next((path / name for name in PATCH_FILE_NAMES if (path / name).is_file()), path)


def _used_by(recipe: Recipe) -> set[Path]:
    try:
        patches = [patch for base in recipe.bases for patch in recipe.patches_for(base)]
    except InputError:
        patches = list(recipe.patches)
    return {patch.path.resolve() for patch in patches}


def _yaml_near(recipe: Recipe) -> Iterator[Path]:
    folder = recipe.file.parent.resolve()
    top = next((each for each in (folder, folder.parent) if each.name == "recipes"), None)
    for file in top.rglob("*.y*ml") if top else folder.glob("*.y*ml"):
        is_hidden = any(part.startswith(".") for part in file.relative_to(top or folder).parts)
        if file.is_file() and not is_hidden:
            yield file.resolve()


def _named_in(file: Path, list_key: str, path_key: str) -> Iterator[Path]:
    """From unchecked data: a recipe with a mistake in it still uses its patches."""
    data = read_document(file).data
    for entry in as_list(data.get(list_key)) if isinstance(data, dict) else ():
        written = entry.get(path_key) if isinstance(entry, dict) else entry
        if isinstance(written, str) and "\0" not in written:
            path = Path(os.path.realpath(file.parent / written.strip().replace("\\", "/")))
            yield path.parent if path.name in PATCH_FILE_NAMES else path


def _patch_folders(recipe: Recipe) -> set[Path]:
    """Only the project's own: patches borrowed from elsewhere have users that we cannot see."""
    home = recipe.file.parent.resolve()
    project = next((each.parent for each in (home, home.parent) if each.name == "recipes"), home)
    folders = {project / "patches", *(patch.path.resolve().parent for patch in recipe.patches)}
    return {folder for folder in folders if folder.is_dir() and folder.is_relative_to(project)}


def _patches_in(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith("."):
            continue
        if patch_file(path) != path or (path.is_file() and path.suffix in (".patch", ".diff")):
            yield path
        elif folder.name == "patches" and path.is_dir() and not path.is_symlink():
            yield from _patches_in(path)
