"""Attributes whose names code puts together, as in `setattr(self, f"{name}_staged", value)`."""

import ast
import re
from collections.abc import Collection, Iterator

from topstitch.plan.findings.python.definitions import Definition
from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.tree import Position, chain_of, last_name, own_nodes

# The last three are methods of `torch.nn.Module`.
_SETTERS = ("setattr", "__setattr__", "add_module", "register_buffer", "register_parameter")
_FIELD = re.compile(r"%[sd]|\{[^{}]*\}")


def is_built(member: str, user: Module, classes: Collection[Definition]) -> bool:
    """Whether these classes, or the module that uses them, put this attribute's name together.

    Each variable part must be a number or a string of that code, so a wrong name is still found.
    """
    for module in dict.fromkeys([user, *(each.module for each in classes)]):
        owners = {each.name for each in classes if each.module == module}
        for at, receiver, name in _settings(module):
            is_ours = (
                at.owner in owners if chain_of(receiver) in ("self", "cls") else module == user
            )
            templates = filter(any, map(_parts, _values(name, at))) if is_ours else ()
            if any(_can_spell(it, member, (module.source, user.source)) for it in templates):
                return True
    return False


def _settings(module: Module) -> Iterator[tuple[Position, ast.expr, ast.expr]]:
    """Each call that sets an attribute by its name, with the object and that name."""
    sections = module.outline.sections
    holders = [each for each in sections if any(f"{it}(" in each.text for it in _SETTERS)]
    for at in module.positions(holders, ast.Call):
        match at.node:
            case ast.Call(callee, [receiver, name, _]) if "setattr" in last_name(callee):
                yield at, receiver, name
            case ast.Call(ast.Attribute(receiver, setter), [name, *_]) if setter in _SETTERS:
                yield at, receiver, name


def _values(name: ast.expr, at: Position) -> Iterator[ast.expr]:
    """An expression, and if it is a local variable, each value that it is given."""
    yield name
    for node in own_nodes(at.functions[-1]) if at.functions else ():
        match node:
            case ast.Assign([ast.Name(variable)], value) if variable == chain_of(name):
                yield value


def _parts(name: ast.expr) -> list[str | None]:
    """The texts that an expression joins, with None for each variable one."""
    match name:
        case ast.Constant(str(text)):
            return [text]
        case ast.JoinedStr(values):
            return [part for each in values for part in _parts(each)]
        case ast.BinOp(left, ast.Add(), right):
            return [*_parts(left), *_parts(right)]
        case ast.BinOp(ast.Constant(str(text)), ast.Mod()) | ast.Call(
            ast.Attribute(ast.Constant(str(text)), "format")
        ):
            return [part for each in _FIELD.split(text) for part in (None, each)][1:]
    return [None]


def _can_spell(parts: list[str | None], name: str, sources: Collection[str]) -> bool:
    """Whether the parts give a name, if each variable one is a number or a string in `sources`."""
    if not parts:
        return not name
    first, *rest = parts
    if first is not None:
        return name.startswith(first) and _can_spell(rest, name[len(first) :], sources)
    return any(
        _can_spell(rest, name[end:], sources) and _is_at_hand(name[:end], sources)
        for end in range(1, len(name) + 1)
    )


def _is_at_hand(text: str, sources: Collection[str]) -> bool:
    return text.isdigit() or any(f"{q}{text}{q}" in each for each in sources for q in "\"'")
