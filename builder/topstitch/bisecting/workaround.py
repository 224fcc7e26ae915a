"""Write a culprit's workaround into the recipe, and keep it only if the test then passes."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from topstitch.authoring.merge import Merge, merge
from topstitch.authoring.patch_files import (
    entry_for,
    list_patch_last,
    new_patch_folder,
    recipe_text,
)
from topstitch.authoring.snapshot import LiveFiles, put_file
from topstitch.authoring.steps import WrittenPatch, live_files, proven_patch, whole_plan
from topstitch.authoring.yaml_text import YamlText
from topstitch.bisecting.bases import PlannedBase
from topstitch.bisecting.criteria import FailureCriterion
from topstitch.bisecting.mixed_images import with_files_from
from topstitch.bisecting.recipe_tests import PassFailTest
from topstitch.bisecting.results import Culprit, CulpritKind
from topstitch.bisecting.stages import Stages
from topstitch.bisecting.suspects import FoundCulprit, Revert
from topstitch.errors import CheckError, InputError
from topstitch.files.changes import Overlay
from topstitch.files.transaction import Transaction, all_or_nothing
from topstitch.files.view import Kind
from topstitch.importing.changes.comparison import compare_files
from topstitch.importing.changes.conversion import Conversion
from topstitch.importing.changes.noise import NoiseFilter
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.plan.plan import Plan, make_plan
from topstitch.progress import SILENT
from topstitch.recipe.recipe import Recipe, load_recipe, load_recipe_to_change
from topstitch.recipe.smoke_model import Reproducer

# GitHub refuses a larger file, and a project should not hold a larger package.
_LARGEST_PATCH = 100 << 20


def check_patch_name(recipe: Recipe, name: str) -> None:
    """Raise before the search if the workaround's name is taken or invalid."""
    if any(patch.name == name for patch in recipe.patches):
        raise InputError(f"{recipe.file} has a patch {name} already", "Choose another name.")
    new_patch_folder(recipe, name)


def capture_workaround(name: str, found: FoundCulprit, stages: Stages) -> WrittenPatch:
    """Write the first revert of the culprit that makes the test pass into the recipe.

    If none does, raise the error of the first.
    """
    culprit, searched = found.culprit, stages.bad.plan
    if culprit.kind is CulpritKind.PATCH:
        raise CheckError(
            f"the culprit is your own patch; mend {culprit.name}, or list it under `skip`"
        )
    if not found.reverts:
        raise CheckError("the cause is in no package, so there is nothing to hold back or revert")
    stages.progress.step(f"Writing the workaround {name}")
    recipe = load_recipe_to_change(searched.recipe.file)  # The search may have taken hours.
    plan = whole_plan(recipe, searched.named, searched.reader, SILENT).applying()
    errors = []
    for revert in found.reverts:
        try:
            with all_or_nothing(recipe.file.parent, recipe.checksums) as changes:
                write = (
                    _write_install if _is_too_large(revert) and found.held_back else _write_patch
                )
                written = write(changes, name, found, revert, plan, stages)
                _prove(plan, stages)
        except (CheckError, InputError) as error:
            errors.append(error)
            continue
        if plan.named not in recipe.bases:
            note = f"the recipe is not on {stages.bad.name} yet; `topstitch bump --to` moves it"
            written = replace(written, notes=(*written.notes, note))
        return written
    raise errors[0]


def _is_too_large(revert: Revert) -> bool:
    """Whether the reverted files are too large to keep in a patch."""
    entries = filter(None, map(revert.after.entry, revert.paths))
    return sum(entry.size for entry in entries) > _LARGEST_PATCH


def _write_patch(
    changes: Transaction, name: str, found: FoundCulprit, revert: Revert, plan: Plan, stages: Stages
) -> WrittenPatch:
    """Write a revert as a new patch, with the test as its reproducer, and list it in the recipe."""
    if _is_too_large(revert):
        raise CheckError(f"the files to revert are larger than {_LARGEST_PATCH >> 20} MiB")
    recipe, live = plan.recipe, live_files(plan, plan.patches)
    wanted = _reverted(revert, live)
    compared = compare_files(live.files, wanted, wanted.changes, NoiseFilter().always)
    conversion = Conversion(live, compared, SecretFilter())
    if lacking := [*conversion.refused, *conversion.held_back]:
        raise CheckError(f"a patch cannot hold {lacking[0].name}: {lacking[0].reason}")
    if not (edits := conversion.edits(conversion.paths)):
        raise CheckError("the recipe's image holds these files already")
    folder = new_patch_folder(recipe, name)
    reproducer = _reproducer(stages, folder, changes.write)
    edits.write(changes, folder, {"summary": _summary(found.culprit), "reproducer": reproducer})
    list_patch_last(changes, recipe, folder)
    _limit_to_bad_version(changes, plan, folder, found.culprit, stages.bad)
    written, _ = proven_patch(plan, name, plan.reader, SILENT)
    notes = () if reproducer else ("it has no reproducer, which cannot hold speed or fidelity",)
    return replace(written, notes=(*written.notes, *notes))


def _write_install(
    changes: Transaction, name: str, found: FoundCulprit, revert: Revert, plan: Plan, stages: Stages
) -> WrittenPatch:
    """Hold back packages that are too large for a patch, by `install` and `uninstall`."""
    text, file = recipe_text(plan.recipe), str(plan.recipe.file)
    for package in (each for each in found.culprit.packages if each.name in found.held_back):
        # Without `uninstall`, a vendor's build would stay in place of the plain version.
        entries = {"uninstall": package.new and package.name}
        entries["install"] = package.old and f"{package.name}=={package.old}"
        for key, entry in entries.items():
            if entry and entry not in text.items(key):
                text = text.with_inserted(key, len(text.items(key)), entry)
    changes.write(text.file, text.to_bytes())
    note = (
        "the packages are too large for a patch, so they are under `install`, untracked by `status`"
    )
    return WrittenPatch(file, name, "`install`", True, str(plan.base.reference), (), (note,))


def _reverted(revert: Revert, live: LiveFiles) -> Overlay:
    """Apply a revert to the recipe's files, merging any that have changed since it was found."""
    paths = [path for path in revert.paths if "/__pycache__" not in path]
    paths = [p for p in paths if not ((it := revert.after.entry(p)) and it.kind is Kind.FOLDER)]
    before, after = (LiveFiles(files, live.locate) for files in (revert.before, revert.after))
    moved_on = [path for path in paths if not _is_same(path, before, live)]
    old, new, onto = (files.snapshot(moved_on) for files in (before, after, live))
    merged = merge(Merge(old, new, onto))
    if merged.unresolved:
        raise CheckError(f"the revert conflicts with later changes in {merged.unresolved[0]}")
    taken = (path for path in paths if path not in merged.files)
    changed = with_files_from(live.files, revert.after, ((path, path) for path in taken))
    for path, file in merged.files.items():
        put_file(changed, path, file)
    return changed


def _is_same(path: str, one: LiveFiles, other: LiveFiles) -> bool:
    """Whether a path has the same kind in both views, and as a file the same content."""
    old, new = one.files.entry(path), other.files.entry(path)
    if not (old and new and old.kind is new.kind is Kind.FILE):
        return (old and old.kind) == (new and new.kind)
    return old.size == new.size and one.files.read(path) == other.files.read(path)


def _summary(culprit: Culprit) -> str:
    """Write the one-line summary of the workaround's patch."""
    if culprit.kind is CulpritKind.PACKAGE:
        if culprit.good is None:
            return f"Remove {culprit.name} {culprit.bad}"
        return f"Hold {culprit.name} back at {culprit.good}"
    if len(culprit.commits) == 1:
        return f"Revert {culprit.commits[0]}"
    names = ", ".join(os.path.basename(path) for path in culprit.files[:3])
    return f"Revert the change to {names} in {culprit.packages[0].name} {culprit.packages[0].new}"


def _reproducer(
    stages: Stages, folder: Path, write: Callable[[Path, bytes], None]
) -> dict[str, Any] | None:
    """Convert the test to the keys of a reproducer in this folder. None if it cannot be one."""
    test, criterion = stages.tester.test, stages.tester.criterion
    if not (isinstance(test, PassFailTest) and isinstance(criterion, FailureCriterion)):
        return None
    if "fidelity" in criterion.failure.ending:
        return None
    keys = test.keys.model_dump(mode="json", by_alias=True, exclude_unset=True, exclude={"name"})
    match keys.get("run"):
        case ["sh", "-ec", script]:
            keys["run"] = script
    if isinstance(test.keys, Reproducer) and test.keys.script:
        write(folder / test.keys.script.name, test.keys.script.read_bytes())
        keys["script"] = test.keys.script.name
    keys["checks"] = [check for check in keys.get("checks", ()) if "fidelity" not in check]
    for options in (options for check in keys["checks"] for options in check.values()):
        if options.get("file"):
            options["file"] = os.path.relpath(options["file"], folder)
    keys["fails_with"] = criterion.failure.exception
    return {key: value for key, value in keys.items() if value not in ("", [], None)}


def _limit_to_bad_version(
    changes: Transaction, plan: Plan, folder: Path, culprit: Culprit, bad: PlannedBase
) -> None:
    """Limit the new patch to the bad version, if it does not fit another base of the recipe."""
    recipe = load_recipe(plan.recipe.file)
    for named in (each for each in recipe.bases if each != plan.named):
        results = make_plan(recipe, named, plan.reader, SILENT).judged.patches
        if any(each.name == folder.name and each.has_failure for each in results):
            name = culprit.packages[0].name
            version = bad.with_patches(bad.patches).version(name)
            text, entry = YamlText.read(recipe.file), entry_for(recipe, folder)
            if version is None or entry not in text.items("patches"):
                raise CheckError(f"the workaround does not fit the recipe's base {named}")
            item = {"patch": entry, "versions": f"{name}=={version}"}
            text = text.with_item("patches", text.items("patches").index(entry), item)
            changes.write(text.file, text.to_bytes())
            return


def _prove(before: Plan, stages: Stages) -> None:
    """Reload the recipe, and raise if it has a new error or the test fails on its image."""
    recipe = load_recipe(before.recipe.file)
    now = PlannedBase(recipe, before.named, before.reader, stages.runner, SILENT)
    known = {each.message for each in before.judged.all_findings}
    for finding in now.plan.applying().judged.all_findings:
        if finding.is_error and finding.message not in known:
            raise CheckError(f"with the workaround, `build` would stop at {finding}")
    mixture = replace(now.mixture(now.patches), label=f"{now.name} with the workaround")
    if not stages.tester.is_good(mixture):
        reason = stages.tester.trials.tried(mixture).reason
        raise CheckError(f"the test fails on {now.name} with the workaround too: {reason}")
