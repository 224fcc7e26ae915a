"""The results of `edit`, `capture` and `add` as text."""

import shlex
from collections.abc import Sequence
from textwrap import indent

from topstitch.authoring.steps import WrittenPatch
from topstitch.importing.capturing.result import CapturedPatch
from topstitch.importing.changes.noise import BYTECODE
from topstitch.importing.changes.omissions import Omission
from topstitch.report.terminal import printable
from topstitch.workflows.edit import EditResult

_MOST_FILES_LISTED = 20
_MOST_FOR_A_REASON = 10


def edit_text(result: EditResult, patch: str | None) -> str:
    """Format the result of `edit`: the work tree, its files and the command to run next."""
    lines = [f"{result.work_tree} holds these files of {result.base}"]
    lines += listed_files(result.files)
    command = shlex.join(["topstitch", "capture", result.recipe, patch or "NAME"])
    return printable("\n".join([*lines, f"Change them, then run `{command}`."]))


def written_text(patch: WrittenPatch) -> str:
    """Format a patch that was written: where it is, its files, notes and omissions."""
    verb = "Added" if patch.created else "Refreshed"
    lines = [f"{verb} {patch.path} in {patch.recipe}. It applies to {patch.base}"]
    lines += [*listed_files(patch.files), *(indent(note, "  ") for note in patch.notes)]
    if isinstance(patch, CapturedPatch):
        lines += omission_lines("Held back, so the patch lacks them", patch.held_back)
        lines += omission_lines("Left out", patch.left_out)
        lines += omission_lines("Not expressed", patch.not_expressed)
    return printable("\n".join(lines))


def omission_lines(heading: str, omissions: Sequence[Omission]) -> list[str]:
    """List omissions under a heading, grouped by their reason. Bytecode is only counted."""
    lines = [f"{heading}:"] if omissions else []
    for reason in dict.fromkeys(each.reason for each in omissions):
        names = [each.name for each in omissions if each.reason == reason]
        if reason == BYTECODE and len(names) > 1:
            lines.append(f"  {reason}: {len(names)} paths, which --json lists")
        elif len(names) == 1:
            lines.append(f"  {names[0]}: {reason}")
        else:
            lines.append(f"  {reason}:")
            lines += (f"  {line}" for line in listed_files(names, _MOST_FOR_A_REASON))
    return lines


def listed_files(files: Sequence[str], most: int = _MOST_FILES_LISTED) -> list[str]:
    """Return indented lines for the first few files, and a count of the rest."""
    more = [f"  and {len(files) - most} more, which --json lists"] if len(files) > most else []
    return [f"  {file}" for file in files[:most]] + more
