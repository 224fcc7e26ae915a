"""What becomes of each patch on each of a recipe's new bases."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile

from topstitch.authoring.rebase import Fate, Rebaser, Verdict
from topstitch.authoring.snapshot import LiveFiles
from topstitch.edits.outcome import State
from topstitch.errors import NotFoundError, OutsideError
from topstitch.oci.reference import ImageReference
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.workflows.authoring import conflicts_folder, live_files, whole_plan
from topstitch.workflows.bases import BaseReader
from topstitch.workflows.bump_targets import Move
from topstitch.workflows.plan import Plan


@dataclass(frozen=True)
class Judged:
    """One patch on one platform of one base."""

    move: Move
    verdict: Verdict


def judge_patches(
    recipe: Recipe,
    moves: Sequence[Move],
    plans: Sequence[Plan],
    reproduce: bool,
    reader: BaseReader,
    progress: Progress,
) -> dict[str, list[Judged]]:
    @cache
    def old_plan(old: ImageReference) -> Plan | None:
        try:
            return whole_plan(recipe, _as_locked(recipe, old), reader, progress)
        except NotFoundError:
            progress.warn(f"the old base {old} is gone, so nothing can be merged from it")
            return None

    rebaser = Rebaser(conflicts_folder(recipe))
    judged: dict[str, list[Judged]] = {patch.name: [] for patch in recipe.patches}
    for move, plan in zip(moves, plans, strict=True):

        def ancestors(patch: Patch, move: Move = move) -> Iterator[LiveFiles]:
            earlier = {each.name for each in takewhile(lambda p: p is not patch, recipe.patches)}
            for old in filter(None, map(old_plan, [move.old, *(each.old for each in moves)])):
                below = [each for each in old.patches if each.name in earlier]
                yield from (live_files(old, below, index) for index in range(len(old.platforms)))

        obsolete, remarks = _run_reproducers(plan, progress) if reproduce else (set(), {})
        needed = [patch for patch in plan.patches if patch.name not in obsolete]
        for platform in range(len(plan.platforms)):
            verdicts = rebaser.carry(needed, live_files(plan, (), platform), ancestors)
            verdicts |= dict.fromkeys(obsolete, Verdict(Fate.OBSOLETE))
            for name, verdict in verdicts.items():
                notes = (*verdict.notes, *remarks.get(name, ()))
                judged[name].append(Judged(move, replace(verdict, notes=notes)))
    return judged


def _as_locked(recipe: Recipe, old: ImageReference) -> ImageReference:
    """By the recipe's name where it has one, which finds the wheels that the lock holds."""
    return old.at(None) if old.at(None) in recipe.bases else old


def _run_reproducers(plan: Plan, progress: Progress) -> tuple[set[str], dict[str, list[str]]]:
    """The patches whose bug is gone, and a remark for each of the others."""
    patches = [
        patch
        for patch, result in zip(plan.patches, plan.result.patches, strict=True)
        if patch.reproducer and result.state is not State.PRESENT
    ]
    if not patches:
        return set(), {}
    # Imported here because Docker's client is slow to load.
    from topstitch.smoke.reproducers import Bug
    from topstitch.workflows.reproduction import reproduce_bugs

    try:
        runs = reproduce_bugs(plan, progress, patches)
    except OutsideError as error:
        reason = error.problems[0].message
        progress.warn(f"no reproducer was run, so no patch counts as obsolete: {reason}")
        return set(), {patch.name: [f"its reproducer was not run: {reason}"] for patch in patches}
    remarks = {
        Bug.SHOWS: "its reproducer still shows the bug",
        Bug.OTHER_FAILURE: "its reproducer fails in another way: {}",
        Bug.NOT_RUN: "its reproducer was not run: {}",
    }
    return {name for name, run in runs.items() if run.bug is Bug.GONE}, {
        name: [remarks[run.bug].format(run.run.reason)]
        for name, run in runs.items()
        if run.bug in remarks
    }
