"""Load a recipe's `patches`, expanding globs and applying `replaces`."""

import glob
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from topstitch.errors import InputError, Place, Problem, did_you_mean
from topstitch.recipe.fields import as_list
from topstitch.recipe.local_files import missing_path_hint, written_path
from topstitch.recipe.model import PatchEntry
from topstitch.recipe.patch import PATCH_FILE_NAMES, Patch, load_patch
from topstitch.recipe.versions import Versions
from topstitch.recipe.yaml_document import Document


@dataclass(frozen=True)
class ListedPatch:
    """A patch, with the item of `patches` that lists it."""

    patch: Patch
    keys: PatchEntry
    place: Place  # In the recipe, or in a file that it extends.
    index: int  # Its position in that file's own `patches`.
    is_globbed: bool

    @property
    def versions(self) -> Versions | None:
        """The range of versions to which the entry limits its patch, or None."""
        return None if self.keys.versions is None else Versions.parse(self.keys.versions)


def is_glob(folder: Path, written: str) -> bool:
    """Whether a path is a glob. The name of an existing file is not, even with a bracket in it."""
    return glob.escape(written) != written and not os.path.exists(folder / written)


def glob_matches(folder: Path, pattern: str) -> list[Path]:
    """List a glob's matches in name order. A pattern that ends in `*` matches patches only."""
    paths = (folder / name for name in sorted(glob.glob(pattern, root_dir=folder)))
    return [path for path in paths if not pattern.rstrip("/").endswith("*") or _is_patch(path)]


def glob_covers(folder: Path, pattern: str, patch: Path) -> bool:
    """Whether a glob would list this patch, which need not exist yet."""
    start = glob.escape(str(folder.resolve()))
    wanted = Path(os.path.normpath(os.path.join(start, pattern)))
    wanted = wanted.parent if wanted.name in PATCH_FILE_NAMES else wanted
    parts = patch.resolve().parts
    return len(parts) == len(wanted.parts) and all(map(fnmatchcase, parts, wanted.parts))


def load_entries(
    document: Document, entries: Sequence[PatchEntry] | None
) -> tuple[list[ListedPatch], list[Problem]]:
    """Load the patches in order, and return them with the problems found in their own files.

    `entries` is None if the recipe has mistakes, which must not hide those in its patches.
    """
    listed: list[ListedPatch] = []
    problems: list[Problem] = []
    for position, keys in _unchecked(document) if entries is None else enumerate(entries):
        place, index = document.item_origin("patches", position)
        written = written_path(keys.patch)
        is_globbed = is_glob(document.file.parent, written)
        try:
            paths = _paths(document.file.parent, written, keys, place)
        except InputError as error:
            document.problems += error.problems
            continue
        for path in paths:
            try:
                patch = load_patch(path)
            except InputError as error:
                problems += error.problems
                continue
            patch = replace(patch, name=keys.name or patch.name, allow=patch.allow + keys.allow)
            listed.append(ListedPatch(patch, keys, place, index, is_globbed))
    if entries is None or problems or document.problems:
        return listed, problems
    listed = _replaced(listed, document)
    document.problems += _repeated_names(listed)
    return listed, problems


def _unchecked(document: Document) -> Iterator[tuple[int, PatchEntry]]:
    """Yield the `patches` entries that can be read from a recipe that failed validation."""
    items = document.data.get("patches") if isinstance(document.data, dict) else None
    for position, item in enumerate(as_list(items or [])):
        written = item.get("patch") if isinstance(item, dict) else item
        if isinstance(written, str) and "\0" not in written:
            yield position, PatchEntry(patch=written)


def _paths(folder: Path, written: str, keys: PatchEntry, place: Place) -> list[Path]:
    """Return the patches that an entry names: one path, or all that its glob matches."""
    if not is_glob(folder, written):
        if not os.path.exists(folder / written):
            hint = missing_path_hint(folder / written)
            raise InputError(f"there is no patch {keys.patch}", hint, place)
        return [folder / written]
    if "**" in written:
        raise InputError("a glob cannot hold `**`", "Write one for each depth of folders.", place)
    if keys.name or keys.replaces:
        message = f"a glob cannot have `{'name' if keys.name else 'replaces'}`"
        raise InputError(message, "List that patch by its own path.", place)
    if paths := glob_matches(folder, written):
        return paths
    remedy = "Correct it, or remove it. Paths are relative to the file that names them."
    raise InputError(f"{keys.patch} matches no patch", remedy, place)


def _is_patch(path: Path) -> bool:
    """Whether a path is a folder with a patch.yaml, or a `.patch` or `.diff` file."""
    has_definition = any(os.path.isfile(path / name) for name in PATCH_FILE_NAMES)
    return has_definition or (path.suffix in (".patch", ".diff") and not path.is_dir())


def _replaced(listed: Sequence[ListedPatch], document: Document) -> list[ListedPatch]:
    """Put each entry that has `replaces` in the place of the patch that it names.

    Several entries of one file may replace the same patch, each for its own `versions`.
    """
    result: list[ListedPatch] = []
    for each in listed:
        wanted, names = each.keys.replaces, [other.patch.name for other in result]
        fellows = [
            at
            for at, other in enumerate(result if wanted else ())
            if (other.keys.replaces, other.place.file) == (wanted, each.place.file)
        ]
        if wanted is None:
            result.append(each)
        elif fellows:
            result.insert(fellows[-1] + 1, each)
        elif wanted in names:
            result[names.index(wanted)] = each
        else:
            remedy = did_you_mean(wanted, names) or "Remove `replaces`."
            message = f"no earlier patch is named {wanted}"
            document.problems.append(Problem(message, remedy, each.place))
    return result


def _repeated_names(listed: Sequence[ListedPatch]) -> Iterator[Problem]:
    """Yield a problem for each patch whose name an earlier one has."""
    seen: dict[str, Place] = {}
    for each in listed:
        name = each.patch.name
        if name in seen:
            remedy = (
                f"The first is at {seen[name]}. List it once, give one a `name`, "
                f"or put this one in its place with `replaces: {name}`."
            )
            yield Problem(f"a second patch is named {name}", remedy, each.place)
        seen.setdefault(name, each.place)
