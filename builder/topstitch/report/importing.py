"""The result of `import` as text. What needs a person comes first."""

import shlex
from collections.abc import Iterator, Sequence

from topstitch.importing.changes.omissions import Omission
from topstitch.importing.results import ImportResult
from topstitch.report.authoring import listed_files, omission_lines
from topstitch.report.terminal import printable


def import_text(result: ImportResult) -> str:
    """Format the result of `import`: what was written, and what was left out."""

    def others(omissions: Sequence[Omission]) -> list[Omission]:
        """Return the omissions that are not listed as held back."""
        return [each for each in omissions if each not in result.held_back]

    lines = [
        *omission_lines("Not taken", others(result.differences)),
        *omission_lines("Held back", result.held_back),
        f"Wrote {result.recipe}, from {result.source}",
        f"base: {result.base}",
    ]
    for key in ("run", "uninstall", "install", "config"):
        if entries := getattr(result, key):
            lines.append(f"{key}: {', '.join(entries)}")
    for patch in result.patches:
        lines += [f"patch: {patch.path}", *listed_files(patch.files)]
    lines += _recipe_lines(result)
    lines += omission_lines("Left out", others(result.left_out))
    lines += omission_lines("Not expressed", others(result.not_expressed))
    lines += (f"note: {note}" for note in result.notes)
    return printable("\n".join([*lines, *_verdict(result)]))


def _recipe_lines(result: ImportResult) -> Iterator[str]:
    """Yield lines for the written recipes' patches and profiles."""
    for recipe in result.recipes:
        if recipe.path != result.recipe:
            yield f"recipe: {recipe.path}, with {', '.join(recipe.patches) or 'no patch'}"
        if recipe.profiles:
            yield f"{'  ' * (recipe.path != result.recipe)}profiles: {', '.join(recipe.profiles)}"


def _verdict(result: ImportResult) -> Iterator[str]:
    """Yield the closing lines: whether the import is complete, and what to run next."""
    recipe = "each recipe" if len(result.recipes) > 1 else "the recipe"
    if result.differences:
        yield "The import is not complete. Add what is named above by hand."
        return
    if result.run:
        yield f"The `run` step was not built, so {recipe}'s Debian packages were not compared."
    else:
        but = ", but for what is listed above" if result.left_out or result.not_expressed else ""
        yield f"Built, {recipe} has the same files as the original{but}."
    check, build = (shlex.join(["topstitch", each, result.recipe]) for each in ("check", "build"))
    if result.passes_check:
        yield f"Test it with `{build}`."
    else:
        yield f"It will not build until the errors that `{check}` shows are corrected."
