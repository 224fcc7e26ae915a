"""Remove calls that stand as statements of their own."""

import difflib
import re
from dataclasses import dataclass

from ast_grep_py import SgNode

from topstitch.edits.outcome import Outcome, State, conflict
from topstitch.edits.regions import regions_named
from topstitch.edits.syntax import is_python, line_of, parse, span, statements
from topstitch.edits.text_edit import TextEdit, miscounted

_GAP = r"(?:[ \t\f]|\\\r?\n)*"
_SEPARATOR = re.compile(f"{_GAP};{_GAP}")
_REST_OF_LINE = re.compile(rf"{_GAP};?{_GAP}(?:#[^\r\n]*)?(?:\r?\n|\Z)")


@dataclass(frozen=True)
class RemoveCall(TextEdit):
    callee: str
    within: str | None = None
    count: int = 1

    def change(self, text: str) -> str | Outcome:
        if "." in self.file.rpartition("/")[2] and not is_python(self.file):
            return conflict("`remove_call` reads Python only; use `rewrite` or `replace`")
        regions = regions_named(parse(text), self.within)
        if isinstance(regions, Outcome):
            return regions
        every_call = [call for region in regions for call in region.find_all(kind="call")]
        calls = [call for call in every_call if _callee(call) == self.callee]
        where = f" in {self.within}" if self.within else ""
        if not calls:
            return self._none_left(text, regions, set(map(_callee, every_call)), where)
        if len(calls) != self.count:
            what = f"{self.callee} is called{where}"
            return miscounted(self.count, what, len(calls), map(line_of, calls))
        doomed = []
        for call in calls:
            statement = _as_statement(call)
            if statement is None:
                line = line_of(call)
                return conflict(f"the value of the call on line {line} is used; use `rewrite`")
            if call.find(any=[{"kind": "named_expression"}, {"kind": "yield"}]):
                line = line_of(call)
                return conflict(f"the call on line {line} assigns or yields; use `rewrite`")
            doomed.append(statement)
        return _without(text, doomed)

    def _none_left(
        self, text: str, regions: list[SgNode], callees: set[str], where: str
    ) -> Outcome:
        """The outcome when no call is found: present, unless a typo or parse error may hide one."""
        near = sorted(name for name in callees if name.endswith(f".{self.callee}"))
        if not re.search(rf"(?<![\w.]){re.escape(self.callee)}(?!\w)", text):
            near += difflib.get_close_matches(self.callee, callees, 1, 0.9)
        if near:
            return conflict(f"no call of {self.callee}{where}; did you mean {near[0]}?")
        for region in regions:
            if (unread := region.find(kind="ERROR")) and f"{self.callee}(" in unread.text():
                return conflict(f"the code at line {line_of(unread)} cannot be parsed")
        return Outcome(State.PRESENT, (f"no call of {self.callee} is left{where}",))


def _callee(call: SgNode) -> str:
    function = call.field("function")
    # In `[*f()]` the grammar takes the star as a part of the name.
    return re.sub(r"#.*|[\s\\*]", "", function.text()) if function else ""


def _as_statement(call: SgNode) -> SgNode | None:
    for node in call.ancestors():
        if node.kind() == "expression_statement" and len(statements(node)) == 1:
            return node
        if node.kind() != "parenthesized_expression":
            break
    return None


def _without(text: str, doomed: list[SgNode]) -> str:
    spans = set(map(span, doomed))
    # Remove from the end, so that earlier offsets stay valid.
    for statement in sorted(doomed, key=span, reverse=True):
        start, end = span(statement)
        block = statement.parent()
        siblings = [span(node) for node in statements(block)] if block else [(start, end)]
        at = siblings.index((start, end))
        if block and block.kind() == "block" and at == 0 and spans.issuperset(siblings):
            text = f"{text[:start]}pass{text[end:]}"
        elif at and _SEPARATOR.fullmatch(text, siblings[at - 1][1], start):
            text = text[: siblings[at - 1][1]] + text[end:]
        elif rest := _REST_OF_LINE.match(text, end):
            text = text[:start].rstrip(" \t\f") + text[rest.end() :]
        else:
            separator = _SEPARATOR.match(text, end)
            text = text[:start] + text[separator.end() if separator else end :]
    return text
