"""The result of `diff` as text."""

import json

from topstitch.report.results import findings_lines
from topstitch.report.terminal import printable
from topstitch.workflows.diff import ImageDifference


def difference_text(difference: ImageDifference) -> str:
    lines = [f"{difference.base} ({difference.platform})"]
    lines += [f"  run       {json.dumps(step, ensure_ascii=False)}" for step in difference.run]
    lines += [f"  package   {package}" for package in difference.packages]
    lines += [f"  {file.change:<10}{file.path}" for file in difference.files]
    for setting in difference.config:
        old, new = (json.dumps(value, ensure_ascii=False) for value in (setting.old, setting.new))
        lines.append(f"  config    {setting.name}: {old} -> {new}")
    if len(lines) == 1:
        lines.append("  nothing changes")
    lines += [f"  {line}" for line in findings_lines(difference.findings)]
    diffs = "".join(file.diff for file in difference.files)
    return printable("\n".join([*lines, "", diffs]).rstrip("\n"))
