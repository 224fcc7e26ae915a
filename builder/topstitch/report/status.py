"""The results of `status` for a terminal, and as Markdown that changes only when the facts do."""

from textwrap import indent
from urllib.parse import quote

from topstitch.report.results import finding_text
from topstitch.report.tables import markdown_table, markdown_text, text_table
from topstitch.report.terminal import printable
from topstitch.smoke.reproducers import Bug
from topstitch.tracking.results import PatchOnBase, PatchStatus, RecipeStatus, Status
from topstitch.tracking.tracker import UpstreamStatus

_BUG = {
    Bug.SHOWS: "bug shows",
    Bug.GONE: "bug gone",
    Bug.OTHER_FAILURE: "fails otherwise",
    Bug.NOT_RUN: "reproducer not run",
}
_UNUSED = "Patches that no recipe uses"


def status_text(status: Status) -> str:
    blocks = [block for result in status.results for block in _recipe_text(result)]
    if status.unused:
        blocks.append("\n  ".join([f"{_UNUSED}:", *status.unused]))
    return printable("\n\n".join(blocks))


def status_markdown(status: Status) -> str:
    """Without the time, ages, digests, logs and error texts, which differ from run to run."""
    blocks = ["## Patch status"]
    for result in status.results:
        blocks += _recipe_markdown(result)
    if status.unused:
        blocks += [f"### {_UNUSED}", "\n".join(f"- {markdown_text(p)}" for p in status.unused)]
    return "\n\n".join(blocks)


def _recipe_text(result: RecipeStatus) -> list[str]:
    title = f"{result.recipe} on {result.base}\n  {_newest(result)}"
    if not result.patches:
        return [f"{title}\n  It has no patches."]
    rows = [["patch", "upstream", *_base_headers(result), "age", "advice"]]
    for patch in result.patches:
        states = ", ".join(dict.fromkeys(link.state for link in patch.upstream)) or "none"
        age = "-" if patch.age_days is None else f"{patch.age_days} d"
        advice = f"{patch.advice}{', review' if patch.review_due else ''}"
        rows.append([patch.name, states, *map(_presence, _on_bases(patch)), age, advice])
    return [title, "\n".join(text_table(rows)), *map(_patch_text, result.patches)]


def _patch_text(patch: PatchStatus) -> str:
    details = [f"{link.url}: {_link_state(link)}" for link in patch.upstream]
    details += _remarks(patch)
    details += [f"on {each.tag}: {each.bug_reason}" for each in _on_bases(patch) if each.bug_reason]
    heading = f"  {patch.name}: {patch.advice} ({patch.reason})"
    return "\n".join([heading, *(indent(detail, "    ") for detail in details)])


def _recipe_markdown(result: RecipeStatus) -> list[str]:
    base = result.base.partition("@sha256:")[0]
    blocks = [f"### {markdown_text(f'{result.recipe} on {base}')}", markdown_text(_newest(result))]
    if result.errors:
        blocks.append("Some facts could not be found; the job's log says why.")
    if not result.patches:
        return [*blocks, "It has no patches."]
    headers = map(markdown_text, _base_headers(result))
    rows = [["Patch", "Upstream", *headers, "Carried since", "Advice"]]
    for patch in result.patches:
        reason = markdown_text(patch.reason.replace("`", ""))
        advice = [f"**{patch.advice}**: {reason}", *map(markdown_text, _remarks(patch))]
        rows.append(
            [
                markdown_text(patch.name),
                "<br>".join(map(_link_markdown, patch.upstream)) or "none",
                *map(_presence, _on_bases(patch)),
                str(patch.added or "-"),
                "<br>".join(advice),
            ]
        )
    return [*blocks, "\n".join(markdown_table(rows))]


def _link_markdown(link: UpstreamStatus) -> str:
    label = markdown_text(link.label)
    if link.url.startswith(("https://", "http://")):
        label = f"[{label}]({quote(link.url, safe=':/?#=&%+,@', errors='replace')})"
    return f"{label}: {markdown_text(_link_state(link))}"


def _newest(result: RecipeStatus) -> str:
    if result.newest:
        return f"The newest base is {result.newest.partition('@sha256:')[0]}."
    return "There is no newer base." if result.newest_is_known else "The newest base is unknown."


def _on_bases(patch: PatchStatus) -> list[PatchOnBase]:
    return [patch.pinned, patch.newest] if patch.newest else [patch.pinned]


def _base_headers(result: RecipeStatus) -> list[str]:
    return [f"on {found.tag}" for found in _on_bases(result.patches[0])]


def _presence(found: PatchOnBase) -> str:
    if not found.is_used:
        return "not used"
    state = found.state or "unknown"
    return f"{state}, {_BUG[found.bug]}" if found.bug else str(state)


def _link_state(link: UpstreamStatus) -> str:
    parts = [
        link.state,
        link.release and f"first released in {link.release}",
        link.reverted_by and f"reverted by {link.reverted_by[:10]}",
        link.moved_to and f"now {link.moved_to}",
        link.note,
    ]
    return ", ".join(filter(None, parts))


def _remarks(patch: PatchStatus) -> list[str]:
    remarks = [f"on {on.tag}: {finding_text(f)}" for on in _on_bases(patch) for f in on.findings]
    if search := patch.first_fixed:
        found = f"first fixed in {search.tag}" if search.tag else "fixed in no release tried"
        undecided = f"; no verdict on {', '.join(search.undecided)}" if search.undecided else ""
        remarks.append(found + undecided)
    if patch.review_by:
        remarks.append(f"review {'due since' if patch.review_due else 'by'} {patch.review_by}")
    return remarks
