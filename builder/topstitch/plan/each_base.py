"""Run one job for every recipe and base, so that one failure does not hide the others."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from topstitch.bases.reader import BaseReader
from topstitch.edits.outcome import State
from topstitch.errors import OutsideError, TopstitchError
from topstitch.oci.reference import ImageReference
from topstitch.plan.assembly import Built, assemble
from topstitch.plan.plan import Plan, make_plan
from topstitch.progress import Progress
from topstitch.recipe.lock import Lock, read_lock
from topstitch.recipe.recipe import Recipe
from topstitch.results.build import Result

# Takes the result so far and yields it again after each stage, so an error loses none of it.
Stages = Callable[[Built, Result], Iterable[Result]]


def build_each(
    recipes: Iterable[Recipe], stages: Stages, locked: bool, progress: Progress
) -> list[Result]:
    reader = BaseReader(progress)
    return [
        _build_one(recipe, named, stages, reader, locked, progress)
        for recipe in recipes
        for named in recipe.bases
    ]


def lock_with_base(plan: Plan) -> Lock:
    return read_lock(plan.recipe.lock_file).with_base(plan.locked_base, plan.recipe.bases)


def _build_one(
    recipe: Recipe,
    named: ImageReference,
    stages: Stages,
    reader: BaseReader,
    locked: bool,
    progress: Progress,
) -> Result:
    result = Result(str(recipe.file), str(named))
    try:
        plan = make_plan(recipe, named, reader, progress, locked=locked, building=True)
        result = plan.result
        if result.exit_code:
            return result
        for patch in result.patches:
            if patch.state is State.PRESENT:
                progress.warn(f"the base already holds {patch.name}")
        built = assemble(plan)
        image = recipe.destination.name
        result = replace(result, digest=built.images.digest, image=image, tags=built.tags)
        for later in stages(built, result):
            result = later
    except TopstitchError as error:
        return replace(result, error=error)
    except OSError as failure:
        return replace(result, error=OutsideError.from_os(failure))
    return result
