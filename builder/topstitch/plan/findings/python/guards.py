"""What surrounds a place in Python source: code that expects a failure, or that never runs."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from ast_grep_py import Relation, Rule, SgNode

from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.outline import ModuleOutline
from topstitch.syntax.python import statements
from topstitch.syntax.tree import parse

_TYPE_CHECKING = re.compile(r"(?:\w+\.)?TYPE_CHECKING(?: and .*)?", re.DOTALL)
_NOT_TYPE_CHECKING = re.compile(r"not +(?:\w+\.)?TYPE_CHECKING")
_ASKS_WHAT_IS_THERE = re.compile(r"\b(?:hasattr|find_spec|signature)\(\s*[\"']?([\w.]*)")
# Stands for the exceptions in a variable whose value is not in sight.
UNKNOWN_EXCEPTIONS = "?"
_LOWER_CASE_EXCEPTIONS = ("error", "gaierror", "timeout")
_FUNCTIONS = ("function_definition", "lambda")


class Guards:
    """Finds a module's `TYPE_CHECKING` blocks, and the code that surrounds any place in it."""

    def __init__(self, source: str, outline: ModuleOutline):
        self._source = source
        # The module is parsed in parts, which begin at its top-level classes and functions.
        starts = (
            each.lines.start - 1 for each in outline.sections if each.name and not each.indent
        )
        self._starts = sorted({0, *starts}) if outline.is_exact else [0]
        self._roots: dict[int, SgNode] = {}

    @cached_property
    def _lines(self) -> list[str]:
        return self._source.split("\n")

    def _root_at(self, line: int) -> SgNode:
        """The tree of the part that holds a line, counted from 0. Its lines keep their numbers."""
        after = bisect_right(self._starts, line)
        start, end = self._starts[after - 1], next(iter(self._starts[after:]), None)
        if start not in self._roots:
            self._roots[start] = parse("\n" * start + "\n".join(self._lines[start:end]))
        return self._roots[start]

    def _find_near(self, word: str, rule: Rule) -> list[SgNode]:
        """The nodes that fit a rule, in the parts that have a word."""
        lines = (at for at, line in enumerate(self._lines) if word in line)
        firsts = {bisect_right(self._starts, line): line for line in lines}
        return [node for line in firsts.values() for node in self._root_at(line).find_all(**rule)]

    def values_of(self, name: str) -> list[str]:
        """What the module assigns to any variable or attribute of this name."""
        target: Relation = {"field": "left", "regex": rf"(^|\.){name}$"}
        kinds: list[Rule] = [{"kind": "assignment"}, {"kind": "augmented_assignment"}]
        return [_text(it, "right") for it in self._find_near(name, {"any": kinds, "has": target})]

    @cached_property
    def _asking(self) -> list[SgNode]:
        """The `if` statements whose condition mentions `TYPE_CHECKING`."""
        if "TYPE_CHECKING" not in self._source:
            return []
        asked: Relation = {"field": "condition", "regex": "TYPE_CHECKING"}
        return self._find_near("TYPE_CHECKING", {"kind": "if_statement", "has": asked})

    @cached_property
    def _for_checkers(self) -> list[SgNode]:
        """The `if` statements whose first branch only type checkers follow."""
        return [each for each in self._asking if _TYPE_CHECKING.fullmatch(_text(each, "condition"))]

    @cached_property
    def _for_python(self) -> list[SgNode]:
        """The `if not TYPE_CHECKING` statements, whose first branch only Python follows."""
        return [e for e in self._asking if _NOT_TYPE_CHECKING.fullmatch(_text(e, "condition"))]

    @property
    def differs_at_run_time(self) -> bool:
        """Whether Python runs other code in this module than type checkers see."""
        return bool(self._for_checkers or self._for_python)

    @cached_property
    def type_checking_lines(self) -> set[int]:
        """The numbers of the lines that only type checkers read, since they never run."""
        return _first_branches(self._for_checkers) | _other_branches(self._for_python)

    @cached_property
    def run_time_lines(self) -> set[int]:
        """The lines that run, but that type checkers pass over."""
        return _other_branches(self._for_checkers) | _first_branches(self._for_python)

    def at_run_time(self) -> str:
        """The source without what only type checkers see. Lines keep their numbers."""
        lines = list(self._lines)
        for block in self._for_python:
            at = block.range().start.line
            lines[at] = _NOT_TYPE_CHECKING.sub(lambda old: "True".ljust(len(old[0])), lines[at], 1)
        for block in reversed(self._for_checkers):
            start, body = block.range().start, block.field("consequence") or block
            end = body.range().end.line
            lines[start.line : end + 1] = [
                f"{lines[start.line][: start.column]}if False: pass",
                *[""] * (end - start.line),
            ]
        return "\n".join(lines)

    def around(self, line: int, column: int) -> "Surroundings":
        """What surrounds a place. Its line and column count from 1."""
        place, path = (line - 1, column - 1), [self._root_at(line - 1)]
        while inner := _child_at(path[-1], place):
            path.append(inner)
        return Surroundings(path[::-1], self)

    @cached_property
    def postpones_annotations(self) -> bool:
        return bool(re.search(r"^from __future__ import .*annotations", self._source, re.M))


def guards_of(module: Module) -> Guards:
    """The finder of what surrounds the places in a module. The last few are kept."""
    return _guards_of(module.source, module.outline)


_guards_of = lru_cache(1 << 3)(Guards)


class Surroundings:
    """The syntax nodes around one place: its conditions, `try` blocks and function."""

    def __init__(self, nodes: list[SgNode], module: Guards):
        """`nodes` goes from the innermost to the module."""
        self._nodes, self._module = nodes, module

    def is_caught(self, *exceptions: str, may_reraise: bool = False) -> bool:
        """Whether a `try` or `suppress` around this place catches one of these exceptions.

        "" stands for a bare `except`. A handler that ends in `raise` counts only with
        `may_reraise`.
        """
        for node, inner in self._in_function():
            if node.kind() == "try_statement" and inner.kind() == "block":
                handlers = (each for each in node.children() if each.kind() == "except_clause")
                coping = (each for each in handlers if may_reraise or not _ends_in_raise(each))
                if any(self._caught_by(each) & set(exceptions) for each in coping):
                    return True
            elif node.kind() == "with_statement" and inner.kind() == "block":
                listed = re.findall(r"suppress\(([^)]*)", node.text().partition(":\n")[0])
                if self._exceptions_in(" ".join(listed)) & set(exceptions):
                    return True
        return False

    @property
    def tried_first(self) -> range | None:
        """In an `except` clause, the lines of the `try` that must fail before it runs."""
        for node, inner in self._in_function():
            if inner.kind() == "except_clause" and (body := node.field("body")):
                return lines_of(body)
        return None

    def asks_for(self, names: Sequence[str]) -> bool:
        """Whether a test with `hasattr`, `find_spec` or `signature` mentions one of these names."""
        words = {name.rpartition(".")[2] for name in names}
        tests = filter(_ASKS_WHAT_IS_THERE.search, [*self.conditions, *self.early_exits])
        return any(words & {*re.findall(r"\w+", each)} for each in tests)

    @property
    def probed(self) -> list[str]:
        """What the conditions around this place give to `hasattr`, `find_spec` or `signature`."""
        return [it for each in self.conditions for it in _ASKS_WHAT_IS_THERE.findall(each)]

    @property
    def is_conditional(self) -> bool:
        """Whether the place is under a condition, or after a possible early exit."""
        return bool(self.conditions or self.early_exits)

    @property
    def function(self) -> str | None:
        """The name of the innermost function whose body holds this place."""
        for node, inner in zip(self._nodes[1:], self._nodes, strict=False):
            if node.kind() == "function_definition" and inner.kind() == "block":
                return _text(node, "name")
        return None

    def is_unevaluated_annotation(self, version: str) -> bool:
        """Whether this place is in a type annotation that this Python version never evaluates."""
        kinds = [node.kind() for node in self._nodes]
        if "string" in kinds and "interpolation" not in kinds:  # As in `cast("Shop", x)`.
            return True
        if "type" not in kinds:
            return False
        is_local = "function_definition" in kinds and "assignment" in kinds[kinds.index("type") :]
        is_lazy = self._module.postpones_annotations or int(version[2:]) >= 14
        return is_lazy or is_local or "type_alias_statement" in kinds

    @cached_property
    def conditions(self) -> list[str]:
        """The tests of the branches that hold this place."""
        found = []
        for node, inner in zip(self._nodes[1:], self._nodes, strict=False):
            kind = node.kind()
            if kind in ("if_statement", "elif_clause"):
                if inner.kind() in ("block", "elif_clause", "else_clause"):
                    earlier = (each for each in inner.prev_all() if each.kind() == "elif_clause")
                    found += [_text(each, "condition") for each in (node, *earlier)]
            elif kind == "conditional_expression":
                found.append(node.children()[2].text())
            elif kind == "boolean_operator" and inner.prev():
                found.append(_text(node, "left"))
            elif kind == "match_statement" and inner.kind() == "block":
                found.append(_text(node, "subject"))
        return found

    @cached_property
    def early_exits(self) -> list[str]:
        """The tests of earlier statements that may leave before this place is reached."""
        return [
            _text(earlier, "condition")
            for node, inner in zip(self._nodes[1:], self._nodes, strict=False)
            if node.kind() == "block"
            for earlier in inner.prev_all()
            if earlier.kind() == "if_statement"
            and re.search(r"\b(?:return|raise|continue)\b", earlier.text())
        ]

    def _caught_by(self, handler: SgNode) -> set[str]:
        """The exceptions that an `except` clause names, or {""} for a bare one."""
        named = re.sub(r"^except\*?|\bas +\w+|#.*", "", handler.text()).partition(":")[0]
        return self._exceptions_in(named) or {""}

    def _exceptions_in(self, text: str, seen: frozenset[str] = frozenset()) -> set[str]:
        """The last names in a list of exceptions, with each variable replaced by its values."""
        found = set(re.findall(r"\b(\w+)\b(?!\.)", text)) - seen
        # An exception's class has capitals and small letters, and no underscore within.
        for name in [each for each in found if not re.fullmatch(r"_?[A-Z]+[a-z][^\W_]*", each)]:
            values = self._module.values_of(name)
            found |= self._exceptions_in(" ".join(values), seen | {name})
            found |= set() if values or name in _LOWER_CASE_EXCEPTIONS else {UNKNOWN_EXCEPTIONS}
        return found

    def _in_function(self) -> Iterator[tuple[SgNode, SgNode]]:
        """Each enclosing node, with its child that leads here, up to the nearest function.

        Guards outside a function do not cover its body, which runs later.
        """
        for node, inner in zip(self._nodes[1:], self._nodes, strict=False):
            if node.kind() in _FUNCTIONS:
                return
            yield node, inner


def lines_of(node: SgNode) -> range:
    """Return the numbers of the lines that a node covers, counted from 1."""
    extent = node.range()
    return range(extent.start.line + 1, extent.end.line + 2)


def _first_branches(blocks: list[SgNode]) -> set[int]:
    """Return the lines in the bodies of these `if` statements."""
    bodies = filter(None, (each.field("consequence") for each in blocks))
    return {line for body in bodies for line in lines_of(body)}


def _other_branches(blocks: list[SgNode]) -> set[int]:
    """Return the lines in the `elif` and `else` branches of these `if` statements."""
    others = (branch for each in blocks for branch in each.field_children("alternative"))
    return {line for branch in others for line in lines_of(branch)}


def _ends_in_raise(handler: SgNode) -> bool:
    return statements(handler.children()[-1])[-1].kind() == "raise_statement"


def _child_at(node: SgNode, place: tuple[int, int]) -> SgNode | None:
    """The child of a node that covers a line and column."""
    children = node.children()
    after = bisect_right(children, place, key=_start_of)
    return children[after - 1] if after and _holds(children[after - 1], place) else None


def _start_of(node: SgNode) -> tuple[int, int]:
    start = node.range().start
    return start.line, start.column


def _holds(node: SgNode, place: tuple[int, int]) -> bool:
    """Whether a node covers a line and column."""
    extent = node.range()
    return (extent.start.line, extent.start.column) <= place < (extent.end.line, extent.end.column)


def _text(node: SgNode, field: str) -> str:
    """Return the text of a node's field, or "" if it has none."""
    return child.text() if (child := node.field(field)) else ""
