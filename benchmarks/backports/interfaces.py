"""A judge of the calls and attributes that a backport breaks. It shares no code with Topstitch.

It goes by names alone, and so counts only what is broken whatever the objects' types are: a call
that fits a definition in its own release and none after the backport, and an attribute that its
own release defines and nothing does after the backport.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

from benchmarks.backports.material import NEW, OLD, files_of
from benchmarks.backports.members import binds

_Function = ast.FunctionDef | ast.AsyncFunctionDef
# A call such as `.get(key)` is seldom of vLLM's own method of that name.
_BUILT_IN = {name for each in (dict, list, set, str) for name in dir(each)}
_LEAVES = ast.Name | ast.Constant | ast.expr_context


@dataclass(frozen=True)
class Break:
    kind: str  # "calls" or "attributes"
    file: str
    name: str
    lines: range


@dataclass
class _Summary:
    """A file's functions and constructors, the names that it defines, and its uses, by name."""

    callables: dict = field(default_factory=lambda: defaultdict(list))
    defined: set = field(default_factory=set)
    calls: dict = field(default_factory=lambda: defaultdict(list))
    attributes: dict = field(default_factory=lambda: defaultdict(list))


@cache
def broken_uses(path: str) -> set[Break]:
    """In the backported file, and in the older release's files that use it."""
    old, new = _summary(files_of(OLD)[path]), _summary(files_of(NEW)[path])
    found = set()

    def after(part: str, name: str) -> dict[str, _Summary]:
        holders = {file: it for file, it in _index(OLD, part)[name].items() if file != path}
        return holders | ({path: new} if name in getattr(new, part) else {})

    def users(part: str, names: set[str]) -> Iterator[tuple[str, str, str, list]]:
        """Each use with the release that it was written for."""
        yield from ((NEW, path, name, uses) for name, uses in getattr(new, part).items())
        for name in names:
            others = (each for each in after(part, name).items() if each[0] != path)
            yield from ((OLD, file, name, getattr(it, part)[name]) for file, it in others)

    changed = {name for name in old.callables if _headings(old, name) != _headings(new, name)}
    for version, file, name, calls in users("calls", changed):
        own, mixed = _index(version, "callables")[name], after("callables", name)
        for call in calls if mixed and name not in _BUILT_IN else ():
            if not _fits(call, name, mixed) and _fits(call, name, own):
                found.add(Break("calls", file, name, range(call.lineno, call.end_lineno + 1)))
    for version, file, name, lines in users("attributes", old.defined - new.defined):
        other = OLD if version == NEW else NEW
        is_foreign = _index(other, "attributes")[name] and not _index(other, "defined")[name]
        if _index(version, "defined")[name] and not after("defined", name) and not is_foreign:
            found.add(Break("attributes", file, name, range(min(lines), max(lines) + 1)))
    return found


def _headings(summary: _Summary, name: str) -> list[str | None]:
    return [function and ast.dump(function.args) for function, _ in summary.callables.get(name, ())]


def _fits(call: ast.Call, name: str, holders: dict[str, _Summary]) -> bool:
    functions = (each for summary in holders.values() for each in summary.callables[name])
    return any(function is None or binds(call, function, bound) for function, bound in functions)


@cache
def _index(version: str, part: str) -> dict[str, dict[str, _Summary]]:
    index = defaultdict(dict)
    for path, source in files_of(version).items():
        for name in getattr(_summary(source), part) if path.endswith(".py") else ():
            index[name][path] = _summary(source)
    return index


@cache
def _summary(source: bytes) -> _Summary:
    summary, pending = _Summary(), [(ast.parse(source), None, False)]
    while pending:
        node, parent, is_guarded = pending.pop()
        _note(summary, node, parent, is_guarded)
        # A `try`, or a test of what an object has, may expect the failure.
        tested = ast.walk(node.test) if isinstance(node, ast.If | ast.IfExp) else ()
        asks = any(getattr(each, "id", None) == "hasattr" for each in tested)
        is_guarded = is_guarded or asks or bool(getattr(node, "handlers", None))
        inner = (it for it in ast.iter_child_nodes(node) if not isinstance(it, _LEAVES))
        pending += ((child, node, is_guarded) for child in inner)
    return summary


def _note(summary: _Summary, node: ast.AST, parent: ast.AST | None, is_guarded: bool) -> None:
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            is_static = "staticmethod" in map(ast.unparse, node.decorator_list)
            is_bound = isinstance(parent, ast.ClassDef) and not is_static
            summary.callables[node.name].append((_heading(node), is_bound))
            summary.defined.add(node.name)
        case ast.ClassDef():
            summary.callables[node.name].append((_constructor(node), True))
            summary.defined.add(node.name)
            targets = (getattr(each, "targets", [getattr(each, "target", 0)]) for each in node.body)
            summary.defined |= {it.id for each in targets for it in each if hasattr(it, "id")}
        case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
            summary.defined |= set() if isinstance(parent, _Function) else {name}
        case ast.alias(name, alias):
            summary.defined.add(alias or name)
        case ast.Attribute(_, name, ast.Store()):
            summary.defined.add(name)
        case ast.Attribute(_, name) if not is_guarded:
            summary.attributes[name].append(node.lineno)
        case ast.Call(callee) if not is_guarded:
            callee = callee.value if isinstance(callee, ast.Subscript) else callee  # A launch.
            if name := getattr(callee, "attr", getattr(callee, "id", None)):
                summary.calls[name].append(_shape(node))


def _constructor(node: ast.ClassDef) -> _Function | None:
    """The class's own `__init__`, or a plain dataclass's. None stands for any arguments."""
    for each in node.body:
        if isinstance(each, _Function) and each.name == "__init__":
            return _heading(each)
    if node.bases or not any("dataclass" in ast.unparse(each) for each in node.decorator_list):
        return None
    fields = [each for each in node.body if isinstance(each, ast.AnnAssign)]
    names = [ast.arg("self"), *(ast.arg(each.target.id) for each in fields)]
    defaults = [each.value for each in fields if each.value]
    return ast.FunctionDef("__init__", ast.arguments([], names, None, [], [], None, defaults))


def _heading(function: _Function) -> _Function:
    """A function without its body, which would keep two releases' trees in memory."""
    return ast.FunctionDef(function.name, function.args)


def _shape(call: ast.Call) -> ast.Call:
    """A call without its values, and without a launch's options."""
    placed = [ast.Starred() if isinstance(each, ast.Starred) else None for each in call.args]
    named = [
        ast.keyword(it.arg) for it in call.keywords if it.arg not in ("num_warps", "num_stages")
    ]
    return ast.Call(None, placed, named, lineno=call.lineno, end_lineno=call.end_lineno)
