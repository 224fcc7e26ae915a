"""Compare type annotations, whether they are written with `typing`'s names or without."""

import ast
from copy import copy, deepcopy

_BUILTINS = {"List", "Dict", "Set", "FrozenSet", "Tuple", "Type"}


def with_plain_annotations(node: ast.stmt) -> ast.stmt:
    """A function's signature or an annotated assignment, with one spelling for each type.

    `Optional[List[int]]` becomes `list[int] | None`. Other statements are returned as they are.
    """
    if isinstance(node, ast.AnnAssign):
        return ast.AnnAssign(node.target, _plain(node.annotation), node.value, node.simple)
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return node
    plain = copy(node)
    plain.args, plain.returns = deepcopy(node.args), node.returns and _plain(node.returns)
    for each in ast.walk(plain.args):
        if isinstance(each, ast.arg) and each.annotation:
            each.annotation = _plain(each.annotation)
    return plain


def type_key(annotation: ast.expr) -> str:
    """A key for a type that is the same for each of its spellings."""
    return ast.dump(_plain(annotation))


def _plain(annotation: ast.expr) -> ast.expr:
    """An annotation without the names of `typing` that Python has a shorter form for."""
    match annotation:
        case ast.Name(id=name) if name in _BUILTINS:
            return ast.Name(name.lower(), ast.Load())
        case ast.Subscript(value=ast.Name(id="Optional"), slice=inner):
            return _union(inner, ast.Constant(None))
        case ast.Subscript(value=ast.Name(id="Union"), slice=inner):
            return _union(*inner.elts) if isinstance(inner, ast.Tuple) else _plain(inner)
        case ast.BinOp(left=left, op=ast.BitOr(), right=right):
            return _union(left, right)
        case ast.Subscript(value=outer, slice=inner):
            return ast.Subscript(_plain(outer), _plain(inner), ast.Load())
        case ast.Tuple(elts=members) | ast.List(elts=members):
            return type(annotation)([_plain(each) for each in members], ast.Load())
    return annotation


def _union(*members: ast.expr) -> ast.expr:
    """One name that stands for the union of these types, however they are grouped."""
    return ast.Name(" | ".join(ast.unparse(_plain(each)) for each in members), ast.Load())
