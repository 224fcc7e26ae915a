"""Remove calls that stand as statements of their own."""

import difflib
import re
from dataclasses import dataclass

from ast_grep_py import SgNode

from topstitch.edits.outcome import Outcome, State, conflict
from topstitch.edits.syntax import parse, scopes, statements
from topstitch.edits.text_edit import TextEdit

_REST_OF_LINE = re.compile(r"[ \t]*;?[ \t]*(?:#[^\r\n]*)?(?:\r?\n|\Z)")
_SEPARATOR_AFTER = re.compile(r"[ \t]*;[ \t]*")


@dataclass(frozen=True)
class RemoveCall(TextEdit):
    callee: str
    within: str | None = None
    count: int = 1

    def change(self, text: str) -> str | Outcome:
        root = parse(text)
        regions = regions_named(root, self.within)
        if isinstance(regions, Outcome):
            return regions
        every_call = [call for region in regions for call in region.find_all(kind="call")]
        calls = [call for call in every_call if _callee(call) == self.callee]
        where = f" in {self.within}" if self.within else ""
        if not calls:
            near = difflib.get_close_matches(self.callee, set(map(_callee, every_call)), 1, 0.9)
            if near and self.callee not in text:
                return conflict(f"no call of {self.callee}{where}; did you mean {near[0]}?")
            return Outcome(State.PRESENT, (f"no call of {self.callee} is left{where}",))
        if len(calls) != self.count:
            lines = ", ".join(str(call.range().start.line + 1) for call in calls)
            return conflict(
                f"`count` is {self.count}, but {self.callee} is called {len(calls)} "
                f"time(s){where} (line {lines})"
            )
        doomed = []
        for call in calls:
            statement = _as_statement(call)
            if statement is None:
                line = call.range().start.line + 1
                return conflict(f"the value of the call on line {line} is used; use `rewrite`")
            doomed.append(statement)
        return _without(text, doomed)


def regions_named(root: SgNode, within: str | None) -> list[SgNode] | Outcome:
    """The definitions whose dotted name ends in `within`, or the whole file."""
    if within is None:
        return [root]
    defined = list(scopes(root))
    regions = [node for name, node in defined if name == within] or [
        node for name, node in defined if name.endswith(f".{within}")
    ]
    if regions:
        return regions
    close = difflib.get_close_matches(within, [name for name, _ in defined], 1)
    hint = f"; did you mean {close[0]}?" if close else ""
    return Outcome(State.MISSING, (f"{within} is not defined there{hint}",))


def _callee(call: SgNode) -> str:
    function = call.field("function")
    return re.sub(r"[\s\\]", "", function.text()) if function else ""


def _as_statement(call: SgNode) -> SgNode | None:
    for node in call.ancestors():
        if node.kind() == "expression_statement" and len(statements(node)) == 1:
            return node
        if node.kind() != "parenthesized_expression":
            break
    return None


def _without(text: str, doomed: list[SgNode]) -> str:
    starts = {statement.range().start.index for statement in doomed}
    # From the end, so that the offsets of those still to go stay true.
    for statement in sorted(doomed, key=lambda node: -node.range().start.index):
        start, end = statement.range().start.index, statement.range().end.index
        block = statement.parent()
        siblings = [node.range().start.index for node in statements(block)] if block else []
        before = text[text.rfind("\n", 0, start) + 1 : start].removeprefix("\ufeff")
        rest = _REST_OF_LINE.match(text, end)
        if block and block.kind() == "block" and starts >= set(siblings) and start == siblings[0]:
            text = f"{text[:start]}pass{text[end:]}"
        elif rest and not before.strip():
            text = text[: start - len(before)] + text[rest.end() :]
        elif separator := _SEPARATOR_AFTER.match(text, end):
            text = text[:start] + text[separator.end() :]
        else:
            text = text[:start] + text[end:]
    return text
