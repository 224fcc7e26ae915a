"""Remove calls that are statements by themselves."""

import difflib
import re
from dataclasses import dataclass

from ast_grep_py import SgNode

from topstitch.edits.occurrences import Span
from topstitch.edits.outcome import Outcome, State, conflict
from topstitch.edits.regions import regions_named
from topstitch.edits.text_edit import TextEdit, miscounted
from topstitch.syntax.python import is_python, statements
from topstitch.syntax.tree import line_of, parse, span

_GAP = r"(?:[ \t\f]|\\\r?\n)*"
_SEPARATOR = re.compile(f"{_GAP};{_GAP}")
_LINE_END = re.compile(r"(?<![\\\r])\r?\n")
_REST_OF_LINE = re.compile(rf"{_GAP};?{_GAP}(?:#[^\r\n]*)?(?:\r?\n|\Z)")


@dataclass(frozen=True)
class RemoveCall(TextEdit):
    """The edit that removes the calls of one function from Python code."""

    callee: str
    within: str | None = None
    count: int = 1

    def change(self, text: str) -> str | Outcome:
        """Return the text without the named calls, or the outcome that says why not."""
        if "." in self.file.rpartition("/")[2] and not is_python(self.file):
            return conflict("`remove_call` reads Python only; use `rewrite` or `replace`")
        regions = regions_named(parse(text), self.within)
        if isinstance(regions, Outcome):
            return regions
        every_call = [call for region in regions for call in region.find_all(kind="call")]
        calls = [call for call in every_call if callee_of(call) == self.callee]
        where = f" in {self.within}" if self.within else ""
        if not calls:
            return self._none_left(text, regions, set(map(callee_of, every_call)), where)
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
        near += sorted(name for name in callees if _is_near_miss(name, self.callee))
        if near:
            return conflict(f"no call of {self.callee}{where}; did you mean {near[0]}?")
        for region in regions:
            if (unread := region.find(kind="ERROR")) and f"{self.callee}(" in unread.text():
                return conflict(f"the code at line {line_of(unread)} cannot be parsed")
        return Outcome(State.PRESENT, (f"no call of {self.callee} is left{where}",))


def _is_near_miss(name: str, wanted: str) -> bool:
    """Whether a call may be the wanted one under a new name, as `log.info_once` for `log.info`.

    `log.debug` is not: that is how upstream would quieten the call.
    """
    owner, _, method = name.rpartition(".")
    wanted_owner, _, wanted_method = wanted.rpartition(".")
    if method == wanted_method:
        # `self._logger` for `logger`, or the function imported by its own name.
        last, wanted_last = (
            each.rpartition(".")[2].strip("_").lower() for each in (owner, wanted_owner)
        )
        return last.startswith(wanted_last) or wanted_last.startswith(last)
    shorter, longer = sorted((method.strip("_"), wanted_method.strip("_")), key=len)
    # Without an owner, a shared first word says little: `print_table` is no form of `print`.
    is_variant = f"{longer}_".startswith(f"{shorter}_") if owner else longer == f"{shorter}_once"
    return owner == wanted_owner and is_variant


def callee_of(call: SgNode) -> str:
    """Return the dotted name that a call node calls, without spaces and comments."""
    function = call.field("function")
    # In `[*f()]` the grammar takes the star as a part of the name.
    return re.sub(r"#.*|[\s\\*]", "", function.text()) if function else ""


def _as_statement(call: SgNode) -> SgNode | None:
    """The statement that consists of this call alone, or None if the call's value is used."""
    for node in call.ancestors():
        if node.kind() == "expression_statement" and len(statements(node)) == 1:
            return node
        if node.kind() != "parenthesized_expression":
            break
    return None


def _without(text: str, doomed: list[SgNode]) -> str:
    """Remove the `doomed` statements from the text. A block left empty gets a `pass`."""
    previous_ends, emptied = _surroundings(doomed)
    # Work backwards, since a later statement on the same line may be removed too.
    finished: list[str] = []
    tail, taken = "", len(text)
    for start, end in sorted(set(map(span, doomed)), reverse=True):
        tail = text[end:taken] + tail
        if line_end := _LINE_END.search(tail):
            finished.append(tail[line_end.end() :])
            tail = tail[: line_end.end()]
        taken, previous_end = start, previous_ends[start, end]
        if (start, end) in emptied:
            tail = f"pass{tail}"
        elif previous_end is not None and _SEPARATOR.fullmatch(text, previous_end, start):
            taken = previous_end
        elif rest := _REST_OF_LINE.match(tail):
            tail = tail[rest.end() :]
            while taken and text[taken - 1] in " \t\f":
                taken -= 1
        elif separator := _SEPARATOR.match(tail):
            tail = tail[separator.end() :]
    return "".join([text[:taken], tail, *reversed(finished)])


def _surroundings(doomed: list[SgNode]) -> tuple[dict[Span, int | None], set[Span]]:
    """Look at the blocks that hold the statements to remove.

    Returns where the statement before each one ends, and the first statement of each block that
    would be left empty.
    """
    spans = set(map(span, doomed))
    previous_ends: dict[Span, int | None] = {}
    emptied = set()
    for statement in doomed:
        if span(statement) not in previous_ends:
            block = statement.parent()
            siblings = [span(node) for node in statements(block)] if block else [span(statement)]
            previous_ends |= zip(siblings, [None, *(end for _, end in siblings)], strict=False)
            if block and block.kind() == "block" and spans.issuperset(siblings):
                emptied.add(siblings[0])
    return previous_ends, emptied
