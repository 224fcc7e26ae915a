"""Choose one piece of advice for a patch from the facts about it.

`drop` needs evidence from an image. A fix that upstream merged is not enough.
"""

from collections import defaultdict
from collections.abc import Sequence

from topstitch.edits.outcome import State
from topstitch.smoke.reproducers import BugState
from topstitch.tracking.follow_ups import FollowUp
from topstitch.tracking.results import Advice, PatchOnBase, PatchStatus, PatchSummary, RecipeStatus
from topstitch.tracking.tracker import UpstreamState, UpstreamStatus

_DEAD_ENDS = {UpstreamState.CLOSED_UNMERGED, UpstreamState.GONE}
# A patch can be dropped only when no base needs it.
_STRONGEST_FIRST = (Advice.REBASE, Advice.FOLLOW_UP, Advice.REPORT, Advice.KEEP, Advice.DROP)
_MOST_URGENT_FIRST = (Advice.REBASE, Advice.FOLLOW_UP, Advice.DROP, Advice.REPORT, Advice.KEEP)


def advise(
    upstream: Sequence[UpstreamStatus],
    pinned: PatchOnBase,
    newest: PatchOnBase | None,
    is_ours_alone: bool,
) -> tuple[Advice, str]:
    """Return the advice for a patch, and the reason for it.

    `is_ours_alone` marks a patch that is not meant for upstream, so nobody is told to report it.
    """
    bases = [pinned, newest] if newest else [pinned]
    if proof := _proof_of_fix(pinned):
        if newest and _needs_it_again(pinned, newest):
            return Advice.KEEP, f"{proof}, but {newest.tag} needs the patch again"
        if pinned.state is not State.PRESENT:
            return Advice.DROP, f"{proof}; make sure that its reproducer can fail, then `bump`"
        return Advice.DROP, proof
    if newest and (proof := _proof_of_fix(newest, pinned.bug is BugState.SHOWS)):
        return Advice.DROP, f"{proof}; `topstitch bump` moves there"
    if reason := next(filter(None, map(_why_it_does_not_fit, bases)), None):
        return Advice.REBASE, reason
    if bases[-1].state is State.PRESENT:
        return Advice.REPORT, f"{bases[-1].tag} holds the change, yet the bug still shows there"
    if later := [each for link in upstream for each in link.follow_ups]:
        return Advice.FOLLOW_UP, "; ".join(map(_what_to_do, dict.fromkeys(later)))
    advice, reason = _by_upstream(upstream, bases[-1])
    if is_ours_alone and advice is Advice.REPORT:
        return Advice.KEEP, "it is not meant for upstream"
    return advice, reason


def _why_it_does_not_fit(found: PatchOnBase) -> str | None:
    """Why a patch must be rebased for a base, or None if it works there."""
    if found.state is State.CONFLICT:
        return f"it conflicts with {found.tag}"
    if found.state is State.MISSING:
        return f"its target is missing from {found.tag}"
    if any(finding.is_error for finding in found.findings):
        return f"it applies to {found.tag}, but would not work there"
    return None


def _what_to_do(later: FollowUp) -> str:
    """Advise what to do about a later upstream commit that reverts or corrects a fix."""
    if later.reverts:
        return f"upstream reverted it in {later}: read why, then drop the patch or take the new fix"
    return f"upstream corrected it in {later}: take that with `topstitch add RECIPE {later.source}`"


def _proof_of_fix(found: PatchOnBase, trusts_reproducer: bool = True) -> str | None:
    """Say what shows that a base does not need the patch. None if nothing does."""
    if found.bug is BugState.GONE and trusts_reproducer:
        return f"the bug no longer shows on {found.tag}"
    if found.state is State.PRESENT and found.bug is not BugState.SHOWS:
        return f"{found.tag} already holds the change"
    return None


def _needs_it_again(pinned: PatchOnBase, newest: PatchOnBase) -> bool:
    """Whether the newest base has the bug again, or has lost the change that the pinned one has."""
    lost = pinned.state is State.PRESENT and newest.state is State.APPLIED
    return newest.bug is BugState.SHOWS or (lost and newest.bug is not BugState.GONE)


def _by_upstream(upstream: Sequence[UpstreamStatus], latest: PatchOnBase) -> tuple[Advice, str]:
    """Choose between `keep` and `report upstream` by the states of the patch's links."""
    if not upstream:
        return Advice.REPORT, "it names no upstream issue or fix"
    states = {link.state for link in upstream if not link.reverted_by}
    if not states - {UpstreamState.CLOSED} and any(link.reverted_by for link in upstream):
        return Advice.REPORT, "its fix was reverted upstream"
    if states <= _DEAD_ENDS:
        return Advice.REPORT, "nothing that it links to can still bring a fix"
    if states & {UpstreamState.MERGED, UpstreamState.CLOSED}:
        done = "merged" if UpstreamState.MERGED in states else "closed"
        return Advice.KEEP, f"{done} upstream, but {_why_still_needed(latest)}"
    for state, reason in (
        (UpstreamState.OPEN, "upstream is still open"),
        (UpstreamState.UNMERGED, "its commit is not merged upstream"),
        (UpstreamState.MOVED, "the issue has moved; update the link"),
        (UpstreamState.DUPLICATE, "the issue is a duplicate; link the original"),
        (UpstreamState.NOT_PLANNED, "upstream plans no fix"),
    ):
        if state in states:
            return Advice.KEEP, reason
    return Advice.KEEP, "upstream's state is unknown"


def _why_still_needed(latest: PatchOnBase) -> str:
    """Explain why a patch cannot be dropped yet, from its state on the latest base."""
    if latest.bug is BugState.SHOWS:
        return f"the bug still shows on {latest.tag}"
    if latest.bug is BugState.GONE:
        return "its reproducer does not show the bug on the pinned base, so a pass proves nothing"
    if latest.state is State.APPLIED:
        return f"it still applies to {latest.tag}; only a reproducer can prove it obsolete"
    return f"nothing shows that {latest.tag} is fixed"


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
