"""The phrases that the reports of `status` are made of."""

from collections.abc import Iterable
from textwrap import indent
from urllib.parse import quote

from topstitch.report.results import finding_text
from topstitch.report.tables import markdown_text
from topstitch.smoke.reproducers import BugState
from topstitch.tracking.results import PatchOnBase, PatchStatus, PatchSummary, RecipeStatus
from topstitch.tracking.tracker import UpstreamStatus

_BUG = {
    BugState.SHOWS: "bug shows",
    BugState.GONE: "bug gone",
    BugState.OTHER_FAILURE: "fails otherwise",
    BugState.NOT_RUN: "reproducer not run",
}


def link_markdown(link: UpstreamStatus) -> str:
    """Format an upstream link and its state as Markdown."""
    label = markdown_text(link.label)
    if link.url.startswith(("https://", "http://")):
        label = f"[{label}]({quote(link.url, safe=':/?#=&%+,@', errors='replace')})"
    return f"{label}: {markdown_text(link_state(link))}"


def newest_text(result: RecipeStatus) -> str:
    """Say which base is the newest, or that there is no newer one, or that it is unknown."""
    if result.newest:
        return f"The newest base is {result.newest.partition('@sha256:')[0]}."
    return "There is no newer base." if result.newest_is_known else "The newest base is unknown."


def on_bases(patch: PatchStatus) -> list[PatchOnBase]:
    """Return the patch's state on the pinned base, and on the newest base if there is one."""
    return [patch.pinned, patch.newest] if patch.newest else [patch.pinned]


def presence(found: PatchOnBase) -> str:
    """Describe a patch's state on one base, and what its reproducer showed there."""
    if not found.is_used:
        return "not used"
    state = found.state or "unknown"
    return f"{state}, {_BUG[found.bug]}" if found.bug else str(state)


def link_state(link: UpstreamStatus) -> str:
    """Describe an upstream link's state, with its release, revert and corrections."""
    parts = [
        link.state,
        link.release and f"first released in {link.release}",
        link.reverted_by and f"reverted by {link.reverted_by[:10]}",
        *(f"corrected by {each.commit[:10]}" for each in link.follow_ups if not each.reverts),
        link.moved_to and f"now {link.moved_to}",
        link.note,
    ]
    return ", ".join(filter(None, parts))


def remarks(patch: PatchStatus) -> list[str]:
    """List a patch's findings, the first release that fixes its bug, and its review date."""
    said = [f"on {on.tag}: {finding_text(f)}" for on in on_bases(patch) for f in on.findings]
    if search := patch.first_fixed:
        found = f"first fixed in {search.tag}" if search.tag else "fixed in no release tried"
        undecided = f"; no verdict on {', '.join(search.undecided)}" if search.undecided else ""
        said.append(found + undecided)
    if patch.review_by:
        said.append(f"review {'due since' if patch.review_due else 'by'} {patch.review_by}")
    return said


def upstream_states(patch: PatchStatus) -> str:
    """Join the distinct states of a patch's upstream links, or return "none"."""
    return ", ".join(dict.fromkeys(link.state for link in patch.upstream)) or "none"


def age_text(patch: PatchStatus) -> str:
    """Format a patch's age in days, or "-" if it is unknown."""
    return "-" if patch.age_days is None else f"{patch.age_days} d"


def advice_text(patch: PatchStatus | PatchSummary) -> str:
    """The advice in a word, and whether a review is due."""
    return f"{patch.advice}{', review' if patch.review_due else ''}"


def advice_markdown(patch: PatchStatus | PatchSummary, notes: Iterable[str]) -> str:
    """A table cell with the advice, its reason and any notes."""
    reason = markdown_text(patch.reason.replace("`", ""))
    return "<br>".join([f"**{patch.advice}**: {reason}", *map(markdown_text, notes)])


def advice_block(patch: PatchStatus | PatchSummary, details: Iterable[str]) -> str:
    """The advice and its reason as a heading, with the details indented below it."""
    heading = f"  {patch.name}: {patch.advice} ({patch.reason})"
    return "\n".join([heading, *(indent(detail, "    ") for detail in details)])
