"""`topstitch status`: report whether each patch is still needed."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime

from topstitch.arguments import StrPath
from topstitch.bases.reader import BaseReader
from topstitch.errors import os_errors_as_outside
from topstitch.progress import SILENT, Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe, load_recipes
from topstitch.runners.settings import RunnerChoice
from topstitch.secrets import without_credentials
from topstitch.smoke.runners import LazyRunner
from topstitch.store.cache import Cache
from topstitch.tracking.advice import advise, by_patch
from topstitch.tracking.age import day_added
from topstitch.tracking.follow_ups import carried_by
from topstitch.tracking.results import Advice, PatchStatus, RecipeStatus, Status
from topstitch.tracking.survey import PatchSurvey
from topstitch.tracking.tracker import Tracker
from topstitch.tracking.unused_patches import patch_file, unused_patches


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
                    _patch_status(patch, survey, tracker, day, reproduce, first_fixed)
                    for patch in survey.patches()
                ]
                on_each_base.append(_recipe_status(recipe, survey, patches))
            results += _warn_of_other_bases(on_each_base)
    return Status(tuple(results), unused_patches(loaded), by_patch(results))


def _patch_status(
    patch: Patch, survey: PatchSurvey, tracker: Tracker, today: date, reproduce: bool, bisect: bool
) -> PatchStatus:
    """Gather a patch's upstream state and its results on the bases, and advise on it."""
    carried = carried_by(survey.patches())
    upstream = tuple(
        replace(
            link,
            url=without_credentials(link.url),
            label=without_credentials(link.label),
            follow_ups=tuple(each for each in link.follow_ups if not each.is_among(carried)),
        )
        for link in tracker.follow(patch)
    )
    pinned = survey.on_base(patch, survey.pinned, reproduce)
    newest = survey.on_base(patch, survey.newest, reproduce) if survey.newest else None
    advice, reason = advise(upstream, pinned, newest, patch.is_ours_alone)
    added = day_added(patch_file(patch.path))
    return PatchStatus(
        name=patch.name,
        summary=patch.summary,
        upstream=upstream,
        pinned=pinned,
        newest=newest,
        first_fixed=survey.first_fixed(patch) if bisect and patch.reproducer else None,
        added=added,
        age_days=max(0, (today - added).days) if added else None,
        review_by=patch.review_by,
        review_due=patch.review_by is not None and patch.review_by <= today,
        advice=advice,
        reason=reason,
        path=os.path.relpath(patch.path.resolve()),
    )


def _recipe_status(recipe: Recipe, survey: PatchSurvey, patches: list[PatchStatus]) -> RecipeStatus:
    """Gather a recipe's patch statuses with its pinned and newest base and any errors."""
    return RecipeStatus(
        recipe=str(recipe.file),
        base=survey.resolved(survey.pinned),
        newest=survey.resolved(survey.newest) if survey.newest else None,
        newest_is_known=survey.newest_is_known,
        patches=tuple(patches),
        errors=tuple(survey.errors),
    )


def _warn_of_other_bases(results: Sequence[RecipeStatus]) -> list[RecipeStatus]:
    """Add a caution to the advice to drop a patch that another of the recipe's bases needs."""
    needed = {
        patch.name
        for result in results
        for patch in result.patches
        if patch.advice is not Advice.DROP and patch.pinned.is_used
    }

    def warned(patch: PatchStatus) -> PatchStatus:
        """Add a warning to the advice to drop a patch, if another base still needs it."""
        if patch.advice is not Advice.DROP or patch.name not in needed:
            return patch
        return replace(patch, reason=f"{patch.reason}; another base needs it, so use `versions`")

    return [replace(result, patches=tuple(map(warned, result.patches))) for result in results]
