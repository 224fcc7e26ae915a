"""The result of `bisect` as text, with a report for an upstream issue."""

import re

from topstitch.bisecting.results import BisectResult, Culprit, CulpritKind, StepOutcome
from topstitch.report.authoring import listed_files, written_text
from topstitch.report.terminal import printable
from topstitch.secrets import masked

_MOST_LISTED = 10


def bisect_text(result: BisectResult) -> str:
    """Format the result of `bisect` for the terminal, with the culprit first."""
    culprit, steps = result.culprit, result.steps
    lines = [f"Culprit: {_headline(culprit)}" if culprit else f"No culprit: {result.reason}"]
    if result.not_captured:
        lines.append(f"No workaround was written: {result.not_captured}")
    if culprit:
        lines += listed_files(culprit.commits, _MOST_LISTED)
        if culprit.kind is not CulpritKind.PACKAGE:
            lines += listed_files(culprit.files, _MOST_LISTED)
        lines += listed_files(culprit.notes)
    lines += (f"  {note}" for note in result.notes)
    skipped = sum(step.outcome is StepOutcome.SKIPPED for step in steps)
    lines.append(
        f"Tried {len(steps)} images{f' ({skipped} skipped)' if skipped else ''}, "
        f"with {sum(step.runs for step in steps)} runs of the test."
    )
    if result.captured:
        lines.append(written_text(result.captured))
    if report := upstream_report(result):
        lines += ["", "For an upstream issue:", "", report]
    return printable("\n".join(lines))


def upstream_report(result: BisectResult) -> str | None:
    """Markdown to paste into an issue. None without a culprit, or if it is the user's own patch."""
    culprit = result.culprit
    if culprit is None or culprit.kind is CulpritKind.PATCH:
        return None
    files = () if culprit.kind is CulpritKind.PACKAGE else culprit.files
    facts = [
        f"Works in {_code(result.good)}",
        f"Fails in {_code(result.bad)}: {_code(result.failure)}",
        *(f"Package {_code(str(each))}" for each in culprit.packages[:_MOST_LISTED]),
        *(f"Commit {_code(each)}" for each in culprit.commits[:_MOST_LISTED]),
        *(f"File {_code(each)}" for each in files[:_MOST_LISTED]),
        *(f"Note: {_code(each)}" for each in culprit.notes[:_MOST_LISTED]),
        f"Confirmed by {culprit.runs} more runs with the change, and {culprit.runs} without it",
    ]
    parts = [f"### Regression: {_headline(culprit)}", "\n".join(f"- {each}" for each in facts)]
    parts += ["To reproduce, in the image:", _block(result.command, "")]
    parts += ["The change:", _block(masked(culprit.diff, ()), "diff")] if culprit.diff else []
    return "\n\n".join(parts)


def _headline(culprit: Culprit) -> str:
    """Name a culprit in one phrase, according to its kind."""
    versions = f"{culprit.good or '(none)'} -> {culprit.bad or '(none)'}"
    match culprit.kind:
        case CulpritKind.PATCH:
            return f"the recipe's patch {culprit.name}, on {culprit.bad}"
        case CulpritKind.PACKAGE:
            return f"the package {culprit.name} {versions}"
        case CulpritKind.FILES:
            count = len(culprit.files)
            return f"{count} file{'s' * (count != 1)} of {culprit.name} {versions}"
        case CulpritKind.COMMIT:
            commits = "..".join(each[:12] for each in culprit.name.split(".."))
            return f"the commit{'s' * ('..' in commits)} {commits} of {culprit.packages[0].name}"
    return f"no Python package, but what else differs in {versions}: {culprit.name}"


def _fence(text: str, shortest: int) -> str:
    """Return a Markdown code fence that is longer than any run of backticks in the text."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    """Format text as inline code in Markdown, even if it holds backticks."""
    fence, space = _fence(text, 1), " " * ("`" in text)
    return f"{fence}{space}{text}{space}{fence}"


def _block(text: str, language: str) -> str:
    """Format text as a fenced code block in Markdown."""
    return f"{_fence(text, 3)}{language}\n{text.rstrip()}\n{_fence(text, 3)}"
