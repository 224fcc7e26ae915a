"""A Python file as a merge sees it: the code on each line, its blocks and its definitions."""

import ast
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from topstitch.authoring.python_merge.annotations import with_plain_annotations
from topstitch.authoring.snapshot import File
from topstitch.edits.diff_model import split_lines
from topstitch.syntax.lexer import Dialect, token_pattern
from topstitch.syntax.python import exact_python_tree, statement_lines

_MOST_LINES = 20_000  # Aligning two files takes quadratic time at worst.
TELLING_LENGTH = 25  # Shorter code, such as `return None`, recurs by chance.
BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_HEADERS = ("test", "iter", "items", "type", "pattern")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Line:
    """One line of a Python file, with its code and the blocks around it."""

    text: bytes
    index: int  # In the file that it was read from.
    code: str  # Without its comment. Empty for a blank line and in a docstring.
    blocks: tuple[str, ...] = ()  # The definitions and compound statements around it.
    in_string: bool = False  # It starts inside a string.
    is_import: bool = False  # Part of an import at the top level.

    @property
    def defines(self) -> bool:
        """Whether the line begins a function or a class."""
        starts = ("def ", "async def ", "class ")
        return not self.in_string and self.code.lstrip().startswith(starts)


class Source:
    """A parsed Python file, with its lines and definitions."""

    def __init__(self, data: bytes, tree: ast.Module):
        self.data, self.tree, self.texts = data, tree, split_lines(data)

    def text(self, span: range) -> bytes:
        """Return the text of a range of lines."""
        return b"".join(self.texts[span.start : span.stop])

    def replaced(self, texts: Sequence[tuple[range, bytes]]) -> bytes:
        """Return the file's text with some ranges of lines replaced."""
        parts, at = [], 0
        for span, text in sorted(texts, key=lambda each: (each[0].start, each[0].stop)):
            parts += [*self.texts[at : span.start], text]
            at = span.stop
        return b"".join([*parts, *self.texts[at:]])

    @cached_property
    def lines(self) -> list[Line]:
        """Each line of the file, with its code apart from comments, and the blocks around it."""
        codes, in_string = self._without_comments()
        blocks: list[tuple[str, ...]] = [()] * len(self.texts)
        imports: set[int] = set()
        for node, around in self._statements:
            span = span_of(node)
            blocks[span.start : span.stop] = [around] * len(span)
            if _is_docstring(node) and self.stands_alone(node):
                codes[span.start : span.stop] = [""] * len(span)
            elif isinstance(node, ast.Import | ast.ImportFrom) and not around:
                imports.update(span if self.stands_alone(node) else ())
        return [
            Line(text, at, codes[at], blocks[at], at in in_string, at in imports)
            for at, text in enumerate(self.texts)
        ]

    @cached_property
    def arguments(self) -> list[tuple[int, range]]:
        """For each positional argument, the index of its first line, and its call's lines."""
        calls = (node for node in ast.walk(self.tree) if isinstance(node, ast.Call))
        return [
            (each.lineno - 1, range(call.lineno - 1, call.end_lineno or call.lineno))
            for call in calls
            for each in call.args
        ]

    @cached_property
    def definitions(self) -> dict[str, range]:
        """The lines of each function, method and assignment outside functions, by dotted name.

        Overloads and a property's setter count as one. A name in scattered places is left out.
        """
        spans: dict[str, range] = {}
        scattered, last = set(), ""
        for name, node in _definitions(self.tree.body, ""):
            span = span_of(node)
            if name in spans and name != last:
                scattered.add(name)
            spans[name], last = range(spans.get(name, span).start, span.stop), name
        return {name: span for name, span in spans.items() if name not in scattered}

    @cached_property
    def functions(self) -> dict[str, ast.stmt]:
        """The node of each of the `definitions` that is a single function or method."""
        return {
            name: node
            for name, node in _definitions(self.tree.body, "")
            if isinstance(node, _FUNCTIONS) and span_of(node) == self.definitions.get(name)
        }

    def has_function(self, name: str) -> bool:
        """Whether the file defines a function at all: also twice, or under a condition."""
        found = (blocks for node, blocks in self._statements if isinstance(node, _FUNCTIONS))
        return any(".".join(filter(str.isidentifier, blocks)) == name for blocks in found)

    def code_of(self, name: str) -> list[str]:
        """A definition's lines of code; none if the file lacks it."""
        return [self.lines[at].code for at in self.definitions.get(name, ()) if self.lines[at].code]

    @cached_property
    def forms(self) -> list[tuple[range, ast.stmt]]:
        """The lines and node of each block header, and of each statement on its own lines."""
        found = []
        for node, _ in self._statements:
            start, inner = node.lineno - 1, getattr(node, "body", None)
            stop = span_of(inner[0]).start if inner else span_of(node).stop
            while stop > start and not self.lines[stop - 1].code:
                stop -= 1
            is_whole = stop > start and not isinstance(node, ast.Match)
            if is_whole and (inner or self.stands_alone(node)):
                found.append((range(start, stop), node))
        return found

    def meaning(self, node: ast.stmt) -> str:
        """A key for a statement in `forms` that ignores wrapping, quotes and types' spelling."""
        fields = ast.iter_fields(with_plain_annotations(node))
        parts = [_dump(value) for name, value in fields if name not in (*BLOCKS, "decorator_list")]
        return repr((node.col_offset, type(node).__name__, self.is_elif(node), parts))

    def is_elif(self, node: ast.stmt) -> bool:
        """Whether a statement is written as `elif`, which has the same node as `if`."""
        return self.texts[node.lineno - 1].lstrip().startswith(b"elif")

    @cached_property
    def _statements(self) -> list[tuple[ast.stmt, tuple[str, ...]]]:
        """Every statement of the file, with the blocks around it."""
        return list(_statements(self.tree, ()))

    def stands_alone(self, node: ast.stmt) -> bool:
        """Whether a statement shares its lines with no other code."""
        head = self.texts[node.lineno - 1][: node.col_offset]
        tail = self.texts[span_of(node).stop - 1][node.end_col_offset :].strip()
        return not head.strip() and tail[:1] in (b"", b"#")

    def _without_comments(self) -> tuple[list[str], set[int]]:
        """Each line without its comment, and the indexes of lines that start in a string."""
        text = self.data.decode(errors="replace")
        codes, in_string = text.split("\n"), set[int]()
        at = position = 0
        for found in token_pattern(Dialect.PYTHON).finditer(text):
            if found.lastgroup in ("comment", "string"):
                at, position = at + text.count("\n", position, found.start()), found.start()
                if found.lastgroup == "comment":
                    codes[at] = codes[at].removesuffix(found[0])
                in_string.update(range(at + 1, at + 1 + found[0].count("\n")))
        # Blank lines and spaces within a string are part of its value.
        return [
            f"{code}\n" if at + 1 in in_string else code.rstrip() for at, code in enumerate(codes)
        ], in_string


def python_source(name: str, file: File | None) -> Source | None:
    """Parse a `.py` file. None for any other file, and where `parse` gives None."""
    return parse(file.data) if file and name.endswith(".py") else None


@lru_cache(maxsize=256)
def parse(data: bytes) -> Source | None:
    """Parse Python source. None if it is invalid, too long, or has a bare carriage return."""
    if data.count(b"\n") > _MOST_LINES or data.count(b"\r") != data.count(b"\r\n"):
        return None
    tree = exact_python_tree(data)
    return Source(data, tree) if tree else None


def changed_definitions(old: Source, new: Source, among: Container[str] | None = None) -> list[str]:
    """The definitions of `old`, or those `among` them, whose code differs in `new` or is gone."""
    names = (name for name in old.definitions if among is None or name in among)
    retyped = (
        name
        for name in names
        if old.text(old.definitions[name]) != new.text(new.definitions.get(name, range(0)))
    )
    return [name for name in retyped if old.code_of(name) != new.code_of(name)]


def header_of(node: ast.AST) -> str:
    """A key for a statement or clause without its blocks, which ignores its formatting."""
    fields = (value for name, value in ast.iter_fields(node) if name not in BLOCKS)
    return type(node).__name__ + _dump(list(fields))


def span_of(node: ast.stmt) -> range:
    """The indexes of a statement's lines, with its decorators."""
    lines = statement_lines(node)
    return range(lines.start - 1, lines.stop - 1)


def _statements(
    parent: ast.AST, around: tuple[str, ...]
) -> Iterator[tuple[ast.stmt, tuple[str, ...]]]:
    """Yield each statement with its enclosing blocks, outermost first.

    A function or class counts as one of its own blocks.
    """
    is_scope = isinstance(parent, (ast.Module, ast.ClassDef, *_FUNCTIONS))
    header = _dump([getattr(parent, each) for each in _HEADERS if each in parent._fields])
    for block in (each for each in BLOCKS if each in parent._fields):
        inside = around if is_scope else (*around, f"{type(parent).__name__}.{block}{header}")
        for node in getattr(parent, block, ()):
            own = (*inside, node.name) if isinstance(node, (ast.ClassDef, *_FUNCTIONS)) else inside
            if isinstance(node, ast.stmt):
                yield node, own
            if hasattr(node, "body") or isinstance(node, ast.Match):
                yield from _statements(node, own)


def _definitions(body: Sequence[ast.stmt], owner: str) -> Iterator[tuple[str, ast.stmt]]:
    """Yield the dotted name and node of each function, method and assigned name."""
    for node in body:
        match node:
            case ast.ClassDef(name=name):
                yield from _definitions(node.body, f"{owner}{name}.")
            case (
                ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
            ):
                yield owner + name, node


def _is_docstring(node: ast.stmt) -> bool:
    value = node.value if isinstance(node, ast.Expr) else None
    return isinstance(value, ast.Constant) and isinstance(value.value, str)


def _dump(value: object) -> str:
    """Serialise syntax nodes without their positions, so that they can be compared."""
    if isinstance(value, list):
        return repr([_dump(each) for each in value])
    return ast.dump(value) if isinstance(value, ast.AST) else repr(value)
