"""`topstitch check`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from topstitch.bases.reader import BaseReader
from topstitch.errors import TopstitchError
from topstitch.oci.reference import ImageReference, parse_argument
from topstitch.plan.plan import make_plan
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import Recipe, StrPath, load_recipes
from topstitch.results.build import Result
from topstitch.tracking.releases import later_releases


def check(
    recipes: StrPath | Iterable[StrPath],
    *,
    bases: Sequence[str] = (),
    newer: bool = False,
    progress: Progress = SILENT,
) -> list[Result]:
    """The state of every patch on each base, by default the recipe's own. Writes nothing.

    With `newer`, each base is followed by the later releases of its family.
    """
    given = [parse_argument(base) for base in ([bases] if isinstance(bases, str) else bases)]
    reader = BaseReader(progress)
    results: list[Result] = []
    for recipe in load_recipes(recipes):
        named = given or recipe.bases
        found, unlisted = _with_later(recipe, named, progress) if newer else (named, {})
        for base in dict.fromkeys(found):
            result = check_base(recipe, base, reader, progress)
            results.append(replace(result, error=result.error or unlisted.get(base)))
    return results


def check_base(
    recipe: Recipe, named: ImageReference, reader: BaseReader, progress: Progress
) -> Result:
    try:
        return make_plan(recipe, named, reader, progress).result
    except TopstitchError as error:
        return Result(str(recipe.file), str(named), error=error)


def _with_later(
    recipe: Recipe, named: list[ImageReference], progress: Progress
) -> tuple[list[ImageReference], dict[ImageReference, TopstitchError]]:
    """Each base followed by its later releases, and why some have no list of them."""
    as_named = {base.at(None): base for base in named}
    found, unlisted = [], {}
    for base in named:
        found.append(base)
        try:
            later = later_releases(recipe, base, progress)
        except TopstitchError as error:
            unlisted[base] = error
            continue
        tags = ", ".join(str(release.tag) for release in later)
        progress.step(f"Releases after {base.tag or 'latest'}: {tags or 'none'}")
        found += [as_named.get(release, release) for release in later]
    return found, unlisted
