"""An image on its way to being tested and published, or the reason why there is none."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

from topstitch.bases.reader import BaseReader
from topstitch.edits.outcome import State
from topstitch.errors import TopstitchError
from topstitch.oci.reference import ImageReference
from topstitch.plan.assembly import BuiltImages, assemble
from topstitch.plan.plan import Plan, make_plan
from topstitch.progress import Progress
from topstitch.recipe.lock import Publication
from topstitch.recipe.recipe import Recipe
from topstitch.results.build import Result


@dataclass(frozen=True)
class Candidate:
    """The image of one recipe on one base, with its result so far.

    Errors are recorded in the result, so that one candidate's error does not hide the others.
    """

    result: Result
    built: BuiltImages | None = None  # None once anything has failed.
    published: Publication | None = None  # The lock's record of publishing this digest.

    def with_result(self, result: Result) -> Self:
        """Return the candidate with a new result. If that is a failure, the image is dropped."""
        return replace(self, result=result, built=None if result.exit_code else self.built)

    def with_error(self, error: TopstitchError | OSError) -> Self:
        """Return the candidate as failed with this error."""
        return self.with_result(self.result.with_error(error))


def make_candidate(
    recipe: Recipe,
    named: ImageReference,
    reader: BaseReader,
    progress: Progress,
    *,
    locked: bool,
    planned: Callable[[Plan], None] | None = None,
) -> Candidate:
    """Plan the image, and assemble it unless a patch or a finding fails the check.

    `planned` is given the plan before that is judged, to begin what need not wait for the verdict.
    """
    result = Result(str(recipe.file), str(named))
    try:
        plan = make_plan(recipe, named, reader, progress, locked=locked, building=True)
        if planned:
            planned(plan)
        if (result := plan.judged).exit_code:
            return Candidate(result)
        for patch in result.patches:
            if patch.state is State.PRESENT:
                progress.warn(f"the base already holds {patch.name}")
        built, image = assemble(plan), recipe.destination.name
    except (TopstitchError, OSError) as error:
        return Candidate(result.with_error(error))
    result = replace(result, digest=built.images.digest, image=image, tags=built.tags)
    return Candidate(result, built, plan.lock.publication(image, built.images.digest))
