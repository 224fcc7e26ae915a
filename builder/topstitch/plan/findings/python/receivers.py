"""The classes of an object that the code makes itself, which are certain where a type is not."""

import ast
import re
from collections.abc import Iterator

from topstitch.plan.findings.python.constructors import makes_own_instances
from topstitch.plan.findings.python.definitions import Definition, Definitions, defined_in
from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.monkey_patches import (
    is_class_replaced,
    is_lent,
    sets_own_names,
)
from topstitch.plan.findings.python.outline import has_word
from topstitch.plan.findings.python.tree import FunctionNode, Position, chain_of


def certain_class(
    definitions: Definitions, module: Module, at: Position, receiver: ast.expr
) -> Definition | None:
    """The class of `self`, `cls` or `super()`, unless its method is given to another class."""
    own = definitions.own_class(module, at, receiver)
    is_foreign = (
        own and at.functions and is_lent(definitions.sources, own.name, at.functions[0].name)
    )
    return None if is_foreign else own


def constructed_classes(
    definitions: Definitions, module: Module, at: Position, receiver: ast.expr
) -> list[Definition]:
    """All classes that an object may have, or an empty list if they are not certain.

    They are for `C(...)`, and for a variable or an attribute of `self` that gets only such values.
    """
    match receiver:
        case ast.Name(name) if at.functions:
            values = _assigned(at.functions[0], name)
            found = [it for value in values for it in _made_by(definitions, module, at, value)]
        case ast.Attribute(ast.Name("self") as holder, name):
            own = certain_class(definitions, module, at, holder)
            found = list(_held_by(definitions, own, name)) if own else []
        case _:
            found = list(_made_by(definitions, module, at, receiver))
    return [] if None in found else list(dict.fromkeys(filter(None, found)))


def _held_by(definitions: Definitions, own: Definition, name: str) -> Iterator[Definition | None]:
    """The class of each value that this attribute of a class's objects gets, or None if unknown."""
    sources, chain = definitions.sources, f"self.{name}"
    family = {
        it for each in (own, *definitions.subclasses(own)) for it in definitions.lineage(each)
    }
    if None in family or sources.is_set_from_outside(name) or _is_set_by_lent(definitions, name):
        yield None
        return
    for each in filter(None, family):
        is_computed = each.module.top in sources.tops and sets_own_names(each)
        # The class's own body names it if it is a field or a property.
        is_declared = has_word(each.section.text, name) or defined_in(each.module, each.name, name)
        yield from [None] if is_computed or is_declared else []
        sections = each.module.outline.sections
        users = [it for it in sections if it.owner == each.name and has_word(it.text, chain)]
        for at in each.module.positions(users, ast.FunctionDef, ast.AsyncFunctionDef):
            if isinstance(at.node, FunctionNode) and not at.functions:
                inside = Position(at.node, (at.node,), at.owner)
                for value in _assigned(at.node, chain):
                    yield from _made_by(definitions, each.module, inside, value)


def _is_set_by_lent(definitions: Definitions, name: str) -> bool:
    """Whether a function that may be put into any class sets this attribute of its `self`."""
    sets = rf"self\.{name} *(?::|=(?!=))"
    return any(
        not section.owner or is_lent(definitions.sources, section.owner, section.name)
        for module in definitions.sources.matching(name, sets)
        for section in module.outline.sections
        if re.search(sets, section.text)
    )


def _assigned(function: FunctionNode, chain: str) -> list[ast.expr | None]:
    """The values that a function gives a variable or attribute, with None for an unknown one."""
    plain: dict[ast.AST, ast.expr | None] = {}
    values = []
    for node in ast.walk(function):
        match node:
            case ast.Assign(targets, value):
                plain |= dict.fromkeys(targets, value)
            case ast.AnnAssign(target, value):
                plain[target] = value
            case ast.Name(ctx=ast.Store()) | ast.Attribute(ctx=ast.Store()):
                values += [plain.get(node)] if chain_of(node) == chain else []
            case ast.Global(names) if chain in names:
                values.append(None)
            case _ if chain in (getattr(node, it, None) for it in ("arg", "name", "asname")):
                values.append(None)  # A parameter, an import, a definition or a pattern binds it.
    return values


def _made_by(
    definitions: Definitions, module: Module, at: Position, value: ast.expr | None
) -> Iterator[Definition | None]:
    """The classes that an expression constructs, with None for any other value but `None`."""
    match value:
        case ast.Constant(None):
            pass
        case ast.IfExp(_, first, second):
            yield from _made_by(definitions, module, at, first)
            yield from _made_by(definitions, module, at, second)
        case ast.Call(callee) if chain_of(callee).partition(".")[0] not in ("self", "cls", ""):
            made = definitions.target(module, at, callee)
            is_certain = (
                made is not None
                and made.is_class
                and makes_own_instances(definitions, made)
                and not is_class_replaced(definitions.sources, made.name, "")
            )
            yield made if is_certain else None
        case _:
            yield None
