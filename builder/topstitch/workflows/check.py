"""`topstitch check`."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from topstitch.errors import InputError, TopstitchError
from topstitch.oci.reference import ImageReference, parse_reference
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import Recipe, StrPath, load_recipes
from topstitch.workflows.bases import BaseReader
from topstitch.workflows.plan import make_plan
from topstitch.workflows.results import Result


def check(
    recipes: StrPath | Iterable[StrPath],
    *,
    bases: Sequence[str] = (),
    progress: Progress = SILENT,
) -> list[Result]:
    """The state of every patch on each base, by default the recipe's own. Writes nothing."""
    given = [parse_argument(base) for base in bases]
    reader = BaseReader(progress)
    return [
        check_base(recipe, named, reader, progress)
        for recipe in load_recipes(recipes)
        for named in given or recipe.bases
    ]


def check_base(
    recipe: Recipe, named: ImageReference, reader: BaseReader, progress: Progress
) -> Result:
    try:
        return make_plan(recipe, named, reader, progress).result
    except TopstitchError as error:
        return Result(str(recipe.file), str(named), error=error)


def parse_argument(image: str) -> ImageReference:
    """An image named on the command line, where paths start at the working folder."""
    try:
        return parse_reference(image, Path())
    except ValueError as error:
        raise InputError(f"{image!r} does not name an image: {error}") from None
