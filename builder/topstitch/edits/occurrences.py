"""Find whole matches of text: not in a comment, nor part of a longer name, number or expression."""

import keyword
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from topstitch.syntax.lexer import BRACKET_DEPTH, Dialect, dialect_of, token_pattern

Span = tuple[int, int]

# From the loosest binding to the tightest.
_LEVELS = (
    ",", "if else ?", "or ||", "and &&", "not", "== != < <= > >= in is",
    "|", "^", "&", "<< >>", "+ -", "* / // % @", "**", ". [ :: ->",
)  # fmt: skip
_BINDING = {operator: at for at, level in enumerate(_LEVELS, 1) for operator in level.split()}
_VALUES = ("True", "False", "None")
_ASSIGNMENT = re.compile(r"[\w.]+\s*(?::[^=\n]+)?=(?!=)")
_LONGER = "is only a part of a longer expression"
_IN_COMMENT = "stands only in a comment"


class SourceText:
    """A file's text, split into tokens so that whole matches can be told from partial ones."""

    def __init__(self, path: str, text: str):
        self.text = text
        self._dialect = dialect_of(path, text)

    def find(self, wanted: str, other: str) -> list[Span]:
        """Return the spans of the whole, non-overlapping matches of `wanted`.

        `other` is the edit's other text: the new one if `wanted` is the old, and the reverse.
        """
        found: list[Span] = []
        for start, end in self.spans_of(wanted):
            if not (found and start < found[-1][1]) and not self.flaw(start, end, other):
                found.append((start, end))
        return found

    def spans_of(self, wanted: str) -> Iterator[Span]:
        """Yield every occurrence of `wanted`, including partial and overlapping ones."""
        start = self.text.find(wanted) if wanted else -1
        while start >= 0:
            yield start, start + len(wanted)
            start = self.text.find(wanted, start + 1)

    def line_at(self, offset: int) -> tuple[int, str]:
        """The number and the stripped text of the line that holds `offset`."""
        start = self.text.rfind("\n", 0, offset) + 1
        return self.text.count("\n", 0, start) + 1, self.text[start:].partition("\n")[0].strip()

    def flaw(self, start: int, end: int, other: str) -> str | None:
        """Why a span is not a whole match, as words that follow "the text". None if it is whole."""
        written = self.text[start:end]
        if not written.strip():
            return None
        for edge in (start, end):
            if cut := self._cut_token(edge):
                return f"matches only a part of the {cut}"
        low, high = end - len(written.lstrip()), start + len(written.rstrip())
        first, last = bisect_right(self._starts, low) - 1, bisect_left(self._starts, high) - 1
        if first == last >= 0 and self._tokens[first].start() < low:
            return self._flaw_inside(first, written)
        return self._cut_expression(first, last, low, high, other) if first >= 0 else None

    def cuts_expression(self, start: int, end: int, other: str) -> bool:
        """Whether the span is only a part of a longer expression."""
        return self.flaw(start, end, other) == _LONGER

    @cached_property
    def _tokens(self) -> list[re.Match[str]]:
        return _tokens_of(self._dialect, self.text)

    @cached_property
    def _starts(self) -> list[int]:
        """The offset of each token."""
        return [token.start() for token in self._tokens]

    @cached_property
    def _depths(self) -> list[int]:
        """How many brackets are open after each token."""
        depth = 0
        return [depth := depth + BRACKET_DEPTH.get(token[0], 0) for token in self._tokens]

    def _cut_token(self, edge: int) -> str | None:
        """The kind of token that the offset `edge` splits: name, number or operator. Else None."""
        at = bisect_left(self._starts, edge) - 1
        if at < 0 or self._tokens[at].end() <= edge:
            return None
        token = self._tokens[at]
        if token["comment"] or token["string"]:
            # Escapes such as \n separate words.
            near = re.sub(r"\\[nrt]", "  ", self.text[max(0, edge - 2) : edge])[-2:].rjust(2)
            around = near + self.text[edge : edge + 2]
            if re.match(r".\d(?:\d|[._]\d)|\d\.\d", around, re.DOTALL):
                return "number"
            return "name" if re.match(r".\w\w", around, re.DOTALL) else None
        return "operator" if token["mark"] else "number" if token[0][0] in ".0123456789" else "name"

    def _flaw_inside(self, at: int, written: str) -> str | None:
        """Why a match inside a comment or string token is refused, or None if it is allowed.

        Strings may be edited, but code that a docstring or a message quotes does not count.
        """
        token = self._tokens[at]
        if token["comment"]:
            return _IN_COMMENT
        if not (token["string"] and self._dialect.is_code) or written == token[0][1:-1]:
            return None
        if not token[0].startswith(('"""', "'''")):
            return "stands only in a message" if re.match(r"[\w.]+ = ", written) else None
        is_docstring = self._neighbour(at, -1) is None
        return "stands only in a docstring" if is_docstring and re.search("[=(]", written) else None

    def _cut_expression(self, first: int, last: int, low: int, high: int, other: str) -> str | None:
        """Why the span, tokens `first` to `last`, is only a part of an expression, or None."""
        code = [at for at in range(first, last + 1) if not self._tokens[at]["comment"]]
        if not code:
            return None
        written, other = self.text[low:high], other.strip()
        if self._tokens[first].start() == low and (before := self._neighbour(first, -1)):
            is_attribute = before[0] in (".", "->") and self._dialect.is_code
            if is_attribute and _ASSIGNMENT.match(written):
                return "matches only a part of the name"
            if before[0] == "-" and written[0].isdigit() and self._is_sign(before):
                return "matches only a part of the number"
            edge = self._looser(code, before) if not is_attribute and before[0] != "[" else None
            if edge and self._dialect.is_code and _BINDING.get(edge[0], 0) > _BINDING["if"]:
                return _LONGER
        after = self._neighbour(last, 1) if self._tokens[code[-1]].end() == high else None
        edge = self._looser(code[::-1], after) if after else None
        if edge is None or edge[0] == "for":
            return None
        # A partial match is harmless if the edit keeps the last operand and its operator.
        operand = self.text[edge.end() : high].strip()
        is_kept = other == operand or other.endswith(self.text[edge.start() : high])
        return None if is_kept else _LONGER

    def _looser(self, inward: Sequence[int], outside: re.Match[str]) -> re.Match[str] | None:
        """Find the operator in a span that binds more loosely than the token `outside` the span.

        In `a + b * c`, the span `a + b` loses `b` to the `*`, so this returns the `+`. `inward`
        lists the span's tokens, starting next to `outside`.
        """
        binding, outer = self._binding(outside, inward[0]), self._tokens[inward[0]]
        if not binding or not _is_operand(outer):
            return None
        way = 1 if outside.start() < outer.start() else -1
        depth = 0
        for at in inward:
            token = self._tokens[at]
            if depth == 0 and at != inward[0] and self._neighbour(at, -way) is None:
                return token if way < 0 else None  # It belongs to another statement.
            depth += way * BRACKET_DEPTH.get(token[0], 0)
            is_between = depth == 0 and token[0] not in BRACKET_DEPTH and not _is_operand(token)
            if depth < 0 or (is_between and _BINDING.get(token[0], 0) < binding):
                return token
            # `c - a - b` subtracts a from c first.
            if way > 0 and is_between and outside[0] in "-//%" and _BINDING[token[0]] == binding:
                return token
        return None

    def _binding(self, operator: re.Match[str], beside: int) -> int:
        """How tightly a token binds the operand beside it; 0 if it is no operator there."""
        is_spaced = self.text[operator.start() - 1 : operator.start()].isspace()
        if self._dialect is Dialect.PYTHON:
            is_list = operator[0] == "," and self._depths[beside] > 0
            return 0 if is_list or operator[0] == "->" else _BINDING.get(operator[0], 0)
        if self._dialect is Dialect.C_LIKE:
            is_template = operator[0] in ("<", ">", ">>") and not is_spaced
            is_other = is_template or operator[0] == "," or operator["word"]
            return 0 if is_other else _BINDING.get(operator[0], 0)
        is_sum = is_spaced and re.match(r"[-+*/] \d", self.text[operator.start() :][:3])
        return _BINDING[operator[0]] if is_sum else 0

    def _is_sign(self, minus: re.Match[str]) -> bool:
        """Whether a `-` is the sign of a number, not a subtraction."""
        before = self._neighbour(bisect_left(self._starts, minus.start()), -1)
        is_joined = self.text[minus.end()].isdigit()
        return is_joined and (before is None or not _is_operand(before))

    def _neighbour(self, at: int, way: int) -> re.Match[str] | None:
        """The next token of the same statement, forward (1) or backward (-1)."""
        other = at + way
        while 0 <= other < len(self._tokens) and self._tokens[other]["comment"]:
            other += way
        if not 0 <= other < len(self._tokens):
            return None
        left, right = sorted((at, other))
        gap = self.text[self._tokens[left].end() : self._tokens[right].start()]
        is_open = self._dialect is Dialect.PYTHON and self._depths[left] > 0
        ends = re.search(r"(?<![\\\r])\r?\n", gap) and self._dialect is not Dialect.C_LIKE
        return None if ends and not is_open else self._tokens[other]


@lru_cache(2)
def _tokens_of(dialect: Dialect, text: str) -> list[re.Match[str]]:
    """Split a text into tokens. Applying an edit and undoing it read the same two texts."""
    return list(token_pattern(dialect).finditer(text))


def _is_operand(token: re.Match[str]) -> bool:
    """Whether an operand can start or end with this token."""
    if token["word"]:
        return token[0] in _VALUES or not keyword.iskeyword(token[0])
    return bool(token["string"]) or token[0] in BRACKET_DEPTH
