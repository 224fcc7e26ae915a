"""The result of `bump` as text and JSON."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace
from textwrap import fill, indent

from topstitch.authoring.bump.results import BumpAction, BumpedBase, BumpedPatch, BumpResult
from topstitch.report.results import finding_text, findings_json, findings_lines
from topstitch.report.terminal import printable
from topstitch.results.findings import Finding

_DETAIL = " " * 12
_MOST_LINES = 3  # Of one patch's notes, and of its files.
_MOST_SINGLE = 5  # Settled patches that get a line each; more are only named.
_FIRST_TO_LAST = (
    *(BumpAction.CONFLICT, BumpAction.UNFIT, BumpAction.WAITING, BumpAction.DROPPED),
    *(BumpAction.REBASED, BumpAction.LIMITED, BumpAction.UNUSED, BumpAction.KEPT),
)


def bump_text(result: BumpResult, details: bool = False) -> str:
    """Format the result of `bump` as text, with what needs a person first.

    Without `details`, the rest is folded.
    """
    several = len(result.recipes) > 1
    lines = [f"{result.recipe}{f' ({len(result.recipes)} recipes)' if several else ''}"]
    if result.exit_code:
        lines = [f"{lines[0]}: {conclusion(result)}"]
    for base in result.bases:
        lines += _base_lines(base, result, details or not result.exit_code)
    for recipe in result.recipes:
        prefix = f"{recipe.recipe}: " if several else ""
        lines += [f"  {prefix}{line}" for line in findings_lines(recipe.findings)]
    for action in _FIRST_TO_LAST:
        patches = [patch for patch in result.patches if patch.action is action]
        lines += _action_lines(patches, result, details)
    return printable("\n".join([*lines, "", *_next_steps(result, details)]))


def bump_json(result: BumpResult) -> dict[str, object]:
    return {
        "recipe": result.recipe,
        "changed": result.changed,
        "dry_run": result.dry_run,
        "recipes": list(map(asdict, result.recipes)),
        "bases": [
            {
                "from": base.old,
                "to": base.new,
                "changes": list(map(asdict, base.changes)),
                "recipes": base.recipes,
            }
            for base in result.bases
        ],
        "patches": [asdict(patch) for patch in result.patches],
        "findings": findings_json(result.findings),
    }


def in_order_of_need(patches: Sequence[BumpedPatch]) -> list[BumpedPatch]:
    """Sort patches so that those that most need a person come first."""
    return sorted(patches, key=lambda patch: _FIRST_TO_LAST.index(patch.action))


def patch_notes(patch: BumpedPatch) -> list[str]:
    """Return a bumped patch's findings and notes, as lines."""
    return [*findings_lines(patch.findings), *patch.notes]


def changed_lines(patch: BumpedPatch) -> int:
    """How many lines of the patched code differ from before."""
    lines = patch.code_change.splitlines()
    return sum(line[:1] in "+-" and line[:4] not in ("--- ", "+++ ") for line in lines)


def conclusion(result: BumpResult) -> str:
    """Return the sentence that says whether the bump changed anything, and if not, why."""
    if result.exit_code:
        count = sum(p.action in (BumpAction.CONFLICT, BumpAction.UNFIT) for p in result.patches)
        needs = "1 patch needs" if count == 1 else f"{count} patches need"
        return f"Nothing was changed, because {needs if count else 'a finding needs'} you."
    if not result.changed:
        return "There is nothing to change."
    if result.dry_run:
        return "Nothing was changed: this was a dry run."
    files = "recipes and their locks" if len(result.recipes) > 1 else "recipe and its lock"
    return f"The {files} are up to date. No smoke test was run."


def _base_lines(base: BumpedBase, result: BumpResult, with_changes: bool) -> list[str]:
    """Return the lines that show a base's move, its recipes and, if asked, what changed in it."""
    if base.old == base.new:
        lines = [f"  {'stays on':<10}{base.new}"]
    else:
        lines = [f"  {'from':<10}{base.old}", f"  {'to':<10}{base.new}"]
    if len(base.recipes) < len(result.recipes):
        lines.append(f"  {'for':<10}{', '.join(base.recipes)}")
    return [*lines, *(f"{_DETAIL}{change}" for change in base.changes if with_changes)]


def _action_lines(patches: Sequence[BumpedPatch], result: BumpResult, details: bool) -> list[str]:
    """Format the patches that got one action. Those with nothing to act on share a line."""
    single = [p for p in patches if details or _deserves_a_line(p, len(patches), result)]
    lines = [line for patch in single for line in _patch_lines(patch, result, details)]
    if folded := [patch for patch in patches if patch not in single]:
        names = ", ".join(patch.name for patch in folded)
        if result.exit_code and len(folded) > _MOST_SINGLE:
            names = f"{len(folded)} patches"
        label = f"  {folded[0].action:<10}"
        lines.append(
            fill(
                names, 100, initial_indent=label, subsequent_indent=_DETAIL, break_on_hyphens=False
            )
        )
    return lines


def _deserves_a_line(patch: BumpedPatch, alike: int, result: BumpResult) -> bool:
    """Whether a patch gets its own line, where `alike` patches got the same action."""
    if patch.action in (BumpAction.CONFLICT, BumpAction.UNFIT):
        return True
    if result.exit_code:
        return patch.action is BumpAction.WAITING and alike <= _MOST_SINGLE
    is_plain = patch.action is BumpAction.KEPT and not (patch_notes(patch) or patch.code_change)
    return alike <= _MOST_SINGLE or not is_plain


def _patch_lines(patch: BumpedPatch, result: BumpResult, details: bool) -> list[str]:
    """Return the lines that show what the bump did with a patch, and its notes."""
    count = changed_lines(patch)
    differs = f"; {count} {'line differs' if count == 1 else 'lines differ'} in the patched code"
    lines = [f"  {patch.action:<10}{patch.name}: {patch.reason}{differs if count else ''}"]
    notes = patch_notes(patch) if details else [*_brief_findings(patch.findings), *patch.notes]
    if len(patch.recipes) < len(result.recipes) and (details or not patch.is_settled):
        notes.insert(0, f"in {', '.join(patch.recipes)}")
    if details:
        notes += filter(None, [patch.code_change.rstrip("\n")])
    else:
        # Without --details, leave out diffs and show only the first line of each other note.
        firsts = [note.partition("\n")[0] for note in notes if "\n@@ " not in note]
        notes = _folded(firsts, "notes; see --details")
    if patch.work_tree:
        files = list(patch.conflicts) if details else _folded(patch.conflicts, "files")
        notes += [f"correct in {patch.work_tree}:", *(f"  {file}" for file in files)]
    notes += [f"and in {tree}" for tree in patch.further_work_trees]
    return [*lines, *(indent(note, _DETAIL) for note in notes)]


def _brief_findings(findings: Sequence[Finding]) -> list[str]:
    """One line for each message, at its first place, and errors first."""
    alike: defaultdict[tuple[bool, str], list[Finding]] = defaultdict(list)
    for finding in findings:
        alike[not finding.is_error, finding.message].append(finding)
    lines = []
    for _, (first, *others) in sorted(alike.items(), key=lambda pair: pair[0][0]):
        short = replace(first, file=first.file and first.file.rpartition("-packages/")[2])
        lines.append(finding_text(short) + (f" ({len(others) + 1} times)" if others else ""))
    return lines


def _folded(lines: Sequence[str], what: str) -> list[str]:
    """Keep the first lines of a long list, and count the rest."""
    if len(lines) <= _MOST_LINES + 1:
        return list(lines)
    return [*lines[:_MOST_LINES], f"and {len(lines) - _MOST_LINES} more {what}"]


def _next_steps(result: BumpResult, details: bool) -> list[str]:
    """Return the closing lines of a bump: its conclusion, and what to run next."""
    if not result.exit_code:
        lines = [conclusion(result)]
        if not details and any(patch.code_change for patch in result.patches):
            lines.append("With --details or --markdown, bump also prints the code that differs.")
        if result.changed and not result.dry_run:
            recipes = result.recipe if len(result.recipes) > 1 else shlex.quote(result.recipe)
            lines.append(f"Test it with `topstitch build {recipes}`.")
        return lines
    if result.dry_run:
        return ["Without --dry-run, each patch that can be merged by hand gets a work tree."]
    actions = {patch.action for patch in result.patches if patch.work_tree}
    lines = ["To finish:"]
    if actions:
        lines.append("  in each work tree, correct what `git status` lists, and run `git add -A`")
    if BumpAction.UNFIT in actions or any(finding.is_error for finding in result.findings):
        lines.append("  where an error is not true of your image, accept it with `allow`")
    for patch in result.patches:
        if patch.action in (BumpAction.CONFLICT, BumpAction.UNFIT) and not patch.work_tree:
            lines.append(f"  correct {patch.path}, or add --drop {shlex.quote(patch.name)}")
    return [*lines, "  run this command again"]
