"""Steps that `bump`, `edit`, `capture` and `add` share."""

import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from topstitch.authoring.conflict_tree import Conflict, ConflictTree, leave_conflict
from topstitch.authoring.patch_files import shown
from topstitch.authoring.snapshot import LiveFiles
from topstitch.authoring.work_tree import tree_path, work_folder
from topstitch.bases.reader import BaseReader
from topstitch.edits.outcome import State
from topstitch.errors import CheckError, InputError, Place, Problem
from topstitch.oci.reference import ImageReference
from topstitch.plan.plan import Plan, make_plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe, load_recipe
from topstitch.results.build import PatchResult


@dataclass(frozen=True)
class WrittenPatch:
    """What `capture` and `add` return."""

    recipe: str
    name: str
    path: str
    created: bool  # As opposed to refreshed.
    base: str  # The base that it was proven to apply to.
    files: tuple[str, ...]
    notes: tuple[str, ...] = ()


def whole_plan(
    recipe: Recipe, named: ImageReference, reader: BaseReader, progress: Progress
) -> Plan:
    """The plan with its early `run` steps built, so that it has the files that `build` patches.

    Steps after the patches, which may compile for long, count only if they are built already.
    """
    plan = make_plan(recipe, named, reader, progress, building=True)
    return replace(plan, late_steps=replace(plan.late_steps, may_build=False))


def position_of(plan: Plan, name: str, *, must_apply: bool = True) -> int:
    """The index of a patch in a plan. Raises an error if it is absent, or must apply but fails."""
    names = [patch.name for patch in plan.patches]
    if name not in names:
        raise InputError(
            f"{plan.recipe.file} has no patch {name} for {plan.named}",
            f"Its patches there are: {', '.join(names) or 'none'}.",
        )
    state = plan.result.patches[names.index(name)].state
    if must_apply and state is not State.APPLIED:
        raise CheckError(
            f"{name} is {state} on {plan.named}, so its changes are not in the files",
            "`topstitch bump` rebases, refits or drops it; `--to TAG` stays on this base.",
        )
    return names.index(name)


def live_files(plan: Plan, patches: Iterable[Patch] = (), platform: int = 0) -> LiveFiles:
    """The base's files after its `run` steps and packages, with only these patches applied."""
    prepared = plan.platforms[platform].prepared
    return LiveFiles(prepared.files, prepared.python.locate).after(patch.edits for patch in patches)


def conflicts_folder(recipe: Recipe) -> Path:
    return work_folder(recipe.file) / "conflicts"


def conflict_error(name: str, conflict: Conflict, notes: Sequence[str]) -> CheckError:
    """Create a conflict's work tree, and return the error that says how to finish the merge."""
    leave_conflict(conflict)
    message = "\n".join([f"{name} conflicts in {', '.join(conflict.files)}", *notes])
    remedy = (
        f"Nothing was changed. Correct the files, run `git -C {shlex.quote(str(conflict.folder))} "
        "add -A`, and run this command again."
    )
    return CheckError(message, remedy, Place(conflict.folder / tree_path(conflict.files[0])))


def clear_conflicts(recipe: Recipe, trees: Iterable[Path]) -> None:
    """Remove these work trees. Keep any in which a file was saved since a command read it."""
    for tree in map(ConflictTree, set(trees)):
        if not tree.has_unread_changes:
            tree.delete()
    with suppress(OSError):
        conflicts_folder(recipe).rmdir()


def require_fine(plan: Plan, results: Iterable[PatchResult]) -> None:
    """Raise an error unless each of these patches applies or is already present.

    Callers use it on the files as they were written, so the final check is the one `build` makes.
    """
    problems = [
        Problem(
            "\n".join([f"{result.name} would be {result.state} on {plan.named}", *result.notes]),
            "Nothing was changed.",
        )
        for result in results
        if not result.state.is_fine
    ]
    if problems:
        raise CheckError.of(problems)


def proven_patch(
    before: Plan, name: str, reader: BaseReader, progress: Progress, *, is_judged: bool = False
) -> tuple[WrittenPatch, Plan]:
    """Reload the recipe after a patch was written, check it, and return the patch and new plan.

    The patch must apply, and no patch that was fine before may have broken. The patch's error
    findings become notes, unless `is_judged` says that the caller has checked them already.
    """
    recipe = load_recipe(before.recipe.file)
    plan = whole_plan(recipe, before.named, reader, progress)
    broken = {each.name for each in before.result.patches if not each.state.is_fine} - {name}
    require_fine(plan, (each for each in plan.result.patches if each.name not in broken))
    position = position_of(plan, name)
    verdict = plan.result if is_judged else plan.judged
    result, path = verdict.patches[position], shown(plan.patches[position].path)
    notes = (*result.notes, *(f"`topstitch build` will stop at {each}" for each in result.errors))
    if len(recipe.bases) > 1:
        notes += ("the recipe's other bases were not tried; `topstitch check` does that",)
    is_new = all(patch.name != name for patch in before.patches)
    base = str(plan.base.reference)
    return WrittenPatch(str(recipe.file), name, path, is_new, base, result.files, notes), plan
