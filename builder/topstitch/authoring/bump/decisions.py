"""From a patch's verdicts on every base to one decision about its files and its entry."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from topstitch.authoring.bump.results import BumpAction, BumpedPatch
from topstitch.authoring.bump.targets import Move
from topstitch.authoring.bump.verdicts import Judged
from topstitch.authoring.conflict_tree import Conflict
from topstitch.authoring.patch_files import numbered, shown
from topstitch.authoring.rebase import RebaseState, Rewrite
from topstitch.authoring.version_ranges import separating_range
from topstitch.authoring.work_tree import tree_path
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe, tag_version
from topstitch.recipe.sharing import Neighbours
from topstitch.secrets import without_credentials

_WHY_DROPPED = {
    RebaseState.PRESENT: "the base holds the change",
    RebaseState.ABSORBED: "after a merge with the base, nothing is left of it",
    RebaseState.OBSOLETE: "its reproducer passes without it",
}


@dataclass(frozen=True)
class Form:
    """The patch as some of the bases need it: one entry of the new recipe."""

    path: Path  # Other than the patch's own for a copy.
    rewrite: Rewrite
    versions: str = ""  # Narrows the entry's own.


@dataclass(frozen=True)
class Decision:
    patch: Patch
    report: BumpedPatch
    forms: tuple[Form, ...] = ()
    conflicts: tuple[Conflict, ...] = ()
    is_shared: bool = False

    @property
    def changes_nothing(self) -> bool:
        return self.forms == (Form(self.patch.path, {}),)


def decide(
    recipe: Recipe,
    patch: Patch,
    moves: Sequence[Move],
    judged: Sequence[Judged],
    neighbours: Neighbours,
) -> Decision:
    notes = tuple(dict.fromkeys(note for each in judged for note in each.verdict.notes))
    notes += _left_behind(recipe, patch, moves) if judged else ()
    links = tuple(map(without_credentials, patch.upstream))
    findings = tuple(dict.fromkeys(finding for each in judged for finding in each.findings))
    kept = BumpedPatch(patch.name, BumpAction.KEPT, "it applies", notes, links, findings=findings)
    as_it_is = (Form(patch.path, {}),)
    states = {each.verdict.state for each in judged}
    if not judged:
        reason = "its `versions` leave out every base, so it was not tried"
        return Decision(patch, replace(kept, action=BumpAction.UNUSED, reason=reason), as_it_is)
    if states & {RebaseState.CONFLICT, RebaseState.WAITING}:
        return _unsettled(patch, kept, judged)
    if unfit := [each for each in judged if any(finding.is_error for finding in each.findings)]:
        reason = f"it applies to {_name_of(unfit[0].move)}, but would not work there"
        return Decision(patch, replace(kept, action=BumpAction.UNFIT, reason=reason))
    if RebaseState.APPLIES in states and states <= {RebaseState.APPLIES, RebaseState.PRESENT}:
        return Decision(patch, kept, as_it_is)
    users = neighbours.users_of(patch.path, patch.name)
    if users:
        note = f"its files stay as they are, for {', '.join(user.name for user in users)}"
        kept = replace(kept, notes=(*notes, note))
    if states <= _WHY_DROPPED.keys():
        reason = "; ".join(why for state, why in _WHY_DROPPED.items() if state in states)
        dropped = replace(kept, action=BumpAction.DROPPED, reason=reason)
        return Decision(patch, dropped, is_shared=bool(users))
    return _reshaped(recipe, patch, kept, judged, bool(users), neighbours)


def _left_behind(recipe: Recipe, patch: Patch, moves: Sequence[Move]) -> tuple[str, ...]:
    """A note for each base that had the patch and moves out of its `versions`."""
    return tuple(
        f"its `versions` leave out {move.named.tag}, which does not get it"
        for named, move in zip(recipe.bases, moves, strict=True)
        if patch not in recipe.patches_for(move.named)
        and tag_version(named)
        and patch in recipe.patches_for(named)
    )


def _unsettled(patch: Patch, report: BumpedPatch, judged: Sequence[Judged]) -> Decision:
    failed = [each for each in judged if each.verdict.state is RebaseState.CONFLICT]
    if not failed:
        earlier = next(each.verdict.waits_on for each in judged if each.verdict.waits_on)
        reason = f"it waits on {earlier}"
        return Decision(patch, replace(report, action=BumpAction.WAITING, reason=reason, notes=()))
    first = next((each for each in failed if each.verdict.conflicts), failed[0])
    reason = f"it does not fit {_name_of(first.move)}"
    report = replace(report, action=BumpAction.CONFLICT, reason=reason)
    if not first.verdict.conflicts:
        return Decision(patch, report)
    conflict, *further = first.verdict.conflicts
    report = replace(
        report,
        work_tree=shown(conflict.folder),
        conflicts=tuple(map(tree_path, conflict.files)),
        further_work_trees=tuple(shown(each.folder) for each in further),
    )
    return Decision(patch, report, conflicts=(conflict, *further))


def _name_of(move: Move) -> str:
    return move.named.tag or move.written


def _reshaped(
    recipe: Recipe,
    patch: Patch,
    report: BumpedPatch,
    judged: Sequence[Judged],
    is_shared: bool,
    neighbours: Neighbours,
) -> Decision:
    """Rebase it; where the bases disagree, give each its own form by `versions`."""
    wanted = [_form_wanted(each, judged) for each in judged]
    rewrites = [r for index, r in enumerate(wanted) if r is not None and r not in wanted[:index]]
    forms: list[Form] = []
    notes = list(report.notes)
    for rewrite in sorted(rewrites, key=bool):
        inside = [each.move for each, its in zip(judged, wanted, strict=True) if its == rewrite]
        outside = [each.move for each, its in zip(judged, wanted, strict=True) if its != rewrite]
        sides = ([tag_version(move.named) for move in side] for side in (inside, outside))
        versions = separating_range(*sides) if outside else ""
        if versions is None:
            reason = "bases or platforms of the same version need different forms of it"
            note = "Give each its own recipe, or correct the patch so that it fits all."
            return Decision(
                patch, replace(report, action=BumpAction.CONFLICT, reason=reason, notes=(note,))
            )
        path = patch.path
        if rewrite and (forms or is_shared):
            suffix = tag_version(inside[0].named) or recipe.name
            path = _copy_path(recipe, patch, suffix, forms, neighbours)
        forms.append(Form(path, rewrite, versions))
        if versions or path != patch.path:
            notes.append(f"the recipe lists {path.name}{versions and f' for {versions}'}")
    if not any(rewrites):
        action, reason = BumpAction.LIMITED, "only some of the bases need it"
    elif any(each.verdict.resolved_in for each in judged):
        action, reason = BumpAction.REBASED, "with your resolution of the conflict"
    elif any(each.verdict.is_refitted for each in judged):
        action, reason = BumpAction.REBASED, "it needed fuzz, and is now exact"
    else:
        action, reason = BumpAction.REBASED, "by a three-way merge"
    report = replace(report, action=action, reason=reason, notes=tuple(notes))
    return Decision(patch, report, tuple(forms), is_shared=is_shared)


def _form_wanted(each: Judged, judged: Sequence[Judged]) -> Rewrite | None:
    """None where the patch must be left out. A base that holds it can bear the unchanged form."""
    state = each.verdict.state
    is_kept = any(other.verdict.state is RebaseState.APPLIES for other in judged)
    return (
        {}
        if state is RebaseState.APPLIES or (state is RebaseState.PRESENT and is_kept)
        else each.verdict.rewrite
    )


def _copy_path(
    recipe: Recipe, patch: Patch, version: str, taken: Sequence[Form], neighbours: Neighbours
) -> Path:
    """Beside the patch, or in a subfolder where a glob would list the copy too."""
    extension = "" if patch.path.is_dir() else patch.path.suffix
    stem, _, ending = patch.name.rpartition("-")
    is_copy = stem and ending in map(tag_version, recipe.bases)
    name, folder = f"{stem if is_copy else patch.name}-{version}", patch.path.parent
    if is_copy and folder.name == ending:
        folder = folder.with_name(version)
    while neighbours.is_globbed(folder / f"{name}{extension}"):
        folder /= version
    paths = (folder / f"{each}{extension}" for each in numbered(name))
    return next(p for p in paths if not p.exists() and all(p != form.path for form in taken))
