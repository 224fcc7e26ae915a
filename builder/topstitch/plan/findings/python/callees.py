"""What else a call may run, in place of the function that its names or its types lead to.

Python enforces no annotation, and any code may assign to an attribute. So a call is certain to fail
only if every function that it may run refuses it, and no monkey patch adds another.
"""

import ast
import re
from collections.abc import Iterator

from topstitch.plan.findings.python.definitions import Definition, Definitions, defined_in
from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.monkey_patches import (
    is_class_replaced,
    is_function_replaced,
    is_method_replaced,
    is_set_on,
)
from topstitch.plan.findings.python.receivers import certain_class, constructed_classes
from topstitch.plan.findings.python.tree import Position, last_name


def other_callees(
    definitions: Definitions, module: Module, at: Position, callee: ast.expr, package: str
) -> Iterator[Definition]:
    """The other methods that a call may run. `package` has the one that it seems to run.

    On `self` they are the overrides, and on `super()` the methods of a subclass's further bases.
    An object whose class is only inferred may be of any class that has a method of that name.
    """
    if not isinstance(callee, ast.Attribute):
        return
    own = certain_class(definitions, module, at, callee.value)
    if own and isinstance(callee.value, ast.Call):
        subclasses = definitions.subclasses(own)
        ancestors = {each for subclass in subclasses for each in definitions.lineage(subclass)}
        further = filter(None, ancestors - {*subclasses, *definitions.lineage(own)})
        yield from filter(None, (defined_in(it.module, it.name, callee.attr) for it in further))
    elif own:
        yield from definitions.overrides(own, callee.attr)
    elif _is_inferred(definitions, module, at, callee):
        known = all_callees(definitions, module, at, callee)
        yield from known or definitions.methods_named(callee.attr, package)


def all_callees(
    definitions: Definitions, module: Module, at: Position, callee: ast.expr
) -> list[Definition]:
    """Each function that a call may run, or an empty list if some are not known.

    They are known for an object that the code constructs, and for a name that each branch imports.
    """
    found: list[Definition | Module | None] = []
    if isinstance(callee, ast.Attribute):
        classes = constructed_classes(definitions, module, at, callee.value)
        found += [definitions.method(each, callee.attr) for each in classes]
    elif isinstance(callee, ast.Name) and not at.is_local(callee.id):
        outline = definitions.whole(module).outline
        is_bound_otherwise = callee.id in outline.values or callee.id in outline.definitions
        for each in () if is_bound_otherwise else outline.imports.get(callee.id, ()):
            origin = definitions.modules.find(each.module)
            found.append(origin and definitions.resolve(origin, each.member or ""))
    functions = [each for each in found if isinstance(each, Definition) and not each.is_class]
    return functions if len(functions) == len(found) else []


def is_replaced(
    definitions: Definitions, module: Module, at: Position, callee: ast.expr, function: Definition
) -> bool:
    """Whether a monkey patch or an assignment may put other code in the place of a function."""
    sources, name = definitions.sources, function.name
    owner = defined_in(function.module, "", function.owner) if function.owner else None
    if owner is None:
        alias = last_name(callee)  # It differs after `import ... as`.
        is_alias_set = alias != name and sources.is_set_from_outside(alias)
        return is_alias_set or is_function_replaced(sources, function.module, name)
    if is_set_on(sources, owner.name, name, owner.module.top):
        return True
    if name != "__init__" and _is_inferred(definitions, module, at, callee):
        return sources.is_set_from_outside(name)
    classes = _classes_between(definitions, module, at, callee, owner)
    on_the_object = re.compile(rf"self\.{name} *=(?!=)")
    return (
        is_method_replaced(sources, {each.name for each in classes}, name)
        or any(on_the_object.search(each.module.source) for each in classes)
        or any(
            is_class_replaced(sources, it.name, at.owner) for it in classes if it.name != at.owner
        )
    )


def _is_inferred(definitions: Definitions, module: Module, at: Position, callee: ast.expr) -> bool:
    """Whether only types tell what is called, and neither `self` nor a dotted name does."""
    if isinstance(callee, ast.Attribute) and definitions.own_class(module, at, callee.value):
        return certain_class(definitions, module, at, callee.value) is None
    return definitions.target(module, at, callee) is None


def _classes_between(
    definitions: Definitions, module: Module, at: Position, callee: ast.expr, owner: Definition
) -> list[Definition]:
    """The classes in which Python looks for a method, until it finds that of the class `owner`."""
    start = definitions.target(module, at, callee)
    if isinstance(callee, ast.Attribute) and not (start and start.is_class):
        start = definitions.own_class(module, at, callee.value)
        start = start or definitions.target(module, at, callee.value)
    lineage = [each for each in definitions.lineage(start) if each] if start else []
    return lineage[: lineage.index(owner) + 1] if owner in lineage else [*lineage, owner]
