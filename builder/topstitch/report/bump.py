"""The result of `bump` as text, JSON and Markdown."""

import re
import shlex
from dataclasses import asdict
from textwrap import indent

from topstitch.authoring.bump.results import BumpAction, BumpedBase, BumpedPatch, BumpResult
from topstitch.report.results import finding_text
from topstitch.report.tables import markdown_table, markdown_text
from topstitch.report.terminal import printable

_DETAIL = " " * 12


def bump_text(result: BumpResult) -> str:
    lines = [result.recipe]
    for base in result.bases:
        if base.old == base.new:
            lines.append(f"  {'stays on':<10}{base.new}")
        else:
            lines += [f"  {'from':<10}{base.old}", f"  {'to':<10}{base.new}"]
        lines += [f"{_DETAIL}{change}" for change in base.changes]
    for patch in result.patches:
        lines.append(f"  {patch.action:<10}{patch.name}: {patch.reason}")
        lines += [indent(note, _DETAIL) for note in _notes(patch)]
    lines += ["", _conclusion(result)]
    if result.exit_code and not result.dry_run:
        lines += _way_to_finish(result)
    elif result.changed and not result.dry_run:
        lines.append(f"Test it with `topstitch build {shlex.quote(result.recipe)}`.")
    return printable("\n".join(lines))


def bump_json(result: BumpResult) -> dict[str, object]:
    return {
        "recipe": result.recipe,
        "changed": result.changed,
        "dry_run": result.dry_run,
        "bases": [
            {"from": base.old, "to": base.new, "changes": list(map(asdict, base.changes))}
            for base in result.bases
        ],
        "patches": [asdict(patch) for patch in result.patches],
    }


def bump_markdown(result: BumpResult) -> str:
    """The body of a pull request. It holds no clock, so the same bump gives the same bytes."""
    lines = [f"## Bump {_code(result.recipe)}", "", *map(_base_item, result.bases), ""]
    if result.patches:
        header = ("Patch", "Action", "Why", "Upstream")
        lines += [*markdown_table([header, *map(_patch_row, result.patches)]), ""]
    for patch in result.patches:
        if notes := [note for note in _notes(patch) if not patch.is_settled or "\n" in note]:
            lines += [f"{_code(patch.name)}:", "", indent("\n".join(notes), "    "), ""]
    lines.append(_conclusion(result))
    if any(patch.action is BumpAction.REBASED for patch in result.patches):
        lines.append("Read the rebased diffs: a merge without conflicts can still be wrong.")
    return printable("\n".join(lines))


def _notes(patch: BumpedPatch) -> list[str]:
    return [*patch.notes, *map(finding_text, patch.findings)]


def _conclusion(result: BumpResult) -> str:
    if result.exit_code:
        return "Nothing was changed, because not every patch fits."
    if not result.changed:
        return "There is nothing to change."
    return (
        "Nothing was changed: this was a dry run."
        if result.dry_run
        else "The recipe and its lock are up to date. No smoke test was run."
    )


def _way_to_finish(result: BumpResult) -> list[str]:
    lines = ["To finish:"]
    for patch in result.patches:
        if patch.work_tree:
            lines += [f"  correct {patch.work_tree}/{file}" for file in patch.conflicts]
            lines.append(f"  git -C {shlex.quote(patch.work_tree)} add -A")
            for tree in map(shlex.quote, patch.further_work_trees):
                lines += [f"  correct what `git -C {tree} status` lists", f"  git -C {tree} add -A"]
        elif patch.action is BumpAction.UNFIT:
            lines.append(f"  correct {patch.name}, limit its `versions`, or `allow` the finding")
        elif patch.action is BumpAction.CONFLICT:
            lines.append(f"  correct {patch.name}, or remove it from the recipe")
    return [*lines, "  run this command again"]


def _base_item(base: BumpedBase) -> str:
    if base.old == base.new:
        return f"- Stays on {_code(base.new)}"
    changes = "".join(f"\n  - {markdown_text(str(change))}" for change in base.changes)
    return f"- From {_code(base.old)}\n  to {_code(base.new)}{changes}"


def _patch_row(patch: BumpedPatch) -> tuple[str, ...]:
    why = [patch.reason, *(note for note in _notes(patch) if patch.is_settled and "\n" not in note)]
    links = (
        f"<{link}>" if re.fullmatch(r"https?://[^\s<>|]+", link) else markdown_text(link)
        for link in patch.upstream
    )
    return (
        markdown_text(patch.name),
        patch.action,
        "<br>".join(map(markdown_text, why)),
        " ".join(links),
    )


def _code(text: str) -> str:
    return markdown_text(text) if re.search(r"[`\n]", text) else f"`{text}`"
