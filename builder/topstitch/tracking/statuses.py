"""Put together what `status` reports on each patch and recipe."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import date

from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.secrets import without_credentials
from topstitch.tracking.advice import advise
from topstitch.tracking.age import day_added
from topstitch.tracking.follow_ups import carried_by
from topstitch.tracking.results import Advice, PatchStatus, RecipeStatus
from topstitch.tracking.survey import PatchSurvey
from topstitch.tracking.tracker import Tracker
from topstitch.tracking.unused_patches import patch_file


def patch_status(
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


def recipe_status(recipe: Recipe, survey: PatchSurvey, patches: list[PatchStatus]) -> RecipeStatus:
    """Gather a recipe's patch statuses with its pinned and newest base and any errors."""
    return RecipeStatus(
        recipe=str(recipe.file),
        base=survey.resolved(survey.pinned),
        newest=survey.resolved(survey.newest) if survey.newest else None,
        newest_is_known=survey.newest_is_known,
        patches=tuple(patches),
        errors=tuple(survey.errors),
    )


def with_cautions_for_other_bases(results: Sequence[RecipeStatus]) -> list[RecipeStatus]:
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
