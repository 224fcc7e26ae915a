"""The hashes of a recipe's files and its place in Git, as they are before a build starts."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from topstitch.errors import OutsideError
from topstitch.git import repository_root
from topstitch.oci.reference import LayoutReference
from topstitch.progress import Progress
from topstitch.publishing.attest.git_state import GitState, read_git_state
from topstitch.publishing.attest.release import GitSource, HashedFile
from topstitch.recipe.local_files import list_files
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe


@dataclass(frozen=True)
class Inputs:
    """The hashed files of one recipe and its patches, and the recipe's place in Git."""

    recipe: HashedFile
    patches: Mapping[str, tuple[HashedFile, ...]]
    source: GitSource | None
    # The files that the recipe extends and those of its `run` steps, each with its role.
    recipe_files: tuple[tuple[str, HashedFile], ...] = ()


def read_inputs(recipes: list[Recipe], progress: Progress) -> dict[Path, Inputs]:
    """Read each recipe's inputs, keyed by its file. Each Git repository is read once."""
    roots = {recipe.file: repository_root(recipe.file.resolve().parent) for recipe in recipes}
    states = {root: _git_state(root, progress) for root in set(roots.values())}
    outputs = [path for recipe in recipes for path in _outputs(recipe)]
    return {recipe.file: _inputs(recipe, states[roots[recipe.file]], outputs) for recipe in recipes}


def _inputs(recipe: Recipe, git: GitState | None, outputs: list[Path]) -> Inputs:
    """Hash the files of a recipe, its patches and its steps, and note its place in Git."""
    roles = dict.fromkeys((each.file for each in recipe.documents[:-1]), "recipe-file")
    for path in (path for step in recipe.keys.steps for path in step.files):
        roles |= {file.path: "run-file" for file in list_files(path) if not file.link}
    files = [*roles, *(file for patch in recipe.patches for file in _files(patch))]
    return Inputs(
        HashedFile.of(recipe.file.name, recipe.file.read_bytes()),
        {patch.name: _hashed_sources(patch) for patch in recipe.patches},
        git.source(recipe.file, files, outputs) if git else None,
        tuple((role, _hashed(file, recipe.file.parent)) for file, role in roles.items()),
    )


def _files(patch: Patch) -> list[Path]:
    """A patch's source files and its reproducer's script."""
    script = patch.reproducer.script if patch.reproducer else None
    return list(dict.fromkeys([*patch.sources, *([script] if script else [])]))


def _hashed_sources(patch: Patch) -> tuple[HashedFile, ...]:
    """Hash each file of a patch, named relative to the patch's folder."""
    return tuple(_hashed(file, patch.sources[0].parent) for file in _files(patch))


def _hashed(file: Path, folder: Path) -> HashedFile:
    """Hash a file, naming it relative to `folder` so that every checkout gives the same name."""
    return HashedFile.of(Path(os.path.relpath(file, folder)).as_posix(), file.read_bytes())


def _outputs(recipe: Recipe) -> list[Path]:
    """The paths that publishing a recipe writes: its lock, and its layout if it has one."""
    image = recipe.destination
    return [recipe.lock_file, *([image.folder] if isinstance(image, LayoutReference) else [])]


def _git_state(root: Path | None, progress: Progress) -> GitState | None:
    """Read a repository's state. Return None without one, or with a warning if Git fails."""
    try:
        return read_git_state(root) if root else None
    except OutsideError as error:
        progress.warn(f"the provenance will name no commit: {error}")
        return None
