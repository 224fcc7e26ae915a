"""`topstitch status`: report whether each patch is still needed."""

from collections.abc import Iterable
from datetime import UTC, date, datetime

from topstitch.arguments import StrPath
from topstitch.bases.reader import BaseReader
from topstitch.errors import os_errors_as_outside
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipes
from topstitch.runners.settings import RunnerChoice
from topstitch.smoke.runners import LazyRunner
from topstitch.store.cache import Cache
from topstitch.tracking.advice import by_patch
from topstitch.tracking.results import RecipeStatus, Status
from topstitch.tracking.statuses import patch_status, recipe_status, with_cautions_for_other_bases
from topstitch.tracking.survey import PatchSurvey
from topstitch.tracking.tracker import Tracker
from topstitch.tracking.unused_patches import unused_patches


@os_errors_as_outside()
def status(
    recipes: StrPath | Iterable[StrPath],
    *,
    reproduce: bool = False,
    first_fixed: bool = False,
    today: date | None = None,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> Status:
    """Report each patch's upstream state, its presence in the base, and what to do about it.

    `reproduce` runs the reproducers on the unpatched bases, in Docker. `first_fixed` also
    searches the later releases for the first one without each bug. Writes only to the cache.
    """
    loaded = load_recipes(recipes)
    cache = Cache.default()
    reader, tracker = BaseReader(cache, progress), Tracker(cache, progress)
    day = today or datetime.now(UTC).date()
    reproduce = reproduce or first_fixed
    results: list[RecipeStatus] = []
    with LazyRunner(runner, reader, progress) as lazy_runner:
        for recipe in loaded:
            on_each_base = []
            for base in recipe.bases:
                survey = PatchSurvey(recipe, base, reader, lazy_runner, progress)
                patches = [
                    patch_status(patch, survey, tracker, day, reproduce, first_fixed)
                    for patch in survey.patches()
                ]
                on_each_base.append(recipe_status(recipe, survey, patches))
            results += with_cautions_for_other_bases(on_each_base)
    return Status(tuple(results), unused_patches(loaded), by_patch(results))
