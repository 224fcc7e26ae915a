"""The results of `edit`, `capture` and `add` as text."""

import shlex
from textwrap import indent

from topstitch.authoring.steps import WrittenPatch
from topstitch.report.terminal import printable
from topstitch.workflows.edit import EditResult

_MOST_FILES_LISTED = 20


def edit_text(result: EditResult, patch: str | None) -> str:
    lines = [f"{result.work_tree} holds these files of {result.base}"]
    lines += _listed(result.files)
    command = shlex.join(["topstitch", "capture", result.recipe, patch or "NAME"])
    return printable("\n".join([*lines, f"Change them, then run `{command}`."]))


def written_text(patch: WrittenPatch) -> str:
    verb = "Added" if patch.created else "Refreshed"
    lines = [f"{verb} {patch.path} in {patch.recipe}. It applies to {patch.base}"]
    lines += [*_listed(patch.files), *(indent(note, "  ") for note in patch.notes)]
    return printable("\n".join(lines))


def _listed(files: tuple[str, ...]) -> list[str]:
    more = len(files) - _MOST_FILES_LISTED
    return [f"  {file}" for file in files[:_MOST_FILES_LISTED]] + [f"  and {more} more"] * (
        more > 0
    )
