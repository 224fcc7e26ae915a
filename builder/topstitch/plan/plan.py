"""The steps that every command starts with: base, files, edits."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from topstitch.bases.reader import Base, BaseReader
from topstitch.errors import CheckError, InputError, Place, Problem
from topstitch.oci.reference import ImageReference
from topstitch.plan.findings.judging import with_findings
from topstitch.plan.packages import prepare_python
from topstitch.plan.patching import Patched, apply_patches, patch_results
from topstitch.plan.run_steps import with_run_steps
from topstitch.progress import Progress
from topstitch.recipe.lock import Lock, LockedBase, read_lock
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe, tag_version
from topstitch.results.build import Result
from topstitch.signatures.base import check_base_signature


@dataclass(frozen=True)
class Plan:
    """A recipe applied to one base, in memory. Nothing is written yet."""

    recipe: Recipe
    named: ImageReference  # The base as the recipe or the command line names it.
    base: Base
    patches: tuple[Patch, ...]
    platforms: tuple[Patched, ...]

    @property
    def result(self) -> Result:
        patches = patch_results(self.patches, self.platforms)
        prepared_images = [each.prepared for each in self.platforms]
        return Result(
            str(self.recipe.file),
            str(self.base.reference),
            patches=patches,
            packages=tuple(
                dict.fromkeys(change for each in prepared_images for change in each.packages)
            ),
            unmet=tuple(dict.fromkeys(need for each in prepared_images for need in each.unmet)),
        )

    @cached_property
    def judged(self) -> Result:
        """The result with its findings, which take an analysis of the patched code."""
        return with_findings(self.result, self.patches, self.platforms)

    def applying(self) -> Self:
        """This plan, or an error that names each patch which does not apply."""
        problems = [
            Problem("\n".join([f"{patch.name}: {patch.state}", *patch.notes]))
            for patch in self.result.patches
            if not patch.state.is_fine
        ]
        if problems:
            raise CheckError.of(problems)
        return self

    @property
    def locked_base(self) -> LockedBase:
        wheels = tuple(wheel for each in self.platforms for wheel in each.prepared.wheels)
        return LockedBase(base=str(self.named), digest=self.base.images.digest, wheels=wheels)

    def updated_lock(self) -> Lock:
        """The recipe's lock as it is now, with this base's entry."""
        return read_lock(self.recipe.lock_file).with_base(self.locked_base, self.recipe.bases)


def make_plan(
    recipe: Recipe,
    named: ImageReference,
    reader: BaseReader,
    progress: Progress,
    *,
    locked: bool = False,
    building: bool = False,
) -> Plan:
    """A base that the lock knows is read at its locked digest.

    Only when `building` is the base's signature checked, and may Docker build the `run` steps.
    """
    entry = read_lock(recipe.lock_file).base(named)
    if locked and entry is None:
        raise InputError(
            f"the lock does not hold the base {named}",
            "Run `topstitch build` without --locked, and commit the lock.",
            Place(recipe.lock_file),
        )
    base = reader.open(named.at(entry.digest) if entry else named, recipe.platforms)
    if building:
        check_base_signature(recipe, base.reference, progress)
    patches = tuple(recipe.patches_for(named))
    if building:
        _point_out_surprises(recipe, named, patches, progress)
    platforms = []
    for image in base.images.images:
        if recipe.keys.run:
            image = with_run_steps(image, recipe.keys.run, building, reader.cache, progress)
        wheels = entry.wheels if entry else ()
        prepared = prepare_python(
            recipe, image, reader.files(image), wheels, locked, reader.cache, progress
        )
        platforms.append(apply_patches(prepared, patches, progress))
    return Plan(recipe, named, base, patches, tuple(platforms))


def _point_out_surprises(
    recipe: Recipe, named: ImageReference, patches: tuple[Patch, ...], progress: Progress
) -> None:
    chosen = {patch.name for patch in patches}
    for patch in recipe.patches:
        if patch.name not in chosen:
            progress.step(f"Leaving out {patch.name}: it is not for version {tag_version(named)}")
    for name, value in recipe.keys.config.env.items():
        if re.search(rf"\$\{{?{re.escape(name)}\b", value):
            progress.warn(f"${name} in config.env is not expanded; write the base's value out")
