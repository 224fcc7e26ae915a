"""Shell commands of several lines, in which every line must succeed."""

import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ast_grep_py import SgNode

_OWN_CHECKS = re.compile(r"(?m)^\s*set\s+(\+\w*e|\+o\s+errexit)")


def has_several_lines(script: str) -> bool:
    return "\n" in script.strip()


def with_every_line_checked(script: str) -> str:
    """The script for `sh -e`, which by itself goes on after a failed `! grep x` or `a && b`."""
    if _OWN_CHECKS.search(script) or not re.search(r"!|&&", script):
        return script
    from ast_grep_py import SgRoot

    program = SgRoot(script, "bash").root()
    if program.find(kind="ERROR"):
        return script
    unchecked = filter(_escapes_errexit, program.children())
    return program.commit_edits([line.replace(f"{line.text()} || exit") for line in unchecked])


def _escapes_errexit(statement: "SgNode") -> bool:
    if statement.find(kind="heredoc_redirect"):
        return False  # Nothing may follow its end marker.
    if statement.kind() in ("redirected_statement", "pipeline"):
        return _escapes_errexit(statement.children()[0])
    return statement.kind() in ("list", "negated_command")
