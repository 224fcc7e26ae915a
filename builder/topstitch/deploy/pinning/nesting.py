"""The nesting of any configuration text, read from its indentation and braces alone.

YAML, YAML inside a string or a script, JSON, HCL, Jsonnet and Python all nest keys in these ways.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

_TOKEN = re.compile(
    r"""(?<![\w./$-])["']?([A-Za-z_][\w.-]*+)["']?[ \t]*(?::(?![\w/:])|=(?!=))|[{},]"""
)
_INDENT = re.compile(r"[ \t]*(?:- +)*")


@dataclass(frozen=True)
class ConfigKey:
    """A key in configuration text, and its offset."""

    name: str
    offset: int


def key_paths(text: str) -> Iterator[tuple[ConfigKey, ...]]:
    """Yield the path of each key: the keys that enclose it, then itself. Lists add nothing."""
    open_lines: list[tuple[int, tuple[ConfigKey, ...]]] = []
    for line in re.finditer(r"^.*\S.*", text, re.MULTILINE):
        indent = _indent(line[0])
        while open_lines and (open_lines[-1][0] >= indent or line[0].startswith("---")):
            open_lines.pop()
        outer = open_lines[-1][1] if open_lines else ()
        braces: list[tuple[ConfigKey, ...]] = [outer]
        path = outer
        for token in _TOKEN.finditer(text, line.start(), line.end()):
            if token[1]:
                path = (*braces[-1], ConfigKey(token[1], token.start(1)))
                yield path
            elif token[0] == "{":
                braces.append(path)
            else:
                if token[0] == "}" and braces[1:]:
                    braces.pop()
                path = braces[-1]
        open_lines.append((indent, path))


def enclosing_blocks(text: str, offset: int) -> Iterator[tuple[int, int]]:
    """The spans around an offset, smallest first: its command, each block, and its document."""
    lines = list(re.finditer(r"^(?:.*\\\r?\n)*.*\S.*", text, re.MULTILINE))
    first = last = next(n for n, line in enumerate(lines) if line.end() > offset)
    yield lines[first].span()

    def lies_inside(number: int, indent: int) -> bool:
        """Whether a line exists, is no document marker, and is indented at least this far."""
        if not 0 <= number < len(lines) or lines[number][0].startswith("---"):
            return False
        return _depth(lines[number][0]) >= indent

    indent = _indent(lines[first][0])
    while indent >= 0:
        while _depth(lines[first][0]) >= indent and lies_inside(first - 1, indent):
            first -= 1
        # The block of a list's item starts at its dash.
        has_parent = indent > 0 and lies_inside(first - 1, 0)
        if _depth(lines[first][0]) >= indent and has_parent:
            first -= 1
        while lies_inside(last + 1, indent):
            last += 1
        yield lines[first].start(), lines[last].end()
        indent = min(_depth(lines[first][0]), indent - 1)


def _indent(line: str) -> int:
    """The column at which a line's content starts, after any dashes of a list."""
    return len(line) - len(_INDENT.sub("", line, 1))


def _depth(line: str) -> int:
    """The width of a line's leading white space."""
    return len(line) - len(line.lstrip(" \t"))
