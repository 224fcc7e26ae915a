"""Judge whether an edit to some statements means the same where the base has them."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from topstitch.authoring.python_merge.source import BLOCKS, Source, header_of
from topstitch.authoring.python_merge.statement_edits import Statements

_JUMPS = (ast.Return, ast.Yield, ast.YieldFrom, ast.Break, ast.Continue)
_NEGATIONS = (ast.Not, ast.NotEq, ast.IsNot, ast.NotIn)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_TRIES = (ast.Try, ast.TryStar)
_WRAPPERS = (ast.With, ast.AsyncWith, *_TRIES)


@dataclass(frozen=True)
class _Branch:
    """One block of a compound statement or clause."""

    node: ast.AST
    field: str

    @property
    def is_certain(self) -> bool:
        """Whether it runs exactly once when its statement is reached."""
        return isinstance(self.node, _WRAPPERS) and self.field == "body"


def keeps_meaning(
    old: Statements, new: Statements, matched: Statements, name: str, home: str
) -> bool:
    """Whether an edit in the function `name` can be made at `matched`, in the base's `home`."""
    ours, theirs = old.source.functions[name], matched.source.functions[home]
    if home != name and not (
        _may_come_from(home, name, old.source) and _keeps_names(old, new, matched, ours, theirs)
    ):
        return False
    above, there = _branches(ours, old), _branches(theirs, matched)
    if (name, old.nesting) != (home, matched.nesting) and _has(new, _JUMPS):
        return False  # In other blocks, a jump would skip other code.
    if _tries(above) != _tries(there) and _has(new, (ast.Raise,)):
        return False  # Another handler would get the exception, or none.
    spare, lost = [each for each in there if not each.is_certain], []
    for branch in (each for each in above if not each.is_certain):
        if twin := next((it for it in spare if _is_twin(branch, it, ours, theirs)), None):
            spare.remove(twin)
        else:
            lost.append(branch)
    if not all(isinstance(each.node, _LOOPS) for each in lost):
        return False  # The new code may be right only under a condition that the base lacks.
    # A statement that is added at the edge of such a block may belong outside it.
    is_enclosed = len(matched.statements) == len(old.statements) + 2
    return not (lost or spare) or is_enclosed or len(new.statements) <= len(old.statements)


def _may_come_from(home: str, name: str, source: Source) -> bool:
    """Whether the function `name` may have been made out of `home`: that calls it, or is gone."""
    word = re.compile(rf"\b{name.rpartition('.')[2]}\b")
    return home not in source.definitions or any(map(word.search, source.code_of(home)))


def _keeps_names(
    old: Statements, new: Statements, matched: Statements, ours: ast.AST, theirs: ast.AST
) -> bool:
    """Whether an edit's variables mean the same in another function, which has `matched`."""
    bound = _names(new.statements, ast.Store) - _names(old.statements, ast.Store)
    read = _names(new.statements, ast.Load) - _names(matched.statements) - bound - {"self", "cls"}
    return read.isdisjoint(_locals(ours) | _locals(theirs)) and bound.isdisjoint(
        _locals(theirs) | _names([theirs])
    )


def _branches(node: ast.AST, run: Statements) -> list[_Branch]:
    """The branches of a function that lead to a run, outermost first."""
    paths = (path for path, block in _paths(node, ()) if block is run.block)
    return list(next(paths)[1:])


def _paths(
    node: ast.AST, above: tuple[_Branch, ...]
) -> Iterator[tuple[tuple[_Branch, ...], Sequence[ast.AST]]]:
    """Each block below a node, with the branches that lead to it."""
    for field in BLOCKS:
        block, path = getattr(node, field, ()), (*above, _Branch(node, field))
        yield path, block
        for each in block:
            yield from _paths(each, path)


def _is_twin(one: _Branch, other: _Branch, ours: ast.AST, theirs: ast.AST) -> bool:
    """Whether two branches are the same one, although its condition may have been reworded."""
    if (type(one.node), one.field) != (type(other.node), other.field):
        return False
    if header_of(one.node) == header_of(other.node):
        return True
    for branch, function in ((one, theirs), (other, ours)):
        alike = (each for each in ast.walk(function) if type(each) is type(branch.node))
        if header_of(branch.node) in map(header_of, alike):
            return False  # That side has this branch too, in another place.
    return _sense(one.node) == _sense(other.node)


def _sense(node: ast.AST) -> tuple[int, set[str]]:
    """What rewording a condition keeps: whether it is negated, and its constants."""
    parts = list(ast.walk(node.test)) if isinstance(node, ast.If | ast.While) else []
    constants = {repr(each.value) for each in parts if isinstance(each, ast.Constant)}
    return sum(isinstance(each, _NEGATIONS) for each in parts) % 2, constants


def _tries(branches: Sequence[_Branch]) -> int:
    return sum(each.is_certain and isinstance(each.node, _TRIES) for each in branches)


def _has(run: Statements, kinds: tuple[type[ast.AST], ...]) -> bool:
    nodes = () if run.is_header else (it for each in run.statements for it in ast.walk(each))
    return any(isinstance(each, kinds) for each in nodes)


def _names(nodes: Iterable[ast.AST], use: type[ast.AST] = ast.AST) -> set[str]:
    """The variables in these nodes: all, or those that are read or are bound."""
    found = (it for each in nodes for it in ast.walk(each) if isinstance(it, ast.Name))
    return {each.id for each in found if isinstance(each.ctx, use)}


def _locals(function: ast.AST) -> set[str]:
    parameters = {each.arg for each in ast.walk(function) if isinstance(each, ast.arg)}
    return parameters | _names([function], ast.Store)
