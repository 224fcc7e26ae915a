"""Make an edit where the base has the very statements, among other lines or at another depth."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from topstitch.authoring.python_merge.settling import settle
from topstitch.authoring.python_merge.source import TELLING_LENGTH, Source, parse
from topstitch.authoring.python_merge.statement_edits import Statements, blocks_in, statement_edits
from topstitch.authoring.python_merge.surroundings import guards_alike, keeps_meaning


@dataclass(frozen=True)
class PlacedEdits:
    """A merged file, and the base's function that received each edited function's statements."""

    data: bytes
    homes: tuple[tuple[str, str], ...]


def place(before: Source, after: Source, onto: Source, anywhere: bool) -> PlacedEdits | None:
    """Merge a file whose conflicts are all in statements that the base has exactly once.

    They are looked for in the same function. With `anywhere`, those of a function that the base
    lacks are looked for in the whole file, since upstream may have extracted them.
    """
    if (settlement := settle(before, after, onto)).is_reliant:
        return None
    edits = list(_disputed_edits(before, after, settlement.disputed))
    if not edits or not all(old.has_own_lines and new.has_own_lines for _, old, new in edits):
        return None
    real = [(name, old, new) for name, old, new in edits if old.keys != new.keys]
    if not all(_target(*each, onto, anywhere) for each in real):
        return None
    rest = parse(after.replaced([(new.span, before.text(old.span)) for _, old, new in edits]))
    result = parse(data) if rest and (data := settle(before, rest, onto).data) else None
    homes, texts = dict[tuple[str, str], None](), []
    for name, old, new in real:
        if not result or not (target := _target(name, old, new, result, anywhere)):
            return None
        home, run = target
        homes[name, home] = None
        texts.append((run.span, _indented(new, run.indent)))
    spans = sorted((span.start, span.stop) for span, _ in texts)
    if not result or any(one[1] > other[0] for one, other in pairwise(spans)):
        return None
    placed = parse(result.replaced(texts))
    return PlacedEdits(placed.data, tuple(homes)) if placed else None


def _disputed_edits(
    before: Source, after: Source, disputed: Sequence[range]
) -> Iterator[tuple[str, Statements, Statements]]:
    """The edits to statements that touch these lines, each with the name of its function."""

    def is_disputed(span: range) -> bool:
        return any(span.start <= it.stop and it.start <= span.stop for it in disputed)

    for name, span in before.definitions.items():
        if is_disputed(span) and name in after.definitions:
            ours, theirs = (next(_blocks(it, name), None) for it in (before, after))
            for old, new in statement_edits(ours, theirs) if ours and theirs else ():
                if is_disputed(old.span):
                    yield name, old, new


def _target(
    name: str, old: Statements, new: Statements, onto: Source, anywhere: bool
) -> tuple[str, Statements] | None:
    """The base's function and statements that `new` is to replace. None if they are in doubt."""
    is_extracted = name not in onto.definitions
    if is_extracted and not anywhere:
        return None
    code = "".join(old.source.lines[at].code.strip() for at in old.span)
    pattern = old
    if is_extracted or len(code) < TELLING_LENGTH:
        if old.is_header and is_extracted:
            return None
        pattern = replace(old, start=max(old.start - 1, 0), stop=min(old.stop + 1, len(old.block)))
    if sum(len(ast.unparse(each)) for each in pattern.statements) < TELLING_LENGTH:
        return None
    scope = None if is_extracted else name
    found = list(_matches(pattern, onto, scope))
    if len(found) != 1 or len(list(_matches(pattern, old.source, scope))) != 1:
        return None
    home, match = found[0]
    start = match.start + old.start - pattern.start
    run = replace(match, start=start, stop=start + len(old.statements))
    if not run.has_own_lines or run.is_elif != old.is_elif or _is_added_already(old, new, run):
        return None
    is_short_header = old.is_header and len(code) < TELLING_LENGTH
    if is_short_header and not guards_alike(old.statements[0], run.statements[0]):
        return None
    is_alike = _is_within(run.nesting, old.nesting) or _is_within(old.nesting, run.nesting)
    return (home, run) if is_alike and keeps_meaning(old, new, match, name, home) else None


def _matches(
    pattern: Statements, source: Source, scope: str | None
) -> Iterator[tuple[str, Statements]]:
    """The runs that mean the same as `pattern`, in one function or else in all of a file's."""
    keys, kinds = pattern.keys, [type(each) for each in pattern.statements]
    for name in [scope] if scope else source.definitions:
        for block in _blocks(source, name):
            for at in range(len(block.block)):
                if [type(each) for each in block.block[at : at + len(keys)]] == kinds:
                    run = replace(block, start=at, stop=at + len(keys), is_header=pattern.is_header)
                    if run.keys == keys:
                        yield name, run


def _blocks(source: Source, name: str) -> Iterator[Statements]:
    """The blocks of a function, its body first. Other definitions have none."""
    if node := source.functions.get(name):
        yield from blocks_in(source, node)


def _is_added_already(old: Statements, new: Statements, target: Statements) -> bool:
    """Whether the base's block has a statement that the edit adds, and upstream's block lacked."""
    ours, theirs = ({ast.dump(each) for each in it.block} for it in (old, target))
    return not (theirs - ours).isdisjoint(new.keys)


def _is_within(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether one nesting is the other, with some blocks left out."""
    rest = iter(other)
    return all(each in rest for each in one)


def _indented(run: Statements, indent: bytes) -> bytes:
    """A run's text at another indentation. Strings keep their value."""
    texts = (
        line.text
        if line.in_string or not line.text.strip() or not line.text.startswith(run.indent)
        else indent + line.text.removeprefix(run.indent)
        for line in run.source.lines[run.span.start : run.span.stop]
    )
    return b"".join(text if text.endswith(b"\n") else text + b"\n" for text in texts)
