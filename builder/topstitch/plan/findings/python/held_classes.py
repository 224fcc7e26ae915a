"""Calls of a class that a variable holds, which may be any subclass of the declared one."""

import ast
import re
from collections.abc import Iterator

from topstitch.plan.findings.python.definitions import Definition, Definitions
from topstitch.plan.findings.python.side import Side, Subject
from topstitch.plan.findings.python.signatures import Arguments
from topstitch.plan.findings.python.tree import Position

# A class or one of its subclasses, as ty writes it. A type variable has its scope after the `@`.
_SOME_SUBCLASS = re.compile(r"\btype\[(\w+)(?:@(\w+))?")


def fits_a_held_class(
    side: Side, subject: Subject, at: Position, callee: ast.expr, arguments: Arguments
) -> bool:
    """Whether the callee is of a type such as `type[Base]`, and a subclass takes the call."""
    definitions = side.definitions
    for name, scope in _SOME_SUBCLASS.findall(side.type_of(subject, callee)):
        if name == "Self":
            bases = [side.class_named(at.owner, subject.module)]
        elif scope:
            bases = [*_bounds(side, name, scope)]
        else:
            bases = [side.class_named(name, subject.module)]
        subclasses = (each for base in bases if base for each in definitions.subclasses(base))
        if any(_may_take(definitions, each, arguments) for each in subclasses):
            return True
    return False


def _bounds(side: Side, variable: str, scope: str) -> Iterator[Definition | None]:
    """The bounds of a type variable of the classes or functions that are named `scope`."""
    for user in side.named(scope):
        bound = rf"""(?:\bbound *=|[\[,]\s*{variable} *:) *["']?([\w.]+)"""
        sections = user.module.outline.sections
        made = (it.text for it in sections if it.text.startswith(f"{variable} = "))
        for name in re.findall(bound, " ".join([user.section.heading, *made])):
            yield side.class_named(name, user.module)


def _may_take(definitions: Definitions, called: Definition, arguments: Arguments) -> bool:
    """Whether a class's constructor takes a call, be it written or made from its fields."""
    if written := definitions.method(called, "__init__"):
        return written.takes(arguments)
    lineage = definitions.lineage(called)
    ancestors = [each for each in lineage if each]
    fields = {name for each in ancestors for name in each.members}
    is_made = None in lineage or any(each.section.decorators for each in ancestors)
    return is_made and arguments.count <= len(fields) and fields >= set(arguments.keywords)
