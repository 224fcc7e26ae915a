"""An image on its way to being tested and published, or the reason why there is none."""

from dataclasses import dataclass, replace
from typing import Self

from topstitch.bases.reader import BaseReader
from topstitch.edits.outcome import State
from topstitch.errors import TopstitchError
from topstitch.oci.reference import ImageReference
from topstitch.plan.assembly import Built, assemble
from topstitch.plan.edit_rules import by_first_rules
from topstitch.plan.plan import Plan, make_plan
from topstitch.progress import SILENT, Progress
from topstitch.recipe.lock import Publication, read_lock
from topstitch.recipe.recipe import Recipe
from topstitch.results.build import Result


@dataclass(frozen=True)
class Candidate:
    """One recipe on one base. Errors go into the result, so that one does not hide the others."""

    result: Result
    built: Built | None = None  # None once anything has failed.
    published: Publication | None = None  # What the lock says of this very digest.

    def with_result(self, result: Result) -> Self:
        return replace(self, result=result, built=None if result.exit_code else self.built)

    def with_error(self, error: TopstitchError | OSError) -> Self:
        return self.with_result(self.result.with_error(error))


def make_candidate(
    recipe: Recipe, named: ImageReference, reader: BaseReader, progress: Progress, *, locked: bool
) -> Candidate:
    """Plan, assemble, and look for findings."""
    result = Result(str(recipe.file), str(named))
    try:
        plan = make_plan(recipe, named, reader, progress, locked=locked, building=True)
        plan = as_published(plan, reader, progress, locked=locked, building=True)
        if (result := plan.result).exit_code:
            return Candidate(result)
        for patch in result.patches:
            if patch.state is State.PRESENT:
                progress.warn(f"the base already holds {patch.name}")
        built, image = assemble(plan), recipe.destination.name
        result = judged_unless_published(plan, progress)
        published = read_lock(recipe.lock_file).publication(image, built.images.digest)
    except (TopstitchError, OSError) as error:
        return Candidate(result.with_error(error))
    if result.has_error_finding:
        return Candidate(result)
    result = replace(result, digest=built.images.digest, image=image, tags=built.tags)
    return Candidate(result, built, published)


def judged_unless_published(plan: Plan, progress: Progress) -> Result:
    """With its findings, which only warn where the lock records the plan's digest."""
    result, image = plan.judged, plan.recipe.destination.name
    if not result.has_error_finding or plan.result.exit_code:
        return result
    if not read_lock(plan.recipe.lock_file).publication(image, assemble(plan).images.digest):
        return result
    progress.warn("this digest is published already, so its findings do not stop it")
    return result.with_errors_as_warnings()


def as_published(
    plan: Plan, reader: BaseReader, progress: Progress, *, locked: bool, building: bool
) -> Plan:
    """The same plan, unless only the looser rules of release 0.1.0 give a published digest."""
    recipe, base = plan.recipe, str(plan.base.reference)
    published = [each for each in read_lock(recipe.lock_file).published if each.base == base]
    digests = {each.digest for each in published}
    if not any(each.gate == 1 for each in published):
        return plan
    if not plan.result.exit_code and (
        tuple(map(by_first_rules, plan.patches)) == plan.patches
        or assemble(plan).images.digest in digests
    ):
        return plan
    first = make_plan(
        recipe, plan.named, reader, SILENT, locked=locked, building=building, first_rules=True
    )
    if first.result.exit_code or assemble(first).images.digest not in digests:
        return plan
    progress.warn("this digest is published already, so its patches match as in release 0.1.0")
    for now, then in zip(plan.result.patches, first.result.patches, strict=True):
        if now != then:
            progress.warn("\n".join([f"in a new image {now.name} is {now.state}", *now.notes]))
    return first
