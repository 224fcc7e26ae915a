"""Write what was captured as a new patch, or into the patch of that name."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from topstitch.authoring.patch_files import (
    definition_of,
    describe_patch,
    list_patch_last,
    new_patch_folder,
    rewrite_patch,
    shown,
)
from topstitch.authoring.steps import position_of, proven_patch
from topstitch.authoring.yaml_text import YamlText
from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, Place
from topstitch.files.transaction import Transaction, all_or_nothing
from topstitch.importing.capturing.result import CapturedEdits, CapturedPatch
from topstitch.importing.capturing.sources import ScriptSource, Source
from topstitch.importing.changes.conversion import NewEdits
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.sharing import other_users


def check_name(recipe: Recipe, name: str, source: Source) -> None:
    """Raise an error if the capture cannot be written under this name. Call it before capturing."""
    patch = _patch_named(recipe, name)
    if patch is None:
        new_patch_folder(recipe, name)
    elif not patch.path.is_dir():
        message = "this patch is a bare diff, to which no edit can be added"
        raise InputError(message, "Choose another name.", Place(patch.path))
    elif _holds_script(patch, source) and len(patch.captured_from) > 1:
        raise InputError(
            f"{name} holds what {source.name} did before, and other changes that would be lost",
            "Remove the patch, and capture each of its sources under a name of its own.",
            Place(definition_of(patch.path)),
        )


def plan_to_start_from(plan: Plan, name: str, source: Source) -> Plan:
    """The plan to capture on: the whole recipe, or its part before the patch being replaced.

    A patch is replaced when the script that it was captured from is captured again.
    """
    patch = _patch_named(plan.recipe, name)
    if patch and _holds_script(patch, source):
        plan = plan.with_patches(plan.patches[: position_of(plan, name, must_apply=False)])
    return plan.applying()


def write_captured(
    plan: Plan,
    name: str,
    source: Source,
    captured: CapturedEdits,
    summary: str | None,
    upstream: Sequence[str],
    reader: BaseReader,
    progress: Progress,
) -> CapturedPatch:
    """Write a capture as a new patch, or into the patch of that name, and check the result."""
    recipe, patch = plan.recipe, _patch_named(plan.recipe, name)
    with all_or_nothing(recipe.file.parent, recipe.checksums) as changes:
        if patch is None:
            folder = new_patch_folder(recipe, name)
            keys = {
                "summary": summary or captured.summary,
                "upstream": list(upstream),
                "captured_from": [source.name] if isinstance(source, ScriptSource) else [],
            }
            captured.edits.write(changes, folder, keys)
            list_patch_last(changes, recipe, folder)
        else:
            if _holds_script(patch, source):
                _remove_edits(changes, patch)
            else:
                position_of(plan, name)
                record_source(changes, patch, source.name, isinstance(source, ScriptSource))
            _append(changes, patch, captured.edits)
            describe_patch(changes, patch, summary, upstream)
            for user in other_users(patch.path, recipe.file):
                progress.warn(f"{shown(user)} uses {name} too; run `topstitch check` on it")
        written, _ = proven_patch(plan, name, reader, progress)
    return CapturedPatch(
        **{**asdict(written), "notes": (*captured.notes, *written.notes)},
        left_out=captured.left_out,
        not_expressed=captured.not_expressed,
        held_back=captured.held_back,
    )


def record_source(changes: Transaction, patch: Patch, source: str, is_script: bool = False) -> None:
    """Add a source to a patch's `captured_from`, if the patch holds a script's changes.

    That keeps a later capture of the script from replacing the patch's other changes.
    """
    known = patch.captured_from
    if source in known or not (known or is_script):
        return
    text = YamlText.read(definition_of(patch.path))
    for each in (*(known or ["other edits"]), source)[len(patch.captured_from) :]:
        text = text.with_inserted("captured_from", len(text.items("captured_from")), each)
    changes.write(text.file, text.to_bytes())


def _patch_named(recipe: Recipe, name: str) -> Patch | None:
    return next((each for each in recipe.patches if each.name == name), None)


def _holds_script(patch: Patch, source: Source) -> bool:
    """Whether the source is a script that this patch was already captured from."""
    return isinstance(source, ScriptSource) and source.name in patch.captured_from


def _remove_edits(changes: Transaction, patch: Patch) -> None:
    """Remove every edit, with the files in the patch's folder that only they read."""
    text = YamlText.read(definition_of(patch.path))
    for index in reversed(range(len(text.items("edits")))):
        text = text.without("edits", index)
    changes.write(text.file, text.to_bytes())
    reproducer = patch.reproducer and patch.reproducer.script
    for file in {*patch.sources[1:]} - {reproducer}:
        if file.resolve().is_relative_to(patch.path.resolve()):
            changes.remove(file)


def _append(changes: Transaction, patch: Patch, edits: NewEdits) -> None:
    """Append edits to an existing patch, and copy in the files that they add."""
    for local, path in edits.copies.items():
        if (patch.path / local).exists():
            message = f"{patch.name} has its own copy of {path}"
            raise InputError(message, "Choose another name.", Place(patch.path / local))
        changes.write(patch.path / local, edits.source.read(path))
    count = _append_sections(changes, patch, edits.sections)
    if edits.diffs:
        rewrite_patch(changes, patch, patch.path, {count: edits.diffs})
    _append_sections(changes, patch, edits.attributes)


def _append_sections(
    changes: Transaction, patch: Patch, sections: Sequence[Mapping[str, object]]
) -> int:
    """Append items to a patch's `edits`, and return how many edits it then has."""
    text = YamlText.read(definition_of(patch.path))
    for section in sections:
        item = {k: value if isinstance(value, list) else str(value) for k, value in section.items()}
        text = text.with_inserted("edits", len(text.items("edits")), item)
    changes.write(text.file, text.to_bytes())
    return len(text.items("edits"))
