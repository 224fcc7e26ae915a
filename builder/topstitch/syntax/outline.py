"""Find the function or class that holds each line of a Python file.

Indentation tells, so that this is quick and works for any version of Python.
"""

import re
from functools import lru_cache

from topstitch.syntax.lexer import bare_python

_DEFINITION = re.compile(r"\s*(?:class|def|async\s+def)\s+(\w+)")
_FOR_TYPE_CHECKERS = re.compile(r"\s*if\s+(?:\w+\.)?TYPE_CHECKING\s*:")
_ROUND = bytes.maketrans(b"[]{}", b"()()")
_NO_BRACKETS = bytes(set(range(256)) - set(b"()[]{}\n"))

# The definitions that are open, outermost first: the indentation and the dotted name of each.
_Open = tuple[tuple[int, str], ...]


class Outline:
    """The classes and functions of a Python file, to tell which one holds a line."""

    def __init__(self, source: bytes):
        self.names = {""}  # The module itself has the empty name.
        self._above: list[tuple[_Open, bool]] = []
        opened: _Open = ()
        for line, continues in _lines(source.decode(errors="replace")):
            self._above.append((opened, continues))
            if continues or not line.strip():
                continue
            opened = _around(opened, line)
            if found := _DEFINITION.match(line):
                name = f"{opened[-1][1]}.{found[1]}" if opened else found[1]
                opened = (*opened, (_indent(line), name))
                self.names.add(name)
        self._above.append((opened, False))

    def function_at(self, index: int, line: str) -> str:
        """The dotted name of the definition that would hold `line`, put below `index` lines."""
        opened, continues = self._above[index]
        opened = opened if continues or not line.strip() else _around(opened, line)
        return opened[-1][1] if opened else ""


@lru_cache(maxsize=4)
def outline_of(source: bytes) -> Outline:
    """Return the outline of the classes and functions in Python source."""
    return Outline(source)


def differs_only_for_type_checkers(before: bytes, after: bytes) -> bool:
    """Whether every difference lies in an `if TYPE_CHECKING:` block."""
    is_possible = before != after and b"TYPE_CHECKING" in before
    return is_possible and _running_lines(before) == _running_lines(after)


def _running_lines(source: bytes) -> list[str]:
    """The source's lines without the bodies of `if TYPE_CHECKING:` blocks."""
    text = source.decode(errors="replace")
    running, block = [], None
    for written, (line, continues) in zip(text.split("\n"), _lines(text), strict=True):
        if line.strip() and not continues and (block is None or _indent(line) <= block):
            block = _indent(line) if _FOR_TYPE_CHECKERS.match(line) else None
            running.append(written)
        elif block is None:
            running.append(written)
    return running


def _lines(text: str) -> list[tuple[str, bool]]:
    """Each line's code, and whether it continues a statement."""
    lines, depth, is_joined, code = [], 0, False, bare_python(text)
    brackets = "\n".join(code).encode().translate(_ROUND, _NO_BRACKETS).split(b"\n")
    for line, marks in zip(code, brackets, strict=True):
        lines.append((line, depth > 0 or is_joined))
        if marks:
            depth += 2 * marks.count(b"(") - len(marks)
        is_joined = "\\" in line and line.rstrip().endswith("\\")
    return lines


def _around(opened: _Open, line: str) -> _Open:
    """The open definitions that still enclose `line`, going by its indentation."""
    indent = _indent(line)
    while opened and opened[-1][0] >= indent:
        opened = opened[:-1]
    return opened


def _indent(line: str) -> int:
    """Return the width of a line's indentation."""
    return len(line) - len(line.lstrip())
