"""Tidy shell text from which commands were taken out."""

import re

from ast_grep_py import SgNode

from topstitch.importing.compose.commands import is_harmless
from topstitch.syntax.shell import parse_shell
from topstitch.syntax.tree import span

# A marker for a removed command. What follows it runs as if that command had succeeded.
REMOVED = "topstitch_removed_command"


def without_removed(text: str) -> str:
    """Delete the `REMOVED` markers from shell text, with the syntax that they leave useless."""
    while mark := parse_shell(text).find(kind="command", regex=f"^{REMOVED}$"):
        start, end, new = _simplification(mark, text)
        text = text[:start] + new + text[end:]
    return text.replace(REMOVED, ":")


def _simplification(mark: SgNode, text: str) -> tuple[int, int, str]:
    """The edit that removes one marker, as its start, its end and the new text."""
    parent = mark.parent() or mark
    others = [
        each
        for each in parent.children()
        if each.is_named() and each.kind() != "comment" and span(each) != span(mark)
    ]
    if parent.kind() == "list":
        if any(each.kind() == "&&" for each in parent.children()):
            return *span(parent), others[0].text()
        if span(parent)[0] == span(mark)[0]:
            return *span(parent), REMOVED
    loop = parent.parent() if parent.kind() == "do_group" else None
    if loop and loop.kind() == "for_statement" and all(map(_only_talks, others)):
        return *span(loop), REMOVED
    if parent.kind() == "program" and others:
        start, end = span(mark)
        before = text[:start].rstrip(" \t")
        is_line_start = before.endswith("\n") or not before
        rest = re.sub(r"\A[ \t]*(?:;[ \t]*)?" + r"\n?" * is_line_start, "", text[end:])
        return (len(before) if is_line_start else start), len(text) - len(rest), ""
    return *span(mark), ":"


def _only_talks(statement: SgNode) -> bool:
    """Whether a statement changes no file and assigns no variable, like `echo`."""
    return is_harmless(statement) and not statement.find(kind="variable_assignment")
