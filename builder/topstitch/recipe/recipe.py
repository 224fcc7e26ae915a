"""Load recipes with their patches, and report every mistake in them at once."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from topstitch.arguments import StrPath, as_paths
from topstitch.errors import InputError, Place, Problem
from topstitch.files.guard import Checksums, checksums_now
from topstitch.files.journal import undo_interrupted
from topstitch.oci.platform import Platform
from topstitch.oci.reference import ImageReference, LayoutReference, Reference, parse_reference
from topstitch.oci.tag_versions import parse_tag
from topstitch.recipe.entries import ListedPatch, load_entries
from topstitch.recipe.extending import merged, read_with_parents
from topstitch.recipe.model import RecipeFile
from topstitch.recipe.patch import PATCH_FILE_NAMES, Patch
from topstitch.recipe.release_model import parse_destination
from topstitch.recipe.validation import validate
from topstitch.recipe.yaml_document import Document


@dataclass(frozen=True)
class Recipe:
    """A loaded recipe: its validated keys, its patches, and the documents that it came from."""

    file: Path
    keys: RecipeFile
    entries: tuple[ListedPatch, ...]
    document: Document  # Merged with the files that it extends.
    documents: tuple[Document, ...]  # Each of those files as it was read, and its own last.
    unknown_skips: tuple[str, ...] = ()
    listed: tuple[ListedPatch, ...] = ()  # All entries, including those that `skip` names.
    # The checksums of its files and its patches' files. Empty unless it was loaded to be changed.
    checksums: Checksums = field(default_factory=dict, compare=False)

    @cached_property
    def patches(self) -> tuple[Patch, ...]:
        return tuple(entry.patch for entry in self.entries)

    @property
    def name(self) -> str:
        """The recipe's file name without its extension."""
        return self.file.stem

    @property
    def lock_file(self) -> Path:
        return self.file.with_suffix(".lock")

    @property
    def bases(self) -> list[ImageReference]:
        return [parse_reference(base, self.file.parent) for base in self.keys.base]

    @property
    def destination(self) -> Reference | LayoutReference:
        """The repository or layout that the recipe publishes to."""
        return parse_destination(self.keys.image, self.file.parent)

    @property
    def local_repository(self) -> str:
        """The image's name in Docker, where a layout's name cannot be used."""
        if isinstance(self.destination, Reference):
            return self.destination.name
        return "localhost/" + ("-".join(re.findall(r"[a-z0-9]+", self.name.lower())) or "image")

    @property
    def platforms(self) -> list[Platform]:
        return [Platform.parse(platform) for platform in self.keys.platforms]

    def has_base(self, text: str) -> bool:
        """Whether a tag or a reference names one of the recipe's bases."""
        return bool(self._bases_named(text))

    def _bases_named(self, text: str) -> list[int]:
        """Return the indexes of the bases that a tag or a reference names."""
        return [
            index
            for index, named in enumerate(self.bases)
            if text in (named.tag, self.keys.base[index], str(named), str(named.at(None)))
        ]

    def base_index(self, text: str) -> int:
        """The index of the base that a tag or a name on the command line means."""
        found = self._bases_named(text)
        if len(found) != 1:
            raise InputError(
                f"{text} does not name exactly one base of {self.file}",
                f"Its bases are: {', '.join(self.keys.base)}.",
            )
        return found[0]

    def only_base(self, wanted: str | None) -> ImageReference:
        """Return the base that `wanted` names, or the only base. Never guess among several."""
        if wanted is None and len(self.bases) > 1:
            listed = ", ".join(self.keys.base)
            raise InputError(f"the recipe's bases are {listed}", "Choose one with --base.")
        return self.bases[0 if wanted is None else self.base_index(wanted)]

    def patches_for(self, base: ImageReference) -> list[Patch]:
        """The patches whose `versions` allow this base's tag.

        A range for a distribution is not checked here: the plan checks it against the image.
        """
        version = parse_tag(base.tag or "")
        chosen = []
        for entry in self.entries:
            if entry.versions is None or entry.versions.distribution:
                chosen.append(entry.patch)
            elif version is None or version.release is None:
                raise InputError(
                    f"{entry.patch.name} is limited to versions, but the tag of {base} holds none",
                    "Name the base by a tag with a version, or put a distribution's name in front "
                    f'of the range, as in "vllm{entry.versions}".',
                    entry.place,
                )
            elif version.is_in(entry.versions.range):
                chosen.append(entry.patch)
        return chosen


def tag_version(base: ImageReference) -> str | None:
    """The release number in a base's tag, without any suffix: 0.26.0 for `v0.26.0-b2`."""
    version = parse_tag(base.tag or "")
    return version.release if version else None


def load_recipes(paths: StrPath | Iterable[StrPath]) -> list[Recipe]:
    """Load recipes from files and folders, and report the mistakes of all of them together.

    In a folder, YAML files that are only fragments for `extends` are skipped.
    """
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
    """Read and validate a recipe with the files that it extends, and load its patches."""
    undo_interrupted(Path(path).parent)
    documents = read_with_parents(Path(path))
    document = merged(documents)
    keys = validate(document, RecipeFile)
    listed, patch_problems = load_entries(document, keys.patches if keys else None)
    problems = [*sorted(document.problems, key=_file_and_line), *patch_problems]
    if keys is None or problems:
        raise InputError.of(problems)
    names = {entry.patch.name for entry in listed}
    entries = tuple(entry for entry in listed if entry.patch.name not in keys.skip)
    unknown_skips = tuple(name for name in keys.skip if name not in names)
    return Recipe(
        document.file, keys, entries, document, tuple(documents), unknown_skips, tuple(listed)
    )


def load_recipe_to_change(path: StrPath) -> Recipe:
    """Load a recipe with the `checksums` that a transaction needs to replace its files."""
    return _read_again_with_checksums(load_recipe(path))


def load_recipes_to_change(paths: StrPath | Iterable[StrPath]) -> list[Recipe]:
    """As `load_recipes`, with each recipe once and with its `checksums`."""
    by_file = {recipe.file.resolve(): recipe for recipe in load_recipes(paths)}
    if not by_file:
        raise InputError("no recipe is named", "Name a recipe, or a folder of them.")
    return list(map(_read_again_with_checksums, by_file.values()))


def _read_again_with_checksums(listed: Recipe) -> Recipe:
    """Checksum the recipe's files and then load it again, so that later edits show."""
    # The first load only lists the files. Checksums must be taken before the text is read.
    files = [document.file for document in listed.documents]
    checksums = checksums_now([*files, *(f for patch in listed.patches for f in patch.sources)])
    return replace(load_recipe(listed.file), checksums=checksums)


def _file_and_line(problem: Problem) -> tuple[str, int]:
    """Sort key that orders problems by file and line."""
    return str(problem.place and problem.place.file), problem.line


def _recipe_files_in(folder: Path) -> list[Path]:
    """List a folder's recipes: its YAML files, but not Compose files, patches or mere parts."""
    not_recipes = re.compile(r"\.|(docker-)?compose\.")
    undo_interrupted(folder)
    files = sorted(
        file
        for file in folder.iterdir()
        if file.suffix in (".yaml", ".yml")
        and file.name not in PATCH_FILE_NAMES
        and not not_recipes.match(file.name)
    )
    parts = _incomplete_parents(files)
    return [file for file in files if file.resolve() not in parts]


def _incomplete_parents(files: Iterable[Path]) -> set[Path]:
    """The files that these extend, and that lack a base or an image of their own."""
    parts = set()
    for file in files:
        with suppress(InputError):  # Loading the recipe reports it.
            for parent in read_with_parents(file)[:-1]:
                keys = merged(read_with_parents(parent.file)).data
                if not (isinstance(keys, dict) and keys.get("base") and keys.get("image")):
                    parts.add(parent.file.resolve())
    return parts
