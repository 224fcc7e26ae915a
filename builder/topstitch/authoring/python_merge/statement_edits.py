"""The edits to whole statements that turn one version of a function into another."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from topstitch.authoring.python_merge.source import BLOCKS, Source, header_of, span_of


@dataclass(frozen=True)
class Statements:
    """Consecutive statements of one block. With none, it is a place between two statements."""

    source: Source
    block: Sequence[ast.stmt]
    start: int
    stop: int
    nesting: tuple[str, ...]  # The kinds of block around it, such as `If.orelse`.
    is_header: bool = False  # Only the header of its one statement is meant.

    @property
    def statements(self) -> Sequence[ast.stmt]:
        return self.block[self.start : self.stop]

    @property
    def keys(self) -> list[str]:
        """What each statement means, however it is indented and wrapped."""
        return [header_of(it) if self.is_header else ast.dump(it) for it in self.statements]

    @property
    def span(self) -> range:
        """The run's lines, with the comments directly above it."""
        if not self.statements and self.start:
            end = span_of(self.block[self.start - 1]).stop
            return range(end, end)
        first, lines = self.block[self.start], self.source.lines
        start = span_of(first).start
        while start and not lines[start - 1].code and lines[start - 1].text.lstrip()[:1] == b"#":
            start -= 1
        if self.is_header:
            return range(start, next(it.stop for it, node in self.source.forms if node is first))
        return range(start, span_of(self.statements[-1]).stop if self.statements else start)

    @property
    def indent(self) -> bytes:
        first = self.block[0]
        return self.source.texts[first.lineno - 1][: first.col_offset]

    @property
    def is_elif(self) -> bool:
        return self.source.is_elif(self.block[0])

    @property
    def has_own_lines(self) -> bool:
        """Whether the run can be replaced by replacing lines."""
        if self.is_header:
            return any(node is self.block[self.start] for _, node in self.source.forms)
        return not self.is_elif and all(map(self.source.stands_alone, self.block))


def statement_edits(old: Statements, new: Statements) -> Iterator[tuple[Statements, Statements]]:
    """The smallest runs that differ between two whole blocks, if only in their formatting."""
    matcher = SequenceMatcher(None, old.keys, new.keys, autojunk=False)
    for _, start, stop, new_start, new_stop in matcher.get_opcodes():
        if stop - start != new_stop - new_start:
            yield _part(old, start, stop), _part(new, new_start, new_stop)
            continue
        for one, other in zip(range(start, stop), range(new_start, new_stop), strict=True):
            yield from _within(_part(old, one, one + 1), _part(new, other, other + 1))


def blocks_in(source: Source, node: ast.AST, nesting: tuple[str, ...] = ()) -> Iterator[Statements]:
    """Every block of statements in a node, at any depth."""
    for block in _own_blocks(source, node, nesting):
        yield block
        for each in block.statements:
            yield from blocks_in(source, each, block.nesting)


def _within(old: Statements, new: Statements) -> Iterator[tuple[Statements, Statements]]:
    """The edits between two statements: to their headers and blocks, if those pair up."""
    if old.source.text(old.span) == new.source.text(new.span):
        return
    ours, theirs = (list(_own_blocks(it.source, it.statements[0], it.nesting)) for it in (old, new))
    if not ours or [it.nesting for it in ours] != [it.nesting for it in theirs]:
        yield old, new
        return
    one, other = (_part(it, it.start, it.stop, is_header=True) for it in (old, new))
    if not (one.has_own_lines and other.has_own_lines):
        yield old, new
        return
    if one.source.text(one.span) != other.source.text(other.span):
        yield one, other
    for pair in zip(ours, theirs, strict=True):
        yield from statement_edits(*pair)


def _own_blocks(source: Source, node: ast.AST, nesting: tuple[str, ...]) -> Iterator[Statements]:
    """The blocks directly below a node, those of its `except` clauses included."""
    for field in BLOCKS:
        block = getattr(node, field, None)
        inside = (*nesting, f"{type(node).__name__}.{field}")
        if block and isinstance(block[0], ast.stmt):
            yield Statements(source, block, 0, len(block), inside)
        else:
            for clause in block or ():
                yield from _own_blocks(source, clause, (*inside, header_of(clause)))


def _part(run: Statements, start: int, stop: int, is_header: bool = False) -> Statements:
    return Statements(run.source, run.block, start, stop, run.nesting, is_header)
