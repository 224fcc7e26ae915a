"""The result of `import` as text."""

import shlex

from topstitch.importing.importer import ImportResult
from topstitch.report.authoring import listed_files, omission_lines
from topstitch.report.terminal import printable


def import_text(result: ImportResult) -> str:
    lines = [f"Wrote {result.recipe}, from {result.source}", f"base: {result.base}"]
    for key in ("run", "uninstall", "install", "config", "profiles"):
        if entries := getattr(result, key):
            lines.append(f"{key}: {', '.join(entries)}")
    for patch in result.patches:
        lines += [f"patch: {patch.path}", *listed_files(patch.files)]
    lines += omission_lines("Left out", result.left_out)
    lines += omission_lines("Not expressed", result.not_expressed)
    lines += omission_lines("Different in the built recipe", result.differences)
    lines += (f"note: {note}" for note in result.notes)
    if result.differences:
        lines.append("The recipe does not give the original's files. Add the rest by hand.")
    else:
        but = ", but for what is listed above" if result.left_out or result.not_expressed else ""
        lines.append(f"Built, the recipe has the same files as the original{but}.")
        lines.append(f"Test it with `{shlex.join(['topstitch', 'build', result.recipe])}`.")
    return printable("\n".join(lines))
