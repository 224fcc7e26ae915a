"""What a function takes and returns, and whether a call's arguments bind to it."""

import ast
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from topstitch.plan.findings.python.tree import FunctionNode, Position, last_name, own_nodes

# Decorators that leave a function's arguments and its result as they are.
_TRANSPARENT = frozenset(
    {"abstractmethod", "cache", "classmethod", "compile", "deprecated", "final", "inference_mode"}
    | {"lru_cache", "no_grad", "override", "staticmethod"}
)
_CONTEXT_MANAGERS = frozenset({"contextmanager", "asynccontextmanager"})


@dataclass(frozen=True)
class Arguments:
    """The shape of a call."""

    count: int  # Of positional arguments, before any `*`.
    keywords: tuple[str, ...]
    is_open: bool  # It has `*` or `**`, which may pass more.

    @classmethod
    def of(cls, call: ast.Call) -> Self:
        """Read a call's shape: its positional count, its keywords, and if it has `*` or `**`."""
        stars = [at for at, each in enumerate(call.args) if isinstance(each, ast.Starred)]
        keywords = tuple(each.arg for each in call.keywords if each.arg)
        is_open = bool(stars) or len(keywords) < len(call.keywords)
        return cls(min(stars, default=len(call.args)), keywords, is_open)

    @classmethod
    def spelled_out(cls, call: ast.Call, at: Position) -> Self:
        """A call's shape, with each `*` or `**` of a local variable's literal value expanded."""
        placed, named = list[ast.expr](), list[ast.keyword]()
        for each in call.args:
            value = at.unpacked_value(each.value) if isinstance(each, ast.Starred) else None
            placed += value.elts if isinstance(value, ast.Tuple | ast.List) else [each]
        for keyword in call.keywords:
            match None if keyword.arg else at.unpacked_value(keyword.value):
                case ast.Call(ast.Name("dict"), [], keywords):
                    named += keywords
                case ast.Dict(keys, values):
                    names = (str(it.value) if isinstance(it, ast.Constant) else None for it in keys)
                    named += map(ast.keyword, names, values)
                case _:
                    named.append(keyword)
        return cls.of(ast.Call(call.func, placed, named))


@dataclass(frozen=True)
class Signature:
    """The parameters of a function, as far as they decide whether a call binds."""

    positional: tuple[str, ...]
    keywords: frozenset[str]  # The parameters that can be passed by name.
    required: tuple[str, ...]
    takes_any_positional: bool = False
    takes_any_keyword: bool = False

    @classmethod
    def of(cls, function: FunctionNode, is_method: bool = False) -> Self:
        """A function's signature. With `is_method`, `self` is left out, as a caller sees it."""
        taken = function.args
        skipped = is_method and "staticmethod" not in decorators_of(function)
        placed = [each.arg for each in (*taken.posonlyargs, *taken.args)]
        named = list(zip(taken.kwonlyargs, taken.kw_defaults, strict=True))
        required = placed[skipped : len(placed) - len(taken.defaults)]
        required += [each.arg for each, default in named if default is None]
        keywords = {*placed[max(skipped, len(taken.posonlyargs)) :], *(it.arg for it, _ in named)}
        is_open = bool(taken.vararg), bool(taken.kwarg)
        return cls(tuple(placed[skipped:]), frozenset(keywords), tuple(required), *is_open)

    def unknown(self, arguments: Arguments) -> list[str]:
        """The call's keywords that name no parameter."""
        unknown = [name for name in arguments.keywords if name not in self.keywords]
        return [] if self.takes_any_keyword else unknown

    def refusal(self, arguments: Arguments, supplied: Collection[str] = ()) -> str | None:
        """Why a call cannot bind, such as "takes no `x`", or None if it can.

        `supplied` names the parameters that a wrapper passes itself.
        """
        if unknown := self.unknown(arguments):
            return f"takes no `{unknown[0]}`"
        if arguments.count > len(self.positional) and not self.takes_any_positional:
            return f"takes {len(self.positional)} positional arguments, not {arguments.count}"
        placed = self.positional[: arguments.count]
        if twice := [it for it in arguments.keywords if it in placed and it in self.keywords]:
            return f"gets `{twice[0]}` twice"
        passed = {*placed, *arguments.keywords, *supplied}
        missing = [] if arguments.is_open else [it for it in self.required if it not in passed]
        return f"requires `{missing[0]}`" if missing else None

    def takes_all_of(self, other: Self) -> bool:
        """Whether every call that binds to the other signature binds to this one."""
        return (
            self.positional[: len(other.positional)] == other.positional
            and self.keywords >= other.keywords
            and set(self.required) <= set(other.required)
            and self.takes_any_positional >= other.takes_any_positional
            and self.takes_any_keyword >= other.takes_any_keyword
        )


@dataclass(frozen=True)
class ReturnShape:
    """How many values a function returns."""

    counts: frozenset[int]  # The lengths of the tuples that a function returns.
    is_certain: bool  # False if only its annotation says so.

    def __str__(self) -> str:
        return " or ".join(map(str, sorted(self.counts)))


def return_shape(function: FunctionNode) -> ReturnShape | None:
    """The lengths of the tuples that a function returns, from its body or its annotation.

    None if neither tells. A `return None` is ignored.
    """
    nodes = list(own_nodes(function))
    is_generator = any(isinstance(each, ast.Yield | ast.YieldFrom) for each in nodes)
    if is_generator or not decorators_of(function) <= _TRANSPARENT:
        return None
    values = [each.value for each in nodes if isinstance(each, ast.Return) and each.value]
    counts = {count for value in values for count in _counts(value, nodes)}
    if counts and None not in counts:
        return ReturnShape(frozenset(filter(None, counts)), True)
    stated = function.returns
    if isinstance(stated, ast.Subscript) and last_name(stated.value) in ("tuple", "Tuple"):
        items = stated.slice.elts if isinstance(stated.slice, ast.Tuple) else []
        if items and ast.unparse(items[-1]) != "...":
            return ReturnShape(frozenset({len(items), *filter(None, counts)}), False)
    return None


def decorators_of(function: FunctionNode) -> set[str]:
    """Return the last names of a function's decorators."""
    return set(map(last_name, function.decorator_list))


def keeps_its_signature(function: FunctionNode) -> bool:
    """Whether no decorator may add arguments to a call, or take some out."""
    return decorators_of(function) <= _TRANSPARENT | _CONTEXT_MANAGERS


def _counts(value: ast.expr, body: list[ast.AST]) -> list[int | None]:
    """The lengths that a returned expression can have, with None for an unknown one."""
    match value:
        case ast.Tuple(items) if items and not any(isinstance(it, ast.Starred) for it in items):
            return [len(items)]
        case ast.IfExp(_, first, second):
            return [*_counts(first, body), *_counts(second, body)]
        case ast.Constant(None):
            return []
        case ast.Name(name):
            stores = [
                node
                for node in body
                if isinstance(node, ast.Name) and node.id == name
                if isinstance(node.ctx, ast.Store)
            ]
            for node in body if len(stores) == 1 else ():
                if isinstance(node, ast.Assign) and stores[0] in node.targets:
                    return _counts(node.value, [])
    return [None]
