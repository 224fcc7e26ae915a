"""The result of `diff` as text."""

import json

from topstitch.bisecting.differences import ValueDifference
from topstitch.bisecting.vendor_changes import VendorChanges
from topstitch.report.results import findings_lines
from topstitch.report.terminal import printable
from topstitch.workflows.diff import ImageDifference


def difference_text(difference: ImageDifference) -> str:
    """Format what a recipe changes in a base: steps, packages, files and config."""
    lines = [f"{difference.base} ({difference.platform})"]
    lines += [f"  run       {json.dumps(step, ensure_ascii=False)}" for step in difference.run]
    lines += [f"  package   {package}" for package in difference.packages]
    lines += [f"  {file.change:<10}{file.path}" for file in difference.files]
    lines += map(_config_line, difference.config)
    if len(lines) == 1:
        lines.append("  nothing changes")
    lines += [f"  {line}" for line in findings_lines(difference.findings)]
    diffs = "".join(file.diff for file in difference.files)
    return printable("\n".join([*lines, "", diffs]).rstrip("\n"))


def vendor_changes_text(changes: VendorChanges) -> str:
    """Format what differs between two images, for `diff --from --to`."""
    lines = [
        *map(_config_line, changes.config),
        *(f"  package   {it}{' (other files)' * (it.old == it.new)}" for it in changes.packages),
        *(f"  system    {package}" for package in changes.system_packages),
        *(f"  {file.change:<10}{file.path}" for file in changes.files),
    ] or ["  the config, the packages and the named paths are the same"]
    heading = f"{changes.old} -> {changes.new} ({changes.platform})"
    diffs = "".join(file.diff for file in changes.files)
    return printable("\n".join([heading, *lines, "", diffs]).rstrip("\n"))


def _config_line(setting: ValueDifference) -> str:
    """Format one changed setting as `config NAME: OLD -> NEW`."""
    old, new = (json.dumps(value, ensure_ascii=False) for value in (setting.old, setting.new))
    return f"  config    {setting.name}: {old} -> {new}"
