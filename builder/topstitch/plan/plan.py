"""Make the plan that every command starts from: open the base, and apply the patches in memory."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from topstitch.bases.published_copy import published_copies
from topstitch.bases.published_index import pinned_index
from topstitch.bases.reader import Base, BaseReader
from topstitch.edits.diff.edit import Diff
from topstitch.edits.stack import needed_by_last
from topstitch.errors import CheckError, InputError, Place, Problem, TopstitchError
from topstitch.oci.reference import ImageReference, parse_reference
from topstitch.plan.findings.judging import with_findings
from topstitch.plan.findings.package_users import with_package_users
from topstitch.plan.findings.second_copy import with_second_copies
from topstitch.plan.finishing import before_late_steps, finish
from topstitch.plan.locked_hunks import with_locked_hunks
from topstitch.plan.packages import prepare_image
from topstitch.plan.patching import (
    PatchedImage,
    PreparedImage,
    apply_patches,
    patch_results,
    without_packages,
)
from topstitch.plan.recipe_findings import with_package_findings, with_profile_findings
from topstitch.plan.run_steps import StepBuilder
from topstitch.plan.selection import select_patches
from topstitch.plan.server_settings.findings import ServerImage
from topstitch.plan.variables import refuse_unexpanded_variables
from topstitch.progress import SILENT, Progress
from topstitch.recipe.lock import Lock, LockedBase, LockedHunk, read_lock
from topstitch.recipe.lock_update import lock_with_base
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.results.build import LeftOut, Result
from topstitch.signatures.base import check_base_signature


@dataclass(frozen=True)
class Plan:
    """A recipe applied to one base, in memory. Nothing is written yet."""

    recipe: Recipe
    named: ImageReference  # The base as the recipe or the command line names it.
    lock: Lock  # As it was when the plan was made.
    base: Base
    patches: tuple[Patch, ...]
    platforms: tuple[PatchedImage, ...]
    left_out: tuple[LeftOut, ...]
    late_steps: StepBuilder  # Those with `after: patches`.
    reader: BaseReader
    frozen_entry: LockedBase | None = None  # With --locked: the lock's entry, kept as is.

    @property
    def result(self) -> Result:
        """The states of the patches and the changed packages, without findings."""
        patches = patch_results(self.patches, self.platforms)
        prepared_images = [each.prepared for each in self.platforms]
        return Result(
            str(self.recipe.file),
            str(self.base.reference),
            patches=patches,
            packages=tuple(
                dict.fromkeys(change for each in prepared_images for change in each.packages)
            ),
            left_out=self.left_out,
        )

    @cached_property
    def judged(self) -> Result:
        """The result with all findings added, which is the verdict on this recipe and base.

        Every command takes its answer from here, and adds no rule of its own.
        """
        recipe, allow = self.recipe, self.recipe.keys.allow
        result = with_findings(self.result, self.patches, self.platforms).allowing(allow)
        # Steps after the patches may compile for long, so they run only if nothing has failed.
        if self.late_steps.steps and not result.has_failure:
            images = self.finished
        else:
            images = tuple(before_late_steps(recipe, each) for each in self.platforms)
        result = with_package_users(result, self.platforms, images)
        result = with_second_copies(result, self.platforms, images)
        result = with_package_findings(result, recipe, images)
        return with_profile_findings(result, recipe, images, self._left_bases).allowing(allow)

    def _left_bases(self) -> Iterator[ServerImage]:
        """Open the locked bases that this base replaces, to compare their servers with its own.

        Bases of the same repository are preferred. There are none if the lock holds this base.
        """
        recipe, entries = self.recipe, () if self.lock.base(self.named) else self.lock.bases
        bases = [parse_reference(each.base, recipe.file.parent).at(each.digest) for each in entries]
        for base in [each for each in bases if each.name == self.named.name] or bases:
            with suppress(TopstitchError):  # It may be gone, as nightly images soon are.
                image = open_base(recipe, self.lock, base, self.reader).images.images[0]
                files = self.reader.files(image)
                yield ServerImage(image, files, without_packages(recipe, image, files).python)

    @cached_property
    def finished(self) -> tuple[PreparedImage, ...]:
        """Each platform's image with all its layers. This may build the steps after the patches."""
        return tuple(
            finish(self.recipe, self.patches, each, self.late_steps, self.reader)
            for each in self.platforms
        )

    def with_patches(self, patches: Sequence[Patch]) -> Self:
        """This plan with other patches applied to the same prepared images."""
        platforms = (apply_patches(each.prepared, patches, SILENT) for each in self.platforms)
        return replace(self, patches=tuple(patches), platforms=tuple(platforms))

    def needed_by(self, name: str) -> list[Patch] | None:
        """The earlier patches that the named patch needs in order to apply.

        None if the plan has no such patch, or it does not apply even with all of them.
        """
        names, prepared = [patch.name for patch in self.patches], self.platforms[0].prepared
        if name not in names:
            return None
        stack = [patch.edits for patch in self.patches[: names.index(name) + 1]]
        needed = needed_by_last(stack, prepared.files, prepared.python.locate)
        return None if needed is None else [self.patches[number] for number in needed]

    def applying(self) -> Self:
        """Return this plan if every patch applies. Otherwise raise, naming each that does not."""
        problems = [
            Problem("\n".join([f"{patch.name}: {patch.state}", *patch.notes]))
            for patch in self.result.patches
            if not patch.state.is_fine
        ]
        if problems:
            raise CheckError.of(problems)
        return self

    def sound(self) -> Self:
        """Return this plan if every patch applies and no finding is an error. Otherwise raise."""
        if errors := [each for each in self.applying().judged.all_findings if each.is_error]:
            remedy = "Correct it, or accept it with `allow`."
            raise CheckError.of([Problem(str(each), remedy) for each in errors])
        return self

    @property
    def hunks(self) -> tuple[LockedHunk, ...]:
        """The file and function in which each hunk applied, for the lock."""
        outcomes = (outcome for each in self.platforms for outcome in each.outcomes)
        locations = dict.fromkeys(
            location for outcome in outcomes for location in outcome.locations
        )
        return tuple(
            LockedHunk(
                file=each.file, hunk=each.hunk, function=each.function, twins=each.also_matched
            )
            for each in locations
        )

    @property
    def locked_base(self) -> LockedBase:
        """The lock's entry for this base: its digest, wheels and hunks."""
        return LockedBase(
            base=str(self.named),
            digest=self.base.images.digest,
            wheels=tuple(wheel for each in self.platforms for wheel in each.prepared.wheels),
            hunks=self.frozen_entry.hunks if self.frozen_entry else self.hunks,
        )

    def updated_lock(self) -> Lock:
        """The recipe's lock as it is now, with this base's entry."""
        return lock_with_base(self.recipe, self.locked_base)


def make_plan(
    recipe: Recipe,
    named: ImageReference,
    reader: BaseReader,
    progress: Progress,
    *,
    lock: Lock | None = None,
    locked: bool = False,
    building: bool = False,
) -> Plan:
    """Apply a recipe to a base. A base that the lock knows is read at its locked digest.

    `lock` is by default the one beside the recipe. With `locked`, it must already hold the base and
    its wheels. With `building`, the base's signature is checked, and Docker may build the `run`
    steps.
    """
    lock = lock or read_lock(recipe.lock_file)
    entry = lock.base(named)
    if locked and entry is None:
        raise InputError(
            f"the lock does not hold the base {named}",
            "Run `topstitch build` without --locked, and commit the lock.",
            Place(recipe.lock_file),
        )
    wanted = named.at(entry.digest) if entry else named
    base = open_base(recipe, lock, wanted, reader)
    if building:
        check_base_signature(recipe, base.location, progress)
    recipe.patches_for(named)  # Refuses a tag without a version before any layer is read.
    early, late = (
        StepBuilder(steps, building, reader.cache, progress)
        for steps in (recipe.keys.early_steps, recipe.keys.late_steps)
    )
    wheels = entry.wheels if entry else ()
    prepared_images = [
        prepare_image(recipe, each, early, wheels, locked, reader, progress)
        for each in base.images.images
    ]
    selected, left_out = select_patches(recipe, named, prepared_images, progress)
    elsewhere = [hunk for each in lock.bases for hunk in each.hunks]
    patches = with_locked_hunks(selected, entry.hunks if entry else (), elsewhere)
    if late.steps:
        patches = tuple(map(_with_sources_rebuilt, patches))
    refuse_unexpanded_variables(recipe, base.images.images[0].config, progress)
    for unused in left_out if building else ():
        progress.step(f"Leaving out {unused}")
    platforms = tuple(apply_patches(each, patches, progress) for each in prepared_images)
    frozen = entry if locked else None
    plan = Plan(recipe, named, lock, base, patches, platforms, left_out, late, reader, frozen)
    return plan if entry else _held_to_locked_bases(plan, reader)


def open_base(recipe: Recipe, lock: Lock, base: ImageReference, reader: BaseReader) -> Base:
    """Open a base with the lock's layer index, or from a published image if the base is gone."""
    index, copies = pinned_index(recipe, lock, base), published_copies(recipe, lock, base)
    return reader.open(base, recipe.platforms, index, copies)


def _held_to_locked_bases(plan: Plan, reader: BaseReader) -> Plan:
    """Bind a new base's hunks to the functions in which they apply on the locked bases.

    This is for hunks that the lock does not record yet. Their functions are found by planning each
    locked base.
    """
    known = [hunk for each in plan.lock.bases for hunk in each.hunks]
    if {each.hunk for each in plan.hunks} <= {each.hunk for each in known}:
        return plan
    for named in filter(plan.lock.base, plan.recipe.bases):
        with suppress(TopstitchError):  # It may be gone, as nightly images soon are.
            known += make_plan(plan.recipe, named, reader, SILENT, lock=plan.lock).hunks
    if not known or set(plan.hunks) <= set(known):
        return plan
    return plan.with_patches(with_locked_hunks(plan.patches, (), known))


def _with_sources_rebuilt(patch: Patch) -> Patch:
    """Mark a patch's diffs as followed by a `run` step that may compile their sources."""
    edits = (replace(e, is_rebuilt=True) if isinstance(e, Diff) else e for e in patch.edits)
    return replace(patch, edits=tuple(edits))
