"""Write a patch's files, and the entries that recipes have for it."""

import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import yaml

from topstitch.authoring.diffs import NewDiff
from topstitch.authoring.work_tree import make_work_folder
from topstitch.authoring.yaml_text import YamlText
from topstitch.edits.diff.edit import Diff
from topstitch.edits.outcome import Edit
from topstitch.errors import InputError, Place
from topstitch.files.transaction import Transaction
from topstitch.progress import Progress
from topstitch.recipe.entries import glob_covers
from topstitch.recipe.local_files import written_path
from topstitch.recipe.model import PATCH_NAME, PatchEntry
from topstitch.recipe.patch import PATCH_FILE_NAMES, Patch
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.sharing import Neighbours
from topstitch.recipe.yaml_document import read_document


def new_patch_folder(recipe: Recipe, name: str) -> Path:
    """Choose the folder for a new patch: beside the recipe's last patch, or in `patches`.

    If a glob there would give the patch to another recipe, or list it too early, it goes into a
    subfolder. Raises an error if the name is invalid or taken.
    """
    if not PATCH_NAME.fullmatch(name):
        raise InputError(
            f"{name!r} cannot name a patch", "Use up to 100 letters, digits and . _ - between them."
        )
    if name in recipe.keys.skip:
        raise InputError(f"{recipe.file} has {name} under `skip`", "Choose another name.")
    recipe_folder = recipe.file.parent
    own = [entry.patch for entry in recipe.entries if entry.place.file == recipe.file]
    if recipe.patches:
        folder = (own or recipe.patches)[-1].path.parent
    elif recipe_folder.resolve().name == "recipes" and not (recipe_folder / "patches").is_dir():
        folder = recipe_folder / "../patches"
    else:
        folder = recipe_folder / "patches"
    neighbours = Neighbours(recipe.file)
    while neighbours.is_globbed_by_others(folder / name) or (
        neighbours.is_globbed_by_recipe(folder / name)
        and not _is_globbed_last(recipe, folder / name)
    ):
        folder /= recipe.name
    if os.path.lexists(folder / name):
        raise InputError(
            f"{shown(folder / name)} exists, but {recipe.file} does not use it",
            "Choose another name, or list that patch in the recipe.",
        )
    return folder / name


def _is_globbed_last(recipe: Recipe, patch: Path) -> bool:
    """Whether a glob makes a new patch the recipe's last, for every base."""
    last = recipe.entries[-1] if recipe.entries else None
    return (
        last is not None
        and last.is_globbed
        and last.keys == PatchEntry(patch=recipe.keys.patches[-1].patch)
        and glob_covers(recipe.file.parent, written_path(last.keys.patch), patch)
        and str(patch) > str(last.patch.path)
    )


def shown(path: Path) -> str:
    """A path for messages, normalised so that it has no detour such as `recipes/..`."""
    return os.path.normpath(path)


def entry_for(recipe: Recipe, patch: Path) -> str:
    """The text with which a recipe lists the patch at this path."""
    inside = patch.is_relative_to(recipe.file.parent)
    return (patch.relative_to(recipe.file.parent) if inside else patch).as_posix()


def recipe_text(recipe: Recipe, file: Path | None = None) -> YamlText:
    """Read the text of the recipe's own file, or of one that it extends.

    Raises an error if any of these files changed since the recipe was loaded. Reading a base can
    take minutes, in which someone may have edited them.
    """
    for document in recipe.documents:
        if read_document(document.file).data != document.data:
            message = "the recipe was changed while this command ran"
            raise InputError(message, "Run the command again.", Place(document.file))
    return YamlText.read(file or recipe.file)


def write_patch_folder(
    changes: Transaction,
    folder: Path,
    diffs: Sequence[NewDiff],
    keys: Mapping[str, Any],
    last_edits: Sequence[Mapping[str, object]] = (),
) -> None:
    """Write a patch.yaml and its diffs. The edits are those of `keys`, the diffs, `last_edits`."""
    written = [_write_diff(changes, folder, diff, None) for diff in diffs]
    edits = [*keys.get("edits", ()), *written, *last_edits]
    fields = {key: value for key, value in {**keys, "edits": edits}.items() if value}
    text = yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=1 << 20)
    changes.write(folder / PATCH_FILE_NAMES[0], text.encode())


def write_new_patch(
    changes: Transaction,
    recipe: Recipe,
    folder: Path,
    diffs: Sequence[NewDiff],
    keys: Mapping[str, Any],
) -> None:
    """Write a new patch's folder, and list the patch last in the recipe."""
    write_patch_folder(changes, folder, diffs, keys)
    list_patch_last(changes, recipe, folder)


def list_patch_last(changes: Transaction, recipe: Recipe, folder: Path) -> None:
    """Append a patch to the recipe's `patches`, unless a glob already lists it last."""
    listed = recipe_text(recipe)
    if not _is_globbed_last(recipe, folder):
        last = len(listed.items("patches"))
        listed = listed.with_inserted("patches", last, entry_for(recipe, folder))
        changes.write(recipe.file, listed.to_bytes())


def rewrite_patch(
    changes: Transaction,
    patch: Patch,
    at: Path,
    rewrite: Mapping[int, Sequence[NewDiff]],
    discard: Callable[[Path], None] | None = None,
) -> None:
    """Replace some of a patch's edits with new diffs, in the patch or its copy at `at`.

    `rewrite` goes by the index of the edit, and the index past the last appends. `discard` is
    called with each file that no edit reads any more. By default such a file is removed.
    """
    discard = discard or changes.remove
    if not at.is_dir():
        changes.write(
            at, _header(patch, 0, rewrite[0][0]) + b"".join(diff.text for diff in rewrite[0])
        )
        return
    text = YamlText.read(definition_of(at))
    items = text.items("edits")
    for index in sorted(rewrite, reverse=True):
        if index == len(items):
            text = _with_diffs_inserted(changes, text, at, index, rewrite[index])
            continue
        old_file = _own_file(at, items, index, "diff")
        if copy := _own_file(at, items, index, "add"):
            discard(at / copy)
        if not rewrite[index]:
            text = text.without("edits", index)
            if old_file:
                discard(at / old_file)
            continue
        first, *rest = rewrite[index]
        header = _header(patch, index, first) if old_file else b""
        item = _write_diff(changes, at, first, old_file, header)
        if not old_file or _options(first.edit) != _options(patch.edits[index]):
            text = text.with_item("edits", index, item)
        text = _with_diffs_inserted(changes, text, at, index + 1, rest)
    changes.write(text.file, text.to_bytes())


def _with_diffs_inserted(
    changes: Transaction, text: YamlText, folder: Path, index: int, diffs: Sequence[NewDiff]
) -> YamlText:
    """Write diffs as new files of a patch, and list them under `edits` from `index` on."""
    for position, diff in enumerate(diffs, index):
        text = text.with_inserted("edits", position, _write_diff(changes, folder, diff, None))
    return text


def put_aside(changes: Transaction, recipe: Recipe, progress: Progress, path: Path) -> None:
    """Move a file or folder that nothing reads any more into the recipe's work folder."""
    aside = _place_aside(recipe, path)
    progress.step(f"Moving {shown(path)} to {shown(aside)}")
    changes.move(path, aside)


def keep_old_text(
    changes: Transaction,
    recipe: Recipe,
    patch: Patch,
    rewrite: Mapping[int, Sequence[NewDiff]],
    progress: Progress,
) -> None:
    """Copy a patch into the recipe's work folder, if its new diffs lack parts of the old ones."""
    if any(diff.note for diffs in rewrite.values() for diff in diffs):
        aside = _place_aside(recipe, patch.path)
        progress.step(f"Keeping the old {patch.name} in {shown(aside)}")
        changes.copy(patch.path, aside)


def _place_aside(recipe: Recipe, path: Path) -> Path:
    """Return an unused path in the recipe's work folder at which to keep a dropped file."""
    folder = make_work_folder(recipe.file) / "dropped"
    return next(folder / name for name in numbered(path.name) if not (folder / name).exists())


def describe_patch(
    changes: Transaction, patch: Patch, summary: str | None, upstream: Sequence[str]
) -> None:
    """Set a patch's summary, and add the upstream links that it does not have yet."""
    links = [link for link in dict.fromkeys(upstream) if link not in patch.upstream]
    if summary is None and not links:
        return
    if not patch.path.is_dir():
        raise InputError(
            "a bare diff keeps its summary and links in its header",
            "Write them there, as `Subject:` and `Bug:` lines.",
            Place(patch.path),
        )
    text = YamlText.read(definition_of(patch.path))
    text = text if summary is None else text.with_value("summary", summary)
    for link in links:
        text = text.with_inserted("upstream", len(text.items("upstream")), link)
    changes.write(text.file, text.to_bytes())


def definition_of(folder: Path) -> Path:
    """The patch.yaml in a patch's folder."""
    return next(folder / name for name in PATCH_FILE_NAMES if (folder / name).exists())


def numbered(stem: str) -> Iterator[str]:
    """Yield `stem`, `stem-2`, `stem-3` and so on, as names to try until one is free."""
    yield stem
    yield from (f"{stem}-{number}" for number in count(2))


def _write_diff(
    changes: Transaction, folder: Path, diff: NewDiff, name: str | None, prose: bytes = b""
) -> dict[str, str | Sequence[str]]:
    """Write a diff into a folder, under a free name by default. Returns its `edits` item."""
    free = (
        f"{stem}.diff" for stem in numbered("changes") if not (folder / f"{stem}.diff").exists()
    )
    name = name or next(free)
    changes.write(folder / name, prose + diff.text)
    fields = {"diff": name, "root": diff.root, "exclude": list(diff.exclude)}
    return {key: value for key, value in fields.items() if value}


def _own_file(folder: Path, items: Sequence[Mapping[str, str]], index: int, key: str) -> str | None:
    """The file that an edit names under `key`. None if it is outside the patch or shared."""
    files = [(folder / item[key]).resolve() if key in item else None for item in items]
    file = files[index]
    is_own = file and file.is_relative_to(folder.resolve()) and files.count(file) == 1
    return items[index][key] if file and is_own and file.is_file() else None


def _options(edit: Edit) -> object:
    """Return a diff's `root` and `exclude`, or None for another kind of edit."""
    return (edit.root, edit.exclude) if isinstance(edit, Diff) else None


def _header(patch: Patch, index: int, new: NewDiff) -> bytes:
    """The old diff's prose, to stand above the new one, without statistics and signatures."""
    if new.header is not None:
        return new.header
    edit = patch.edits[index]
    parts = (edit.parsed.prose, *edit.parsed.later_prose) if isinstance(edit, Diff) else ()
    unsigned = (
        re.sub(r"\A\s*-- ?\n[\d.]+.*\n|(?m:^(?:diff |Index: |={10}).*\n)", "", p) for p in parts
    )
    kept = (re.split(r"(?m)^---\r?$|^```", part)[0].strip("\n") for part in unsigned)
    return "".join(f"{part}\n\n" for part in kept if part.strip()).encode(errors="surrogateescape")
