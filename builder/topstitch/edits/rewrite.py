"""Replace the code that a syntax pattern matches."""

import keyword
import re
from dataclasses import dataclass
from itertools import pairwise

from ast_grep_py import SgNode

from topstitch.edits.nearest import nearest_text
from topstitch.edits.outcome import Outcome, State, conflict
from topstitch.edits.patterns import VARIABLE, captured, find_matches
from topstitch.edits.presence import DISTINCTIVE_LENGTH
from topstitch.edits.regions import regions_named
from topstitch.edits.text_edit import TextEdit, miscounted, uses_crlf
from topstitch.edits.tokens import find_code
from topstitch.syntax.python import statements
from topstitch.syntax.tree import fault_count, language_of, line_of, parse, span
from topstitch.yaml_source import Splice, spliced


@dataclass(frozen=True)
class Rewrite(TextEdit):
    """The edit that rewrites the code which matches a syntax pattern."""

    pattern: str
    template: str
    within: str | None = None
    count: int = 1

    @property
    def _language(self) -> str:
        return language_of(self.file) or "python"

    def change(self, text: str) -> str | Outcome:
        """Return the text with the pattern's matches rewritten, or the outcome that says why
        not.
        """
        root = parse(text, self._language)
        regions = regions_named(root, self.within)
        if isinstance(regions, Outcome):
            return regions
        matches = [
            node
            for region in regions
            for node in find_matches(region, self.pattern, self._language)
        ]
        done = self._results(text, regions)
        pending = [node for node in matches if not any(self._lies_in(node, each) for each in done)]
        where = f" in {self.within}" if self.within else ""
        if not pending:
            is_distinctive = len(VARIABLE.sub("", self.template)) >= DISTINCTIVE_LENGTH
            if len(done) == self.count or (len(done) > self.count and is_distinctive):
                return Outcome(State.PRESENT, (f"the new code is already there{where}",))
            near = nearest_text(self.pattern.splitlines(), text.replace("\r\n", "\n").split("\n"))
            return conflict(f"the pattern matches nothing to change{where}{near}")
        if len(pending) != self.count:
            what = f"the pattern matches{where}"
            return miscounted(self.count, what, len(pending), map(line_of, pending))
        if problem := self._objection(text, pending):
            return conflict(problem)
        result = spliced(text, (Splice(*span(n), self._rendered(text, n)) for n in pending))
        # TextEdit.apply checks Python with the compiler, which is stricter.
        is_other = self._language != "python"
        if is_other and fault_count(parse(result, self._language)) > fault_count(root):
            return conflict("the result no longer parses")
        return result

    def _results(self, text: str, regions: list[SgNode]) -> list[tuple[int, int]]:
        """The spans that already hold the new code."""
        words = re.findall(r"\w+", VARIABLE.sub("", self.template))
        is_left_over = any(find_code(self.template, self.pattern, self._language))
        # Trivial code such as `pass`, or a part of the pattern, is there even without the edit.
        if is_left_over or (
            all(map(keyword.iskeyword, words)) and self.pattern not in self.template
        ):
            return []
        return [
            (low + start, low + end)
            for low, high in map(span, regions)
            for start, end in find_code(self.template, text[low:high], self._language)
        ]

    def _lies_in(self, match: SgNode, result: tuple[int, int]) -> bool:
        """Whether a match lies inside code that the edit has already produced.

        A variable at an end of the template extends that code past the `result` span.
        """
        (start, end), (low, high) = span(match), result
        opens_loosely = self.template.startswith("$") and low < end
        closes_loosely = bool(re.search(r"\$\w+$", self.template)) and start < high
        return (low <= start or opens_loosely) and (end <= high or closes_loosely)

    def _objection(self, text: str, pending: list[SgNode]) -> str | None:
        """Why the matches cannot be rewritten safely, or None if they can."""
        for outer, inner in pairwise(pending):
            if span(inner)[0] < span(outer)[1]:
                return f"one match lies inside another on line {line_of(inner)}"
        if self._language != "python":
            return None
        parts = statements(parse(VARIABLE.sub("x", self.template)))
        if len(parts) == 1 and not parts[0].find(kind="block"):
            return None
        # After `if x:` or before `; y`, new statements would change what belongs to a block.
        for node in pending:
            start, end = span(node)
            ahead = text[text.rfind("\n", 0, start) + 1 : start].lstrip("\ufeff")
            is_last = re.compile(r"[ \t]*;?[ \t]*(?:#|\r?\n|\Z)").match(text, end)
            parent = node.parent()
            is_statement = parent and parent.kind() in ("expression_statement", "block", "module")
            if ahead.strip() or not is_last or not is_statement:
                return f"the match on line {line_of(node)} is not a statement on its own lines"
        return None

    def _rendered(self, text: str, match: SgNode) -> str:
        """The replacement code for one match, with the file's indentation and line ends."""
        indent = _indent_at(text, span(match)[0])
        newline = "\r\n" if uses_crlf(text) else "\n"
        template = _shifted(self.template, parse(self.template, self._language), 0, "", indent)
        return self._filled(template.replace("\n", newline), text, match, indent)

    def _filled(self, template: str, text: str, match: SgNode, indent: str) -> str:
        """Fill in the template's variables. Where it repeats the pattern, keep the layout."""
        known = {found[0] for found in VARIABLE.finditer(self.pattern)}

        def fill(found: re.Match[str]) -> str:
            """Return the matched code that stands for one variable of the template, indented to
            fit.
            """
            variable = found["variable"]
            if variable and variable not in known:
                return found[0]
            nodes = captured(match, variable) if variable else [match]
            if not nodes:
                return ""
            start, end = span(nodes[0])[0], span(nodes[-1])[1]
            new_indent = _indent_at(indent + template, len(indent) + found.start())
            code = _shifted(text[start:end], match, start, _indent_at(text, start), new_indent)
            comma = found["comma"] or ""
            if "comment" in nodes[-1].kind():
                code = code.removesuffix("\r") + ("\r\n" if uses_crlf(text) else "\n") + new_indent
            kinds = [node.kind() for node in nodes if "comment" not in node.kind()]
            return code + (comma[1:] if kinds[-1:] in ([","], []) else comma)

        # A list that is empty, or ends in a comma of its own, needs none after it.
        variable = rf"(?P<variable>{VARIABLE.pattern})(?P<comma>, ?)?"
        return re.sub(rf"(?<![\w.]){re.escape(self.pattern)}(?!\w)|{variable}", fill, template)


def _indent_at(text: str, offset: int) -> str:
    """Return the indentation of the line that holds an offset."""
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    return line[: len(line) - len(line.lstrip(" \t"))]


def _shifted(code: str, tree: SgNode, offset: int, old: str, new: str) -> str:
    """Move the lines after the first from one indentation to another, but not those in strings."""
    strings, pending = [], [tree]
    while pending:
        node = pending.pop()
        if "string" in node.kind() and node.kind() != "concatenated_string":
            strings.append(span(node))
        else:
            pending += node.children()

    def shift(found: re.Match[str]) -> str:
        """Give one line the new indentation, unless it lies inside a string."""
        is_text = any(start <= offset + found.start() < end for start, end in strings)
        return found[0] if is_text else f"\n{new}"

    return re.sub(f"\n{old}(?!\r?\n)", shift, code)
