"""`topstitch add`: turn an upstream change into a patch of a recipe."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from topstitch.arguments import StrPath, as_strings
from topstitch.authoring.backport.proof import Proof, prove
from topstitch.authoring.backport.refusal import working_stack
from topstitch.authoring.backport.search import Backport
from topstitch.authoring.backport.upstream_code import patch_to_parent
from topstitch.authoring.backport.upstream_tests import upstream_tests
from topstitch.authoring.backport.writing import (
    AddedPatch,
    Prerequisite,
    added_patch,
    made_earlier,
    update_patch,
    write_stack,
)
from topstitch.authoring.diffs import NewDiff
from topstitch.authoring.local_changes import require_no_local_changes
from topstitch.authoring.patch_files import new_patch_folder
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.steps import (
    clear_conflicts,
    conflicts_folder,
    live_files,
    position_of,
    proven_patch,
    whole_plan,
)
from topstitch.bases.reader import BaseReader
from topstitch.edits.diff.edit import Diff
from topstitch.errors import InputError, os_errors_as_outside
from topstitch.files.transaction import all_or_nothing
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe_to_change
from topstitch.runners.settings import RunnerChoice
from topstitch.smoke.runners import LazyRunner
from topstitch.store.cache import Cache
from topstitch.tracking.vendoring import fetch_change, later_fixes, parse_source


@os_errors_as_outside()
def add(
    recipe: StrPath,
    source: str,
    *,
    name: str | None = None,
    root: str | None = None,
    exclude: str | Sequence[str] = (),
    base: str | None = None,
    update: bool = False,
    discard: bool = False,
    with_prerequisites: bool = False,
    allow: str | Sequence[str] = (),
    tests: bool = False,
    test_tools: str | Sequence[str] = (),
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> AddedPatch:
    """Copy a pull request, a commit or a range into the project, as the recipe's last patch.

    A change that does not apply as it is gets backported. `with_prerequisites` also takes the
    earlier commits that it needs, `allow` accepts findings, and `tests` makes its own tests its
    reproducer. With `update`, it replaces the edits of the patch that was made from the same
    source, unless that would lose changes made to it since; `discard` gives those up.
    """
    exclude, allow, test_tools = as_strings(exclude), as_strings(allow), as_strings(test_tools)
    _refuse_option_clashes(update, discard, with_prerequisites, tests, bool(test_tools))
    loaded, reader = load_recipe_to_change(recipe), BaseReader(Cache.default(), progress)
    named = loaded.bases[loaded.base_index(base) if base else 0]
    change = fetch_change(parse_source(source), reader.cache, progress)
    old = made_earlier(loaded, change, name, update)
    name = old.name if old else new_patch_folder(loaded, name or change.name).name
    plan = whole_plan(loaded, named, reader, progress)
    position = position_of(plan, name, must_apply=False) if old else len(plan.patches)
    below = plan.patches[:position]
    if old and not discard:
        resolutions = Resolutions(conflicts_folder(loaded))
        require_no_local_changes(old, change, live_files(plan, below), resolutions)
    if old and isinstance(first := old.edits[0], Diff):
        root, exclude, allow = root or first.root, exclude or first.exclude, [*old.allow, *allow]

    diff = NewDiff(change.diff(), root, tuple(exclude))
    backport = Backport(name, change, diff, plan, below, allow)
    stack = working_stack(backport, with_prerequisites, progress)
    assert stack.plan
    proof = Proof()
    if tests:
        its_tests = upstream_tests(change)
        to_parent = partial(patch_to_parent, change, diff, live_files(plan, below))
        with LazyRunner(runner, reader, progress) as chosen:
            proof = prove(stack.plan, position, its_tests, test_tools, to_parent, chosen, progress)
    changes_taken = [each.change for each in stack.attempts]
    follow_ups = later_fixes(changes_taken, loaded.patches, progress)

    used = [tree for each in stack.attempts for tree in each.merged.resolved_in]
    prerequisites: tuple[Prerequisite, ...] = ()
    with all_or_nothing(loaded.file.parent, loaded.checksums) as changes:
        if old:
            used += update_patch(changes, plan, position, stack, allow, proof, progress)
        else:
            prerequisites = write_stack(changes, loaded, stack, allow, proof)
        written, _ = proven_patch(plan, name, reader, progress, is_judged=not old)
    clear_conflicts(loaded, used)
    added = added_patch(written, stack, position)
    evidence = proof.tests if tests else None
    return replace(added, prerequisites=prerequisites, tests=evidence, follow_ups=follow_ups)


def _refuse_option_clashes(
    update: bool, discard: bool, with_prerequisites: bool, tests: bool, test_tools: bool
) -> None:
    """Raise if an option lacks the one that it goes with, or two exclude each other."""
    if discard and not update:
        raise InputError("--discard goes with --update", "Add --update, or leave it out.")
    if test_tools and not tests:
        raise InputError("--test-tool goes with --tests", "Add --tests, or leave it out.")
    if with_prerequisites and update:
        remedy = "Take the patch out of the recipe, and add it anew with --with-prerequisites."
        raise InputError("--update cannot put other patches below this one", remedy)
