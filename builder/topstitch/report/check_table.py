"""The results of `check` as a table of patches by bases."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from topstitch.report.results import result_text
from topstitch.report.tables import markdown_table, markdown_text, text_table
from topstitch.report.terminal import printable
from topstitch.results.build import Result


def check_text(results: Sequence[Result]) -> str:
    """With several bases, a table and then the notes on each patch that failed."""
    blocks = []
    for recipe, on_bases in _by_recipe(results):
        if len(on_bases) == 1:
            blocks.append(result_text(on_bases[0]))
            continue
        repository, rows = _table(on_bases)
        title = f"{recipe} on {repository}" if repository else recipe
        blocks.append(printable("\n".join([title, *text_table(rows)])))
        for result in on_bases:
            if failed := tuple(patch for patch in result.patches if not patch.state.is_fine):
                blocks.append(result_text(replace(result, patches=failed)))
    return "\n\n".join(blocks)


def check_markdown(results: Sequence[Result]) -> str:
    blocks = []
    for recipe, on_bases in _by_recipe(results):
        repository, rows = _table(on_bases)
        blocks.append(f"### {markdown_text(f'{recipe} on {repository}' if repository else recipe)}")
        blocks.append("\n".join(markdown_table([list(map(markdown_text, row)) for row in rows])))
    return "\n\n".join(blocks)


def _by_recipe(results: Sequence[Result]) -> Iterator[tuple[str, list[Result]]]:
    for recipe, on_bases in groupby(results, lambda result: result.recipe):
        yield recipe, list(on_bases)


def _table(results: Sequence[Result]) -> tuple[str | None, list[list[str]]]:
    repository, headers = _headers([result.base for result in results])
    states = [{patch.name: str(patch.state) for patch in result.patches} for result in results]
    blanks = ["error" if result.error else "-" for result in results]
    rows = [
        [name, *(known.get(name, blank) for known, blank in zip(states, blanks, strict=True))]
        for name in dict.fromkeys(name for known in states for name in known)
    ]
    return repository, [["patch", *headers], *(rows or [["(none)", *blanks]])]


def _headers(bases: Sequence[str]) -> tuple[str | None, list[str]]:
    """The shortest names that tell the bases apart, and the repository if tags do."""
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
