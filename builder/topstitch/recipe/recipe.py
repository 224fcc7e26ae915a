"""Load recipes with their patches, and report every mistake in them at once."""

import difflib
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from topstitch.arguments import StrPath, as_paths
from topstitch.errors import InputError, Place, Problem
from topstitch.files.journal import undo_interrupted
from topstitch.oci.platform import Platform
from topstitch.oci.reference import ImageReference, LayoutReference, Reference, parse_reference
from topstitch.oci.tag_versions import parse_tag
from topstitch.recipe.fields import as_list
from topstitch.recipe.model import RecipeFile
from topstitch.recipe.patch import PATCH_FILE_NAMES, Patch, load_patch
from topstitch.recipe.release_model import parse_destination
from topstitch.recipe.validation import validate
from topstitch.recipe.yaml_document import Document, read_document


@dataclass(frozen=True)
class Recipe:
    file: Path
    keys: RecipeFile
    patches: tuple[Patch, ...]
    document: Document

    @property
    def name(self) -> str:
        return self.file.stem

    @property
    def lock_file(self) -> Path:
        return self.file.with_suffix(".lock")

    @property
    def bases(self) -> list[ImageReference]:
        return [parse_reference(base, self.file.parent) for base in self.keys.base]

    @property
    def destination(self) -> Reference | LayoutReference:
        return parse_destination(self.keys.image, self.file.parent)

    @property
    def platforms(self) -> list[Platform]:
        return [Platform.parse(platform) for platform in self.keys.platforms]

    def base_index(self, text: str) -> int:
        """Which of the bases a tag or a name on the command line means."""
        found = [
            index
            for index, named in enumerate(self.bases)
            if text in (named.tag, self.keys.base[index], str(named), str(named.at(None)))
        ]
        if len(found) != 1:
            raise InputError(
                f"{text} does not name exactly one base of {self.file}",
                f"Its bases are: {', '.join(self.keys.base)}.",
            )
        return found[0]

    def only_base(self, wanted: str | None) -> ImageReference:
        """For a command that works on one base, and does not guess among several."""
        if wanted is None and len(self.bases) > 1:
            listed = ", ".join(self.keys.base)
            raise InputError(f"the recipe's bases are {listed}", "Choose one with --base.")
        return self.bases[0 if wanted is None else self.base_index(wanted)]

    def patches_for(self, base: ImageReference) -> list[Patch]:
        """Without those whose `versions` leave this base out."""
        version = parse_tag(base.tag or "")
        chosen = []
        for index, (entry, patch) in enumerate(zip(self.keys.patches, self.patches, strict=True)):
            if entry.versions is None:
                chosen.append(patch)
            elif version is None or version.release is None:
                raise InputError(
                    f"{patch.name} is limited to versions, but the tag of {base} holds none",
                    "Name the base by a tag with a version, or remove `versions`.",
                    self.document.place(("patches", index, "versions")),
                )
            elif version.is_in(entry.versions):
                chosen.append(patch)
        return chosen


def tag_version(base: ImageReference) -> str | None:
    """The release number in a base's tag, without any suffix: 0.26.0 for `v0.26.0-b2`."""
    version = parse_tag(base.tag or "")
    return version.release if version else None


def load_recipes(paths: StrPath | Iterable[StrPath]) -> list[Recipe]:
    """A folder stands for the YAML files in it."""
    recipes, problems = [], []
    for path in as_paths(paths):
        files = _recipe_files_in(path) if path.is_dir() else [path]
        if not files:
            problems.append(
                Problem("the folder holds no recipe", "Name a .yaml file.", Place(path))
            )
        for file in files:
            try:
                recipes.append(load_recipe(file))
            except InputError as error:
                problems += error.problems
    if problems:
        raise InputError.of(list(dict.fromkeys(problems)))
    return recipes


def load_recipe(path: StrPath) -> Recipe:
    undo_interrupted(Path(path).parent)
    document = read_document(Path(path))
    keys = validate(document, RecipeFile)
    patches, patch_problems = _load_patches(document)
    problems = [*sorted(document.problems, key=lambda problem: problem.line), *patch_problems]
    if keys is None or problems:
        raise InputError.of(problems)
    return Recipe(document.file, keys, patches, document)


def _recipe_files_in(folder: Path) -> list[Path]:
    not_recipes = re.compile(r"\.|(docker-)?compose\.")
    return sorted(
        file
        for file in folder.iterdir()
        if file.suffix in (".yaml", ".yml")
        and file.name not in PATCH_FILE_NAMES
        and not not_recipes.match(file.name)
    )


def _load_patches(document: Document) -> tuple[tuple[Patch, ...], list[Problem]]:
    """From the unchecked data, so that a mistake in the recipe does not hide those in patches."""
    listed = document.data.get("patches") if isinstance(document.data, dict) else None
    patches: list[Patch] = []
    problems: list[Problem] = []
    for index, entry in enumerate(as_list(listed or [])):
        written = entry.get("patch") if isinstance(entry, dict) else entry
        if not isinstance(written, str):
            continue
        place = document.place(("patches", index))
        path = document.file.parent / written.strip().replace("\\", "/")
        if not os.path.exists(path):
            document.problems.append(Problem(f"there is no patch {written}", _hint(path), place))
            continue
        try:
            patch = load_patch(path)
        except InputError as error:
            problems += error.problems
            continue
        if any(other.name == patch.name for other in patches):
            message = f"a second patch is named {patch.name}"
            document.problems.append(Problem(message, "List it once, or rename one.", place))
        patches.append(patch)
    return tuple(patches), problems


def _hint(path: Path) -> str:
    siblings = os.listdir(path.parent) if os.path.isdir(path.parent) else []
    close = difflib.get_close_matches(path.name, siblings, 1)
    return f"Did you mean {close[0]}?" if close else "Paths are relative to the recipe."
