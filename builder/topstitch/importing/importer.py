"""Write the recipes of an import together, and compare each with what it was imported from."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from topstitch.authoring.patch_files import numbered, shown
from topstitch.bases.reader import BaseReader
from topstitch.files.transaction import Transaction, all_or_nothing
from topstitch.importing.changes.omissions import Omissions
from topstitch.importing.patch_series import PatchWriter
from topstitch.importing.recipe_draft import RecipeDraft
from topstitch.importing.recipe_text import plain_name, recipe_bytes
from topstitch.importing.results import ImportedPatch, ImportedRecipe, ImportResult
from topstitch.importing.target import ImportTarget
from topstitch.plan.plan import Plan
from topstitch.progress import Progress

T = TypeVar("T")


def write_recipes(
    targets: Mapping[Path, ImportTarget],
    output: Path,
    source: str,
    reader: BaseReader,
    progress: Progress,
    not_imported: Omissions | None = None,
) -> ImportResult:
    """Write each target to its file, or nothing. `output` is that one file, or their folder."""
    folder = next(iter(targets)).parent
    with _made(folder), all_or_nothing(folder) as changes:
        writer, drafts = PatchWriter(changes), []
        for file, target in targets.items():
            drafts.append(RecipeDraft(target, file, changes, reader, progress))
            drafts[-1].write_patches(writer, file.stem if len(targets) == 1 else "mounted")
        by_base = defaultdict(list)
        for draft in drafts:
            by_base[str(draft.base_keys)].append(draft)
        for group in by_base.values():
            _write_sharing(changes, group, source)
        plans = [draft.compare() for draft in drafts]
    return _result(output, source, drafts, plans, not_imported or Omissions())


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Create the folder that the transaction's journal needs, and remove it if it stays empty."""
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for each in made:
                each.rmdir()


def _write_sharing(changes: Transaction, drafts: Sequence[RecipeDraft], source: str) -> None:
    """Write the recipes of one base. Several extend a common file that holds what they share."""
    first = drafts[0]
    if len(drafts) == 1:
        first.write_recipe()
        return
    columns = zip(*(draft.patches for draft in drafts), strict=False)
    shared = [column[0] for column in takewhile(lambda column: len({*column}) == 1, columns)]
    names = numbered(f"{plain_name(first.target.named.name)}-common")
    parent = next(f for name in names if not os.path.lexists(f := first.file.with_stem(name)))
    changes.write(parent, recipe_bytes(source, {**first.base_keys, "patches": shared}))
    for draft in drafts:
        draft.write_recipe(parent, shared)


def _result(
    output: Path,
    source: str,
    drafts: Sequence[RecipeDraft],
    plans: Sequence[Plan],
    omissions: Omissions,
) -> ImportResult:
    """Gather the written recipes, their patches and all omissions into the import's result."""
    for draft in drafts:
        omissions.extend(draft.omissions)
    keys = [plan.recipe.keys for plan in plans]
    recipes = tuple(
        ImportedRecipe(
            str(plan.recipe.file),
            str(plan.base.reference),
            tuple(patch.name for patch in plan.patches),
            tuple(plan.recipe.keys.profiles),
        )
        for plan in plans
    )
    patches = (
        ImportedPatch(patch.name, shown(patch.path), result.files)
        for plan in plans
        for patch, result in zip(plan.patches, plan.result.patches, strict=True)
    )
    return ImportResult(
        recipe=str(output),
        source=source,
        base=", ".join(_distinct([recipe.base] for recipe in recipes)),
        recipes=recipes,
        patches=_distinct([patches]),
        run=_distinct(each.run for each in keys),
        uninstall=_distinct(each.uninstall for each in keys),
        install=_distinct(each.install for each in keys),
        config=_distinct(draft.config for draft in drafts),
        profiles=_distinct(recipe.profiles for recipe in recipes),
        left_out=tuple(omissions.left_out),
        not_expressed=tuple(omissions.not_expressed),
        differences=tuple(omissions.differences),
        held_back=tuple(omissions.held_back),
        notes=tuple(omissions.notes),
        passes_check=all(draft.passes_check for draft in drafts),
    )


def _distinct(groups: Iterable[Iterable[T]]) -> tuple[T, ...]:
    """Flatten groups into one tuple without repeats, in order."""
    return tuple(dict.fromkeys(item for group in groups for item in group))
