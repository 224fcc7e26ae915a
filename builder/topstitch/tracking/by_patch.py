"""One piece of advice for each patch, over all the recipes and bases that use it."""

from collections import defaultdict
from collections.abc import Sequence

from topstitch.tracking.results import Advice, PatchStatus, PatchSummary, RecipeStatus

# A patch can be dropped only when no base needs it.
_STRONGEST_FIRST = (Advice.REBASE, Advice.FOLLOW_UP, Advice.REPORT, Advice.KEEP, Advice.DROP)
_MOST_URGENT_FIRST = (Advice.REBASE, Advice.FOLLOW_UP, Advice.DROP, Advice.REPORT, Advice.KEEP)


def by_patch(results: Sequence[RecipeStatus]) -> tuple[PatchSummary, ...]:
    """Sum up each patch over all its recipes and bases. Those that need a person come first."""
    uses: defaultdict[str, list[tuple[str, PatchStatus]]] = defaultdict(list)
    for result in results:
        for patch in result.patches:
            uses[patch.path].append((result.recipe, patch))
    summaries = sorted(map(_summary, uses.values()), key=lambda each: not each.review_due)
    return tuple(sorted(summaries, key=lambda each: _MOST_URGENT_FIRST.index(each.advice)))


def _summary(uses: Sequence[tuple[str, PatchStatus]]) -> PatchSummary:
    """Combine a patch's statuses: take the strongest advice, and name recipes that can drop it."""
    strongest = min((use for _, use in uses), key=lambda use: _STRONGEST_FIRST.index(use.advice))
    reason = strongest.reason
    needing = {recipe for recipe, use in uses if use.advice is not Advice.DROP}
    if needing and (done := dict.fromkeys(r for r, _ in uses if r not in needing)):
        reason += f"; {', '.join(done)} can do without it"
    return PatchSummary(strongest.name, strongest.path, strongest.advice, reason, tuple(uses))
