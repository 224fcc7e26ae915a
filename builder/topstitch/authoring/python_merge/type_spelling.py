"""Keep the base's spelling of the types that a change does not alter."""

import ast
from collections.abc import Iterator
from itertools import accumulate

from topstitch.authoring.python_merge.annotations import type_key
from topstitch.authoring.python_merge.source import Source, parse

_Owner = tuple[str, ...]  # The definitions around an annotation, and the name that it is for.


def with_base_types(merged: Source, before: Source, onto: Source) -> Source | None:
    """A merged file, with `onto`'s spelling of each annotation that it took from `before`.

    Annotations are evaluated. `X | None` raises before Python 3.10, and for an `X` that is no
    class, where the base's `Optional[X]` does not.
    """
    old, base = ({(owner, ast.dump(it)) for owner, it in _annotations(s)} for s in (before, onto))
    foreign = old - base
    if not foreign:
        return merged
    spellings = {(owner, type_key(it)): it for owner, it in _annotations(onto)}
    starts, data = [0, *accumulate(map(len, merged.texts))], merged.data
    found = sorted(_annotations(merged), key=lambda each: (each[1].lineno, each[1].col_offset))
    for owner, node in reversed(found):
        if (owner, ast.dump(node)) in foreign and (own := spellings.get((owner, type_key(node)))):
            assert node.end_lineno
            assert node.end_col_offset
            start = starts[node.lineno - 1] + node.col_offset
            stop = starts[node.end_lineno - 1] + node.end_col_offset
            data = data[:start] + ast.unparse(own).encode() + data[stop:]
    return parse(data)


def _annotations(source: Source) -> Iterator[tuple[_Owner, ast.expr]]:
    """Each annotation of a parameter, a result or a variable, with its owner."""
    for _, node in source.forms:
        blocks = source.lines[node.lineno - 1].blocks
        if isinstance(node, ast.AnnAssign):
            yield (*blocks, ast.unparse(node.target)), node.annotation
        elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            for each in ast.iter_child_nodes(node.args):
                if isinstance(each, ast.arg) and each.annotation:
                    yield (*blocks, each.arg), each.annotation
            if node.returns:
                yield (*blocks, "return"), node.returns
