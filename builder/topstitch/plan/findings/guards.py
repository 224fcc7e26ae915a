"""What surrounds a place in Python source: code that expects a failure, or that never runs."""

import re
from collections.abc import Iterator
from functools import cached_property

from ast_grep_py import Relation, SgNode

from topstitch.edits.syntax import parse

_TYPE_CHECKING = re.compile(r"(?:\w+\.)?TYPE_CHECKING(?: and .*)?", re.DOTALL)
_ASKS_WHAT_IS_THERE = re.compile(r"version|hasattr|find_spec|signature|_available\b", re.IGNORECASE)
_FUNCTIONS = ("function_definition", "lambda")


class Guards:
    def __init__(self, source: str):
        self._source = source

    @cached_property
    def _root(self) -> SgNode:
        return parse(self._source)

    @cached_property
    def type_checking_blocks(self) -> list[SgNode]:
        """The `if` statements whose first branch only type checkers follow."""
        if "TYPE_CHECKING" not in self._source:
            return []
        asked: Relation = {"field": "condition", "regex": "TYPE_CHECKING"}
        found = self._root.find_all(kind="if_statement", has=asked)
        return [each for each in found if _TYPE_CHECKING.fullmatch(_text(each, "condition"))]

    @cached_property
    def type_checking_lines(self) -> set[int]:
        bodies = filter(None, (each.field("consequence") for each in self.type_checking_blocks))
        return {line for body in bodies for line in lines_of(body)}

    def at_run_time(self) -> str:
        """The source without what only type checkers see. Lines keep their numbers."""
        lines = self._source.split("\n")
        for block in reversed(self.type_checking_blocks):
            start, body = block.range().start, block.field("consequence") or block
            end = body.range().end.line
            lines[start.line : end + 1] = [
                f"{lines[start.line][: start.column]}if False: pass",
                *[""] * (end - start.line),
            ]
        return "\n".join(lines)

    def around(self, line: int, column: int) -> "Surroundings":
        """Both count from 1."""
        place, path = (line - 1, column - 1), [self._root]
        while inner := next((each for each in path[-1].children() if _holds(each, place)), None):
            path.append(inner)
        is_postponed = re.search(r"^from __future__ import .*annotations", self._source, re.M)
        return Surroundings(path[::-1], bool(is_postponed))


class Surroundings:
    def __init__(self, nodes: list[SgNode], postpones_annotations: bool):
        """`nodes` goes from the innermost to the module."""
        self._nodes, self._postpones_annotations = nodes, postpones_annotations

    def is_caught(self, *exceptions: str) -> bool:
        """Whether a `try` or a `suppress` names one of these; "" stands for a bare `except`."""
        for node, inner in self._in_function():
            if node.kind() == "try_statement" and inner.kind() == "block":
                handlers = (each for each in node.children() if each.kind() == "except_clause")
                if any(_caught_by(each) & set(exceptions) for each in handlers):
                    return True
            elif node.kind() == "with_statement" and inner.kind() == "block":
                listed = re.findall(r"suppress\(([^)]*)", node.text().partition(":\n")[0])
                if set(re.findall(r"\w+", " ".join(listed))) & set(exceptions):
                    return True
        return False

    @property
    def tried_first(self) -> range | None:
        """In an `except` clause, the lines of the `try` that must fail before it runs."""
        for node, inner in self._in_function():
            if inner.kind() == "except_clause" and (body := node.field("body")):
                return lines_of(body)
        return None

    @property
    def asks_what_is_there(self) -> bool:
        """Whether a condition tests a version or a presence, as code for several releases does."""
        return any(map(_ASKS_WHAT_IS_THERE.search, self._conditions(and_early_exits=False)))

    @property
    def is_conditional(self) -> bool:
        return any(self._conditions(and_early_exits=True))

    def is_unevaluated_annotation(self, version: str) -> bool:
        kinds = [node.kind() for node in self._nodes]
        if "type" not in kinds:
            return False
        is_local = "function_definition" in kinds and "assignment" in kinds[kinds.index("type") :]
        is_lazy = self._postpones_annotations or int(version[2:]) >= 14
        return is_lazy or is_local or "string" in kinds or "type_alias_statement" in kinds

    @property
    def callee(self) -> str:
        """The last name of what the nearest call calls."""
        call = next((node for node in self._nodes if node.kind() == "call"), None)
        return _text(call, "function").rpartition(".")[2] if call else ""

    def _conditions(self, and_early_exits: bool) -> Iterator[str]:
        for node, inner in zip(self._nodes[1:], self._nodes, strict=False):
            if node.kind() in ("if_statement", "elif_clause"):
                if inner.kind() in ("block", "elif_clause", "else_clause"):
                    yield _text(node, "condition")
            elif node.kind() == "conditional_expression":
                yield node.children()[2].text()
            elif node.kind() == "block" and and_early_exits:
                for earlier in inner.prev_all():
                    if earlier.kind() == "if_statement" and re.search(
                        r"\b(?:return|raise)\b", earlier.text()
                    ):
                        yield _text(earlier, "condition")

    def _in_function(self) -> Iterator[tuple[SgNode, SgNode]]:
        """Each node with its child on the way here. A function's body runs later, unguarded."""
        for node, inner in zip(self._nodes[1:], self._nodes, strict=False):
            if node.kind() in _FUNCTIONS:
                return
            yield node, inner


def lines_of(node: SgNode) -> range:
    extent = node.range()
    return range(extent.start.line + 1, extent.end.line + 2)


def _holds(node: SgNode, place: tuple[int, int]) -> bool:
    extent = node.range()
    return (extent.start.line, extent.start.column) <= place < (extent.end.line, extent.end.column)


def _text(node: SgNode, field: str) -> str:
    return child.text() if (child := node.field(field)) else ""


def _caught_by(handler: SgNode) -> set[str]:
    return set(re.findall(r"\w+", handler.text().partition(":")[0])[1:]) or {""}
