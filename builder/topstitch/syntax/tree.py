"""Syntax trees of any language, from tree-sitter's grammars through ast-grep."""

import posixpath
import re
from collections.abc import Iterator

from ast_grep_py import SgNode, SgRoot

EXTENSIONS = {
    "python": ("", ".py", ".pyi"),
    "c": (".c",),
    "cpp": (".cc", ".cpp", ".cxx", ".cu", ".cuh", ".h", ".hpp", ".hip"),
    "go": (".go",),
    "javascript": (".js", ".mjs", ".cjs"),
    "rust": (".rs",),
    "typescript": (".ts",),
}


def language_of(path: str) -> str | None:
    """The language that a file's extension stands for, or None if it has no grammar here."""
    extension = posixpath.splitext(path)[1]
    return next((name for name, known in EXTENSIONS.items() if extension in known), None)


def parse(text: str, language: str = "python") -> SgNode:
    """Parse text. A byte that is not UTF-8 becomes one placeholder, so offsets index `text`."""
    return SgRoot(re.sub("[\ud800-\udfff]", "_", text), language).root()


def span(node: SgNode) -> tuple[int, int]:
    """The offsets at which a node's text starts and ends."""
    extent = node.range()
    return extent.start.index, extent.end.index


def line_of(node: SgNode) -> int:
    """Return the number, from 1, of the line on which a node starts."""
    return node.range().start.line + 1


def descendants(root: SgNode) -> Iterator[SgNode]:
    """Yield a syntax node and every node below it."""
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += node.children()


def is_fault(node: SgNode) -> bool:
    """Whether a node is a parse error, a missing token or a Python 2 `print` statement."""
    start, end = span(node)
    was_inserted = start == end and node.parent() is not None
    return was_inserted or node.kind() in ("ERROR", "print_statement")


def fault_count(root: SgNode) -> int:
    """Count the syntax errors in a tree."""
    return sum(map(is_fault, descendants(root)))
