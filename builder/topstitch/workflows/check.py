"""`topstitch check`: test whether a recipe's patches apply, without building."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from topstitch.arguments import StrPath, as_strings
from topstitch.bases.reader import BaseReader
from topstitch.errors import TopstitchError, os_errors_as_outside
from topstitch.oci.reference import ImageReference, parse_argument
from topstitch.plan.plan import Plan, make_plan
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import Recipe, load_recipes
from topstitch.results.build import Result
from topstitch.store.cache import Cache
from topstitch.tracking.releases import later_releases


@os_errors_as_outside()
def check(
    recipes: StrPath | Iterable[StrPath],
    *,
    bases: str | Sequence[str] = (),
    newer: bool = False,
    progress: Progress = SILENT,
) -> list[Result]:
    """Return the state of every patch on each base, by default the recipe's own. Writes nothing.

    With `newer`, each base is followed by the later releases of its family.
    """
    given = [parse_argument(base) for base in as_strings(bases)]
    reader = BaseReader(Cache.default(), progress)
    results: list[Result] = []
    for recipe in load_recipes(recipes):
        named = given or recipe.bases
        found, unlisted = _with_later(recipe, named, reader, progress) if newer else (named, {})
        for base in dict.fromkeys(found):
            result = check_base(recipe, base, reader, progress)
            results.append(replace(result, error=result.error or unlisted.get(base)))
    return results


def check_base(
    recipe: Recipe, named: ImageReference, reader: BaseReader, progress: Progress
) -> Result:
    """Check a recipe on one base. An error is returned in the result, not raised."""
    try:
        plan = make_plan(recipe, named, reader, progress)
        return _with_waiting(plan.judged, plan, reader)
    except TopstitchError as error:
        return Result(str(recipe.file), str(named), error=error)


def _with_waiting(result: Result, plan: Plan, reader: BaseReader) -> Result:
    """Mark the patches that fail because they need an earlier patch that failed.

    A plan on the recipe's own base shows which patches need which.
    """
    failed = [patch.name for patch in result.patches if not patch.state.is_fine]
    own = next((base for base in plan.recipe.bases if base != plan.named), None)
    if len(failed) < 2 or own is None:
        return result
    try:
        origin = make_plan(plan.recipe, own, reader, SILENT, lock=plan.lock)
    except TopstitchError:
        return result
    waits_on = {
        name: earlier.name
        for name in failed[1:]
        for earlier in origin.needed_by(name) or ()
        if earlier.name in failed
    }
    patches = (replace(patch, waits_on=waits_on.get(patch.name)) for patch in result.patches)
    return replace(result, patches=tuple(patches))


def _with_later(
    recipe: Recipe, named: list[ImageReference], reader: BaseReader, progress: Progress
) -> tuple[list[ImageReference], dict[ImageReference, TopstitchError]]:
    """Return each base followed by its later releases, and the errors from listing those."""
    as_named = {base.at(None): base for base in named}
    found, unlisted = [], {}
    for base in named:
        found.append(base)
        try:
            later = later_releases(recipe, base, reader)
        except TopstitchError as error:
            unlisted[base] = error
            continue
        tags = ", ".join(str(release.tag) for release in later)
        progress.step(f"Releases after {base.tag or 'latest'}: {tags or 'none'}")
        found += [as_named.get(release, release) for release in later]
    return found, unlisted
