"""A module's syntax tree, with its functions by name and its expressions by line."""

import ast
from collections.abc import Iterator, Set
from dataclasses import dataclass
from functools import cached_property, lru_cache

from topstitch.syntax.python import python_tree, statement_lines

FunctionNode = ast.FunctionDef | ast.AsyncFunctionDef
NodeKinds = tuple[type[ast.AST], ...]


def _kinds_but(*left_out: type[ast.AST]) -> frozenset[type]:
    """The classes of syntax nodes, except these and their subclasses."""
    classes = (each for each in vars(ast).values() if isinstance(each, type))
    return frozenset(
        it for it in classes if issubclass(it, ast.AST) and not issubclass(it, left_out)
    )


_SIGNS = (ast.expr_context, ast.operator, ast.cmpop)
_WITHOUT_SIGNS = _kinds_but(*_SIGNS)
_WITHOUT_LEAVES = _kinds_but(ast.Name, ast.Constant, *_SIGNS)
_WITHOUT_EXPRESSIONS = _kinds_but(ast.expr)
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)


@dataclass(slots=True)
class Position:
    """A node, with the functions around it and the top-level class that holds them."""

    node: ast.AST
    functions: tuple[FunctionNode, ...] = ()
    owner: str = ""

    def is_local(self, name: str) -> bool:
        """Whether a function around the node binds the name, other than by an import."""
        return any(name in _locals_of(function) for function in self.functions)

    def unpacked_value(self, variable: ast.expr) -> ast.expr:
        """The value of a local variable that is set once and then only unpacked.

        Any other expression is returned as it is.
        """
        if not (isinstance(variable, ast.Name) and self.functions):
            return variable
        values, uses = [], 0
        for node in ast.walk(self.functions[-1]):
            match node:
                case ast.Name(name) | ast.arg(name) if name == variable.id:
                    uses += 1
                case ast.Assign([ast.Name(name)], value) if name == variable.id:
                    values.append(value)
                case (
                    ast.Starred(ast.Name(name))
                    | ast.keyword(None, ast.Name(name))
                    | ast.Assign([ast.Tuple() | ast.List()], ast.Name(name))
                ) if name == variable.id:
                    uses -= 1
        return values[0] if len(values) == uses == 1 else variable


class SyntaxTree:
    """A module's syntax tree. It is empty for source that does not parse, which ty reports."""

    def __init__(self, source: str):
        self.root = python_tree(source) or ast.Module([], [])

    @cached_property
    def functions(self) -> dict[tuple[str, str], FunctionNode]:
        """The last definition of each function, by its class (or "") and its name."""
        classes = [each for each in self.root.body if isinstance(each, ast.ClassDef)]
        return {
            (owner, node.name): node
            for owner, body in (("", self.root.body), *((it.name, it.body) for it in classes))
            for node in body
            if isinstance(node, FunctionNode)
        }

    def positions(self, lines: Set[int], kinds: NodeKinds = (ast.AST,)) -> Iterator[Position]:
        """Each node of these kinds in the statements that touch these lines, parents first."""
        pending: list[ast.AST | Position] = [*reversed(self.root.body)]
        functions, owner = tuple[FunctionNode, ...](), ""
        while pending:
            node = pending.pop()
            if isinstance(node, Position):  # It marks the end of a function or a class.
                functions, owner = node.functions, node.owner
                continue
            if isinstance(node, ast.stmt) and lines.isdisjoint(statement_lines(node)):
                continue
            if isinstance(node, kinds):
                yield Position(node, functions, owner)
            if isinstance(node, FunctionNode):
                pending.append(Position(node, functions, owner))
                functions = (*functions, node)
            elif isinstance(node, ast.ClassDef):
                pending.append(Position(node, functions, owner))
                owner = "" if functions or owner else node.name
            pending += reversed(_children(node, _WITHOUT_LEAVES))

    @cached_property
    def imports(self) -> list[ast.Import | ast.ImportFrom]:
        """Every import statement. No expression holds one, so those are not entered."""
        nodes: list[ast.AST] = [self.root]
        for node in nodes:
            nodes += _children(node, _WITHOUT_EXPRESSIONS)
        return [each for each in nodes if isinstance(each, ast.Import | ast.ImportFrom)]


tree_of = lru_cache(1 << 2)(SyntaxTree)


@lru_cache(1 << 4)
def function_at(text: str, line: int, is_method: bool) -> FunctionNode | None:
    """Parse a function that starts on this line of its module. None if the text is no function."""
    before = "class _:" * is_method + "\n" * (line - 1)
    body = (python_tree(before + text) or ast.Module([], [])).body
    body = body[0].body if body and isinstance(body[0], ast.ClassDef) else body
    return body[0] if body and isinstance(body[0], FunctionNode) else None


def chain_of(node: ast.AST) -> str:
    """The dotted name that an expression is, such as `torch.ops._C`; empty for any other."""
    if isinstance(node, ast.Attribute):
        return f"{start}.{node.attr}" if (start := chain_of(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""


def last_name(node: ast.AST) -> str:
    """The name at the end of an expression, or of what it calls: `jit` for `triton.jit(x=1)`."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    return node.attr if isinstance(node, ast.Attribute) else chain_of(node)


def own_nodes(function: FunctionNode) -> Iterator[ast.AST]:
    """The nodes of a function's body, without those of the functions and classes in it."""
    pending: list[ast.AST] = list(function.body)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, _SCOPES):
            pending += _children(node, _WITHOUT_SIGNS)


def _children(node: ast.AST, wanted: frozenset[type]) -> list[ast.AST]:
    """A node's children of the wanted classes, in half the time of `ast.iter_child_nodes`."""
    found: list[ast.AST] = []
    for name in node._fields:
        value = getattr(node, name)
        if type(value) in wanted:
            found.append(value)
        elif type(value) is list:
            found += [each for each in value if type(each) in wanted]
    return found


@lru_cache(1 << 2)
def _locals_of(function: FunctionNode) -> frozenset[str]:
    """The names that a function binds: its parameters, assignments and nested definitions."""
    names = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    for node in own_nodes(function):
        if isinstance(node, FunctionNode | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
    return frozenset(names)
