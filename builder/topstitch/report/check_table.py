"""The results of `check` as a table of patches by bases."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from topstitch.report.results import findings_lines, result_text
from topstitch.report.tables import markdown_table, markdown_text, text_table
from topstitch.report.terminal import printable
from topstitch.results.build import PatchResult, Result

_SCREEN_LINES, _SCREEN_WIDTH = 40, 100


def check_text(results: Sequence[Result], details: bool = False) -> str:
    """Format the results of `check`, in full if they fit one screen.

    Otherwise give a summary, followed by the full text if `details` is set.
    """
    whole = _whole(results)
    if whole.count("\n") < _SCREEN_LINES:
        return whole
    blocks = [_summary(recipe, on_bases) for recipe, on_bases in _by_recipe(results)]
    return "\n\n".join([*blocks, whole if details else "For each hunk and finding, add --details."])


def _whole(results: Sequence[Result]) -> str:
    """Format the full results. Several bases get a table, then the patches that need a look."""
    blocks = []
    for recipe, on_bases in _by_recipe(results):
        if len(on_bases) == 1:
            blocks.append(result_text(on_bases[0]))
            continue
        repository, rows = _table(on_bases)
        title = f"{recipe} on {repository}" if repository else recipe
        blocks.append(printable("\n".join([title, *text_table(rows)])))
        for result in on_bases:
            told = tuple(filter(_needs_a_look, result.patches))
            if told or result.findings:
                blocks.append(result_text(replace(result, patches=told)))
    return "\n\n".join(blocks)


def _summary(recipe: str, results: Sequence[Result]) -> str:
    """Summarise one recipe's results, with a line for each patch that needs a look."""
    repository, (header, *rows) = _table(results)
    gists: dict[str, str] = {}
    for patch in (patch for result in results for patch in result.patches):
        if _needs_a_look(patch):
            gists.setdefault(patch.name, _gist(patch))
    for left_out in (each for result in results for each in result.left_out):
        gists.setdefault(left_out.name, left_out.reason)
    listed = [[*row, gists[row[0]]] for row in rows if row[0] in gists]
    shown = listed[: _SCREEN_LINES // 2]
    lines = [_cut(line) for line in text_table([[*header, ""], *shown])] if shown else []
    if len(listed) > len(shown):
        lines.append(f"  and {len(listed) - len(shown)} more that need a look")
    lines += [f"  {line}" for result in results for line in findings_lines(result.findings)]
    lines.append(f"  {len(rows) - len(listed)} of {len(rows)} patches are fine everywhere")
    return printable("\n".join([f"{recipe} on {repository}" if repository else recipe, *lines]))


def _cut(line: str) -> str:
    """Shorten a line to the screen's width, with `...` at its end."""
    return line if len(line) <= _SCREEN_WIDTH else f"{line[: _SCREEN_WIDTH - 3]}..."


def _needs_a_look(patch: PatchResult) -> bool:
    """Whether a patch does not apply, or has findings."""
    return not patch.state.is_fine or bool(patch.findings)


def _gist(patch: PatchResult) -> str:
    """Say in one line why a patch needs a look."""
    if patch.waits_on:
        return f"on {patch.waits_on}"
    if patch.state.is_fine:
        first = (patch.errors or patch.findings)[0]
        return f"{posixpath.basename(first.file or '')}:{first.line or 1}: {first.message}"
    failing = (note for note in patch.notes if not re.search("would apply|already there", note))
    return next(failing, "").partition("\n")[0].partition("; the nearest")[0]


def _cell(patch: PatchResult) -> str:
    """Return the one word that stands for a patch's result in the table."""
    if patch.waits_on:
        return "waiting"
    return "unfit" if patch.errors else str(patch.state) if patch.judged else "unknown"


def check_markdown(results: Sequence[Result]) -> str:
    """Format the results of `check` as one Markdown table for each recipe."""
    blocks = []
    for recipe, on_bases in _by_recipe(results):
        repository, rows = _table(on_bases)
        blocks.append(f"### {markdown_text(f'{recipe} on {repository}' if repository else recipe)}")
        blocks.append("\n".join(markdown_table([list(map(markdown_text, row)) for row in rows])))
    return "\n\n".join(blocks)


def _by_recipe(results: Sequence[Result]) -> Iterator[tuple[str, list[Result]]]:
    """Yield each recipe with its results on all bases."""
    for recipe, on_bases in groupby(results, lambda result: result.recipe):
        yield recipe, list(on_bases)


def _table(results: Sequence[Result]) -> tuple[str | None, list[list[str]]]:
    """Return the bases' common repository, if any, and the rows of patch states by base."""
    repository, headers = _headers([result.base for result in results])
    states = [
        {patch.name: _cell(patch) for patch in result.patches}
        | {patch.name: "left out" for patch in result.left_out}
        for result in results
    ]
    blanks = ["error" if result.error else "-" for result in results]
    rows = [
        [name, *(known.get(name, blank) for known, blank in zip(states, blanks, strict=True))]
        for name in dict.fromkeys(name for known in states for name in known)
    ]
    return repository, [["patch", *headers], *(rows or [["(none)", *blanks]])]


def _headers(bases: Sequence[str]) -> tuple[str | None, list[str]]:
    """Return the common repository, if any, and the shortest names that tell the bases apart."""
    names = [base.partition("@sha256:")[0] for base in bases]
    if len(set(names)) < len(names):
        return None, [base[: len(name) + 20] for base, name in zip(bases, names, strict=True)]
    repositories, _, tags = zip(*(name.rpartition(":") for name in names), strict=True)
    if (
        len(set(repositories)) == 1
        and repositories[0] not in ("", "oci")
        and "/" not in "".join(tags)
    ):
        return repositories[0], list(tags)
    return None, names
