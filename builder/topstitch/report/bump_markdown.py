"""The result of `bump` as the body of a pull request."""

import re
from html import escape
from textwrap import indent

from topstitch.authoring.bump.results import BumpAction, BumpedBase, BumpedPatch, BumpResult
from topstitch.report.bump import changed_lines, conclusion, in_order_of_need, patch_notes
from topstitch.report.results import finding_text
from topstitch.report.tables import markdown_table, markdown_text
from topstitch.report.terminal import printable

# GitHub refuses a body of more than 65,536 characters. This leaves room for a job's own lines.
_MOST_CHARACTERS = 60_000


def bump_markdown(result: BumpResult) -> str:
    """Format the result of `bump` as Markdown. It has no timestamp, so it is reproducible."""
    bases = (_base_item(base, result) for base in result.bases)
    lines = [f"## Bump {_code(result.recipe)}", "", *bases, ""]
    findings = [
        f"- {_code(recipe.recipe)}: {markdown_text(finding_text(finding))}"
        for recipe in result.recipes
        for finding in recipe.findings
    ]
    lines += ["Findings:", "", *findings, ""] if findings else []
    patches = in_order_of_need(result.patches)
    if patches:
        header = ["Patch", "Action", "Why", "Upstream", *["Recipes"][: len(result.recipes) - 1]]
        rows = (_patch_row(patch, result)[: len(header)] for patch in patches)
        lines += [*markdown_table([header, *rows]), ""]
    for patch in patches:
        if not patch.is_settled and (notes := patch_notes(patch)):
            lines += [f"{_code(patch.name)}:", "", indent("\n".join(notes), "    "), ""]
    lines.append(conclusion(result))
    if any(patch.action is BumpAction.REBASED for patch in patches):
        lines.append("Read the rebased diffs: a merge without conflicts can still be wrong.")
    room = _MOST_CHARACTERS - sum(len(line) + 1 for line in lines)
    lines += _code_changes([patch for patch in patches if patch.code_change], room)
    return printable("\n".join(lines))


def _code_changes(patches: list[BumpedPatch], room: int) -> list[str]:
    """A folded diff for each patch. The longest are cut, so that all fit in `room` characters."""
    if not patches:
        return []
    shares: dict[int, int] = {}
    for number, patch in sorted(enumerate(patches), key=lambda pair: len(pair[1].code_change)):
        fair = room // (len(patches) - len(shares)) - 300
        shares[number] = max(0, min(len(patch.code_change), fair))
        room -= shares[number] + 300
    lines = ["", "### How the patched code differs from before", ""]
    lines.append(
        "The functions that each patch changes: on the old base with the old patch, and now."
    )
    for number, patch in enumerate(patches):
        text = patch.code_change[: shares[number]].rpartition("\n")[0]
        is_cut = shares[number] < len(patch.code_change)
        fence = "`" * max(3, *(len(run) + 1 for run in re.findall("`*", text)))
        summary = f"{patch.action}, lines that differ: {changed_lines(patch)}"
        lines += ["", f"<details><summary>{escape(patch.name)} ({summary})</summary>", ""]
        lines += [f"{fence}diff", text, fence, ""]
        lines += ["This is cut short; `--details` prints all of it.", ""] if is_cut else []
        lines.append("</details>")
    return lines


def _base_item(base: BumpedBase, result: BumpResult) -> str:
    """Format a base's move and its changes as an item of a Markdown list."""
    is_for_all = len(base.recipes) == len(result.recipes)
    recipes = "" if is_for_all else f"\n  for {', '.join(map(_code, base.recipes))}"
    if base.old == base.new:
        return f"- Stays on {_code(base.new)}{recipes}"
    changes = "".join(f"\n  - {markdown_text(str(change))}" for change in base.changes)
    return f"- From {_code(base.old)}\n  to {_code(base.new)}{recipes}{changes}"


def _patch_row(patch: BumpedPatch, result: BumpResult) -> list[str]:
    """Return a patch's row of the table: name, action, reason, links and recipes."""
    notes = (note for note in patch_notes(patch) if patch.is_settled and "\n" not in note)
    links = (
        f"<{link}>" if re.fullmatch(r"https?://[^\s<>|]+", link) else markdown_text(link)
        for link in patch.upstream
    )
    is_in_all = len(patch.recipes) == len(result.recipes)
    return [
        markdown_text(patch.name),
        patch.action,
        "<br>".join(map(markdown_text, [patch.reason, *notes])),
        " ".join(links),
        "all" if is_in_all else "<br>".join(map(markdown_text, patch.recipes)),
    ]


def _code(text: str) -> str:
    """Format text as inline code in Markdown, or escape it if it cannot be that."""
    return markdown_text(text) if re.search(r"[`\n]", text) else f"`{text}`"
