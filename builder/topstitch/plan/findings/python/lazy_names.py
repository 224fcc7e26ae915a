"""Find the names that a module's `__getattr__` provides from a table, as `vllm.envs` does."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache

from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.tree import chain_of, last_name, tree_of

_DECLARED = re.compile(r"^ +(\w+) *:", re.MULTILINE)


@dataclass(frozen=True)
class LazyNames:
    """The names that a module's `__getattr__` provides."""

    names: frozenset[str]
    tables: frozenset[str]  # The variables that list them.


def lazy_names(module: Module) -> LazyNames | None:
    """The names that a module's `__getattr__` provides, if it plainly raises for all others."""
    return _lazy_names(module.source) if module.has_getattr else None


def as_it_runs(module: Module) -> str:
    """The source without the `TYPE_CHECKING` declarations that `__getattr__` does not provide."""
    source = module.source
    blocks = module.outline.sections if module.has_getattr else ()
    for block in (each for each in blocks if re.match(r"if [\w.]*TYPE_CHECKING:", each.text)):
        stale = [name for name in _DECLARED.findall(block.text) if f'"{name}":' not in source]
        if stale and (lazy := lazy_names(module)):
            lines = source.split("\n")
            for line in block.lines:
                declared = _DECLARED.match(lines[line - 1])
                if declared and declared[1] not in lazy.names and declared[1] in stale:
                    lines[line - 1] = lines[line - 1].replace(declared[1], "_", 1)
            source = "\n".join(lines)
    return source


@lru_cache(1 << 4)
def _lazy_names(source: str) -> LazyNames | None:
    """Read from source which names a module's `__getattr__` provides. None if it cannot tell."""
    tree = tree_of(source)
    function = tree.functions.get(("", "__getattr__"))
    if function is None or len(function.args.args) != 1:
        return None
    asked = _asked(function.body, function.args.args[0].arg)
    if asked is None:
        return None
    tables = {chain_of(each) for each in asked} - {""}
    listed = [_table(tree.root, chain_of(each)) if chain_of(each) else each for each in asked]
    keys = [_keys(each) for each in listed]
    if None in keys or any(re.search(changes_table(table), source, re.M) for table in tables):
        return None
    return LazyNames(frozenset(name for each in keys for name in each or ()), frozenset(tables))


def changes_table(table: str) -> str:
    """A pattern for code that adds to a table."""
    return rf"\b{table}(?:\[.*\] *=(?!=)| *[|+]=|\.(?:update|setdefault|add|append|extend)\()"


def _asked(body: list[ast.stmt], name: str) -> list[ast.expr] | None:
    """The tables and strings that the body of a `__getattr__` tests its argument against.

    None unless the body raises AttributeError for a name that is in none of them.
    """
    for at, statement in enumerate(body):
        match statement:
            case ast.Expr(ast.Constant()) | ast.Global() | ast.Import() | ast.ImportFrom():
                continue
            case ast.Raise(error) if error and last_name(error) == "AttributeError":
                return []
            case ast.If(ast.Compare(ast.Name(left), [test], [table]), inner, rest) if left == name:
                if isinstance(test, ast.NotIn):
                    rest = inner
                elif not isinstance(test, ast.In | ast.Eq):
                    return None
                others = _asked([*rest, *body[at + 1 :]], name)
                return None if others is None else [table, *others]
        return None
    return None


def _table(module: ast.Module, name: str) -> ast.expr | None:
    """The value of a top-level variable, if it is assigned exactly once."""
    values = [
        node.value
        for node in module.body
        if isinstance(node, ast.Assign | ast.AnnAssign)
        and name in map(chain_of, node.targets if isinstance(node, ast.Assign) else [node.target])
    ]
    return values[0] if len(values) == 1 else None


def _keys(table: ast.expr | None) -> frozenset[str] | None:
    """The names in a literal string or collection, or None if any of them is computed."""
    match table:
        case ast.Constant(str(name)):
            return frozenset([name])
        case ast.Dict(items) | ast.Set(items) | ast.List(items) | ast.Tuple(items):
            names = [each.value for each in items if isinstance(each, ast.Constant)]
            return frozenset(map(str, names)) if len(names) == len(items) else None
    return None
