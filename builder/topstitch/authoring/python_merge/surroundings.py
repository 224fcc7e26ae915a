"""Judge whether an edit to some statements means the same where the base has them."""

import ast
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from topstitch.authoring.python_merge.source import BLOCKS, Source, header_of
from topstitch.authoring.python_merge.statement_edits import Statements

_JUMPS = (ast.Return, ast.Yield, ast.YieldFrom, ast.Break, ast.Continue)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_TRIES = (ast.Try, ast.TryStar)
_WRAPPERS = (ast.With, ast.AsyncWith, *_TRIES)
_LEAST_SHARE = 0.5  # Of the shorter block's words, that two versions of a block have in common.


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
    shared, is_narrower = _words([ours]).keys() & _words([theirs]).keys(), False
    for branch in (each for each in above if not each.is_certain):
        if twin := next((it for it in spare if _covers(branch, it, shared)), None):
            spare.remove(twin)
            is_narrower |= not _covers(twin, branch, shared)
        else:
            lost.append(branch)
    if not all(isinstance(each.node, _LOOPS) for each in lost):
        return False  # The new code may be right only under a condition that the base lacks.
    # A statement that is added at the edge of such a block may belong outside it.
    is_enclosed = len(matched.statements) == len(old.statements) + 2
    is_same = not (lost or spare or is_narrower)
    return is_same or is_enclosed or len(new.statements) <= len(old.statements)


def guards_alike(ours: ast.stmt, theirs: ast.stmt) -> bool:
    """Whether the base's statement has much the same blocks below its header as upstream's.

    A short header between the same neighbours may still be another statement.
    """
    for field in BLOCKS:
        one, other = (getattr(each, field, ()) for each in (ours, theirs))
        if bool(one) != bool(other):
            return False
        words, others = _words(one), _words(other)
        if (words & others).total() < _LEAST_SHARE * min(words.total(), others.total()):
            return False
        if one and _exit(one) is not _exit(other):
            return False
    return True


def _exit(block: Sequence[ast.AST]) -> type[ast.AST] | None:
    """The kind of statement by which a block leaves the code around it, if it ends in one."""
    return type(block[-1]) if isinstance(block[-1], (ast.Raise, *_JUMPS)) else None


def _words(nodes: Iterable[ast.AST]) -> Counter[str]:
    """How often these nodes have each variable and attribute."""
    found = (it for each in nodes for it in ast.walk(each))
    return Counter(
        it.id if isinstance(it, ast.Name) else it.attr
        for it in found
        if isinstance(it, ast.Name | ast.Attribute)
    )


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


def _covers(wide: _Branch, narrow: _Branch, shared: set[str]) -> bool:
    """Whether `narrow` runs only in cases in which `wide` does. Both sides use `shared` names."""
    one, other = wide.node, narrow.node
    if (type(one), wide.field) != (type(other), narrow.field):
        return False
    if isinstance(one, ast.If) and isinstance(other, ast.If):
        tests = (one.test, other.test) if wide.field == "orelse" else (other.test, one.test)
        return _implies(*tests, shared)
    return header_of(one) == header_of(other)


def _implies(one: ast.expr, other: ast.expr, shared: set[str]) -> bool:
    """Whether the form of two conditions shows that `other` holds whenever `one` does."""
    if isinstance(one, ast.BoolOp) and isinstance(one.op, ast.Or):
        return all(_implies(each, other, shared) for each in one.values)
    if isinstance(other, ast.BoolOp) and isinstance(other.op, ast.And):
        return all(_implies(one, each, shared) for each in other.values)
    if isinstance(one, ast.BoolOp) and any(_implies(each, other, shared) for each in one.values):
        return True
    if isinstance(other, ast.BoolOp):
        return any(_implies(one, each, shared) for each in other.values)
    return _wording(one, shared) == _wording(other, shared)


def _wording(condition: ast.expr, shared: set[str]) -> str:
    """A key for a condition that stays the same when a name in it becomes private or public.

    A name that both sides use was not renamed, so it matches only itself.
    """
    return re.sub(
        r"\b(id|attr)='(\w+)'",
        lambda it: it[0] if it[2] in shared else f"{it[1]}~{it[2].lstrip('_')}",
        ast.dump(condition),
    )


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
