"""Write a backport into the project: its patches, with their origins and the reproducer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from topstitch.authoring.backport.attempt import Attempt, Step
from topstitch.authoring.backport.proof import FOLDER, Proof, TestEvidence
from topstitch.authoring.backport.search import Stack
from topstitch.authoring.diffs import NewDiff
from topstitch.authoring.patch_files import (
    definition_of,
    describe_patch,
    new_patch_folder,
    shown,
    write_new_patch,
)
from topstitch.authoring.refreshing import refresh_patch
from topstitch.authoring.steps import WrittenPatch
from topstitch.authoring.yaml_text import YamlText
from topstitch.errors import InputError
from topstitch.files.transaction import Transaction
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe, load_recipe
from topstitch.results.findings import Finding
from topstitch.tracking.follow_ups import FollowUp
from topstitch.tracking.vendoring import UpstreamChange


@dataclass(frozen=True)
class Prerequisite:
    """An earlier commit that was added as a patch of its own."""

    name: str
    path: str
    commit: str
    title: str
    size: str
    step: Step | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class AddedPatch(WrittenPatch):
    """What `add` returns."""

    step: Step | None = None
    findings: tuple[Finding, ...] = ()  # Warnings, and what `allow` accepted.
    prerequisites: tuple[Prerequisite, ...] = ()
    tests: tuple[TestEvidence, ...] | None = None  # None if they were not asked for.
    follow_ups: tuple[FollowUp, ...] = ()


def added_patch(written: WrittenPatch, stack: Stack, position: int) -> AddedPatch:
    """Describe the patch made of a stack's last change, with the findings from `position` up."""
    assert stack.plan
    fix, results = stack.attempts[-1], stack.plan.judged.patches[position:]
    commits = "1 commit" if fix.change.commits == 1 else f"{fix.change.commits} commits"
    notes = (f"{fix.change.title} ({commits})", *fix.notes, *written.notes)
    findings = tuple(finding for each in results for finding in each.findings)
    return AddedPatch(**vars(replace(written, notes=notes)), step=fix.step, findings=findings)


def made_earlier(
    recipe: Recipe, change: UpstreamChange, name: str | None, update: bool
) -> Patch | None:
    """Find the recipe's patch that was made from the same upstream source.

    Raises an error if there is one and `update` is false, if there is none and `update` is true, or
    if another patch has the new patch's name.
    """

    def is_it(patch: Patch) -> bool:
        """Whether a patch came from this change's repository, with its name, ref or commit."""
        origin = patch.origin
        if origin is None or origin.repository != change.clone.url:
            return False
        return patch.name == name or origin.ref == change.source.ref or origin.commit == change.end

    found = next(filter(is_it, recipe.patches), None)
    if found and not update:
        remedy = "To replace its edits with what the source holds now, add --update."
        raise InputError(f"the recipe has this change already, as {found.name}", remedy)
    if not found and update:
        raise InputError("no patch of the recipe was made from this source", "Leave out --update.")
    if not found and any(patch.name == (name or change.name) for patch in recipe.patches):
        raise InputError(f"the recipe has another {name or change.name}", "Choose one with --name.")
    return found


def write_stack(
    changes: Transaction, recipe: Recipe, stack: Stack, allow: Sequence[str], proof: Proof
) -> tuple[Prerequisite, ...]:
    """Write each commit of a stack as a new patch at the recipe's end. Returns all but the fix."""
    written: list[Prerequisite] = []
    for each in stack.attempts:
        recipe = load_recipe(recipe.file) if written else recipe
        folder, change = new_patch_folder(recipe, each.name), each.change
        keys = {**_origin_keys(change), "allow": _used(allow, each, stack)}
        if reproducer := proof.reproducer(each.name):
            keys["reproducer"] = reproducer
            _write_tests(changes, folder, proof)
        write_new_patch(changes, recipe, folder, each.merged.diffs, keys)
        facts = change.end, change.title, str(change.size), each.step, each.merged.notes
        written.append(Prerequisite(each.name, shown(folder), *facts))
    return tuple(written[:-1])


def update_patch(
    changes: Transaction,
    plan: Plan,
    position: int,
    stack: Stack,
    allow: Sequence[str],
    proof: Proof,
    progress: Progress,
) -> list[Path]:
    """Replace a patch's edits with the stack's one change. Returns the work trees that it used."""
    old, (new,) = plan.patches[position], stack.attempts
    rewrite = dict.fromkeys(range(len(old.edits)), tuple[NewDiff, ...]()) | {0: new.merged.diffs}
    used = refresh_patch(changes, plan, position, rewrite, progress)
    change, ref = new.change, new.change.source.ref
    text = YamlText.read(definition_of(old.path)).with_text("origin", 0, change.end, "commit")
    # With --name, the source may be another one, such as the pull request that replaced it.
    old_ref = old.origin and old.origin.ref
    if ref != old_ref and (old_ref or not change.end.startswith(ref)):
        text = text.with_text("origin", 0, ref, "ref")
    for entry in _used([each for each in allow if each not in old.allow], new, stack):
        text = text.with_inserted("allow", len(text.items("allow")), entry)
    reproducer = proof.reproducer(new.name)
    if reproducer and (old.reproducer is None or old.reproducer.pytest):
        text = text.with_mapping("reproducer", reproducer)
        for file in (old.path / FOLDER).rglob("*"):
            if file.is_file():
                changes.update(file, file.read_bytes)
        _write_tests(changes, old.path, proof)
    changes.write(text.file, text.to_bytes())
    if ref != old_ref and change.url:
        describe_patch(changes, old, None, [change.url])
    return used


def _origin_keys(change: UpstreamChange) -> dict[str, object]:
    """The `summary`, `upstream` and `origin` keys of patch.yaml for a change."""
    origin = {"repository": change.clone.url, "commit": change.end}
    if not change.end.startswith(change.source.ref):
        origin["ref"] = change.source.ref
    return {"summary": change.title, "upstream": change.url and [change.url], "origin": origin}


def _used(allow: Sequence[str], attempt: Attempt, stack: Stack) -> list[str]:
    """The `allow` entries that accept at least one of this patch's findings."""
    results = stack.plan.judged.patches if stack.plan else ()
    findings = [each for it in results if it.name == attempt.name for each in it.findings]
    plain = [Finding(it.severity, it.kind, it.file, it.line, it.message) for it in findings]
    return [entry for entry in allow if any(each.under([entry]).allowed for each in plain)]


def _write_tests(changes: Transaction, folder: Path, proof: Proof) -> None:
    """Write the files of a fix's tests into the patch's folder."""
    changes.write_all({folder / FOLDER / path: data for path, data in proof.files.items()})
