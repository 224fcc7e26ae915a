"""Sum up a patch's verdicts on every base as one action, with its reason."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from topstitch.authoring.bump.results import BumpAction, BumpedPatch
from topstitch.authoring.bump.targets import BaseMove
from topstitch.authoring.bump.verdicts import CarriedResult
from topstitch.authoring.conflict_tree import Conflict
from topstitch.authoring.patch_files import shown
from topstitch.authoring.rebase_result import RebaseResult, RebaseState
from topstitch.authoring.work_tree import tree_path
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe, tag_version
from topstitch.secrets import without_credentials

RETIRED = "you asked for that"
_WHY_DROPPED = {
    RebaseState.RETIRED: RETIRED,
    RebaseState.PRESENT: "the base holds the change",
    RebaseState.ABSORBED: "after a merge with the base, nothing is left of it",
    RebaseState.OBSOLETE: "its reproducer passes without it",
}
# From this share of its new lines on, a patch with a conflict is likely to have landed upstream.
_MOSTLY_HELD = 0.4


def patch_report(
    uses: Sequence[tuple[Recipe, Patch, Sequence[BaseMove]]],
    carried: Sequence[CarriedResult],
    retired: bool,
) -> BumpedPatch:
    """Build a patch's report from its verdicts on all bases.

    `uses` has each recipe that lists the patch, with the patch and the recipe's moves. `retired`
    says that the user asked to drop it.
    """
    patch = uses[0][1]
    notes = [note for each in carried for note in each.verdict.notes]
    notes += (note for use in uses for note in _left_behind(*use)) if carried else ()
    report = BumpedPatch(
        patch.name,
        *_action(carried, retired),
        notes=tuple(dict.fromkeys(notes)),
        upstream=tuple(map(without_credentials, patch.upstream)),
        findings=tuple(dict.fromkeys(finding for each in carried for finding in each.findings)),
        path=shown(patch.path),
        recipes=tuple(dict.fromkeys(str(recipe.file) for recipe, _, _ in uses)),
    )
    if not (conflicts := conflicts_to_show(carried)):
        return report
    first, *further = conflicts
    hints = _hints(patch, carried, conflicts) if report.action is BumpAction.CONFLICT else []
    return replace(
        report,
        notes=(*hints, *report.notes),
        work_tree=shown(first.folder),
        conflicts=tuple(map(tree_path, first.files)),
        further_work_trees=tuple(shown(each.folder) for each in further),
    )


def conflicts_to_show(carried: Sequence[CarriedResult]) -> list[Conflict]:
    """Choose the conflicts for which a patch gets work trees in this run.

    A conflict that shares overlapping lines with a chosen one is held back, and takes that one's
    resolution in the next run. A patch that applies but would not work gets at most one work tree,
    for its correction.
    """
    conflicts = [conflict for each in carried for conflict in each.verdict.conflicts]
    if not any(
        each.verdict.state in (RebaseState.CONFLICT, RebaseState.WAITING) for each in carried
    ):
        trees = [each.verdict.correction for each in carried if _is_unfit(each)]
        return [tree for tree in trees if tree][:1]
    chosen: dict[str, Conflict] = {}
    for conflict in conflicts:
        others = (other.merged.overlaps for other in chosen.values())
        if all(conflict.merged.overlaps.isdisjoint(other) for other in others):
            chosen.setdefault(conflict.folder.name, conflict)
    return list(chosen.values())


def _action(carried: Sequence[CarriedResult], retired: bool) -> tuple[BumpAction, str]:
    """The action that sums up a patch's verdicts, and its reason."""
    verdicts = [each.verdict for each in carried]
    states = {verdict.state for verdict in verdicts}
    if retired:
        return BumpAction.DROPPED, RETIRED
    if not carried:
        return BumpAction.UNUSED, "its `versions` leave out every base, so it was not tried"
    if failed := [each for each in carried if each.verdict.state is RebaseState.CONFLICT]:
        return BumpAction.CONFLICT, f"it does not fit {_bases_of(failed)}"
    if earlier := next((verdict.waits_on for verdict in verdicts if verdict.waits_on), None):
        return BumpAction.WAITING, f"it waits on {earlier}"
    if unfit := list(filter(_is_unfit, carried)):
        return BumpAction.UNFIT, f"it applies to {_bases_of(unfit)}, but would not work there"
    if RebaseState.APPLIES in states and states <= {RebaseState.APPLIES, RebaseState.PRESENT}:
        return BumpAction.KEPT, "it applies"
    if states <= _WHY_DROPPED.keys():
        reasons = (why for state, why in _WHY_DROPPED.items() if state in states)
        return BumpAction.DROPPED, "; ".join(reasons)
    if RebaseState.REBASED not in states:
        return BumpAction.LIMITED, "only some of the bases need it"
    return BumpAction.REBASED, _how_rebased(verdicts)


def _how_rebased(verdicts: Sequence[RebaseResult]) -> str:
    """Say what it took to rebase a patch, on the base where that was most."""
    if any(verdict.is_corrected for verdict in verdicts):
        return "with your correction"
    if any(verdict.resolved_in for verdict in verdicts):
        return "with your resolution of the conflict"
    if any(verdict.is_refitted for verdict in verdicts):
        return "it needed fuzz, and is now exact"
    return "by a three-way merge"


def _is_unfit(carried: CarriedResult) -> bool:
    """Whether the patch has an error among its findings on this base."""
    return any(finding.is_error for finding in carried.findings)


def _bases_of(carried: Iterable[CarriedResult]) -> str:
    """Join the names of the bases in these results, for a message."""
    return ", ".join(dict.fromkeys(each.move.named.tag or each.move.written for each in carried))


def _hints(
    patch: Patch, carried: Sequence[CarriedResult], conflicts: Sequence[Conflict]
) -> list[str]:
    """Hints for a conflict: that upstream may have taken the patch, or that it waits on another."""
    hints = []
    added = held = 0
    for merge in (conflict.merge for conflict in conflicts):
        for name in merge.after:
            before, after, onto = (
                set(map(bytes.strip, file.data.splitlines())) if file else set()
                for file in merge.versions(name)
            )
            added, held = added + len(after - before), held + len((after - before) & onto)
    if held >= _MOSTLY_HELD * added > 0:
        hints.append(
            f"the base has {held} of its {added} new lines; "
            f"if upstream took it, add --drop {patch.name}"
        )
    if earlier := next((each.verdict.waits_on for each in carried if each.verdict.waits_on), None):
        hints.append(f"its other files wait on {earlier}")
    return hints


def _left_behind(recipe: Recipe, patch: Patch, moves: Sequence[BaseMove]) -> list[str]:
    """A note for each base that had the patch and moves out of its `versions`."""
    versions = next(entry.versions for entry in recipe.entries if entry.patch is patch)
    if versions is None:
        return []
    return [
        f"its `versions` leave out {move.named.tag}, which does not get it"
        for named, move in zip(recipe.bases, moves, strict=True)
        if patch not in recipe.patches_for(move.named)
        and tag_version(named)
        and patch in recipe.patches_for(named)
    ]
