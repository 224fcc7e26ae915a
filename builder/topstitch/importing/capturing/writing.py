"""Write what was captured as a new patch, or at the end of the patch of that name."""

from collections.abc import Sequence
from dataclasses import asdict

from topstitch.authoring.patch_files import (
    definition_of,
    describe_patch,
    new_patch_folder,
    rewrite_patch,
    shown,
)
from topstitch.authoring.steps import position_of, proven_patch
from topstitch.authoring.yaml_text import YamlText
from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, Place
from topstitch.files.transaction import Transaction, all_or_nothing
from topstitch.importing.capturing.result import Captured, CapturedPatch
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.sharing import other_users


def check_name(recipe: Recipe, name: str) -> None:
    """Before the slow part, so that a mistake shows at once."""
    patch = next((each for each in recipe.patches if each.name == name), None)
    if patch is None:
        new_patch_folder(recipe, name)
    elif not patch.path.is_dir():
        message = "this patch is a bare diff, to which no edit can be added"
        raise InputError(message, "Choose another name.", Place(patch.path))


def write_captured(
    plan: Plan,
    name: str,
    captured: Captured,
    summary: str | None,
    upstream: Sequence[str],
    reader: BaseReader,
    progress: Progress,
) -> CapturedPatch:
    recipe = plan.recipe
    with all_or_nothing(recipe.file.parent, recipe.checksums) as changes:
        if any(patch.name == name for patch in recipe.patches):
            patch = plan.patches[position_of(plan, name)]
            _append(changes, patch, captured)
            describe_patch(changes, patch, summary, upstream)
            for user in other_users(patch.path, recipe.file):
                progress.warn(f"{shown(user)} uses {name} too; run `topstitch check` on it")
        else:
            keys = {"summary": summary or captured.summary, "upstream": list(upstream)}
            captured.edits.write(changes, recipe, new_patch_folder(recipe, name), keys)
        written, _ = proven_patch(plan, name, reader, progress)
    return CapturedPatch(
        **{**asdict(written), "notes": (*captured.notes, *written.notes)},
        left_out=captured.left_out,
        not_expressed=captured.not_expressed,
    )


def _append(changes: Transaction, patch: Patch, captured: Captured) -> None:
    edits = captured.edits
    for local, path in edits.copies.items():
        if (patch.path / local).exists():
            message = f"{patch.name} has its own copy of {path}"
            raise InputError(message, "Choose another name.", Place(patch.path / local))
        changes.write(patch.path / local, edits.source.read(path))
    text = YamlText.read(definition_of(patch.path))
    for section in edits.sections:
        item = {key: str(value) for key, value in section.items()}
        text = text.with_inserted("edits", len(text.items("edits")), item)
    changes.write(text.file, text.to_bytes())
    if edits.diffs:
        rewrite_patch(changes, patch, patch.path, {len(text.items("edits")): edits.diffs})
