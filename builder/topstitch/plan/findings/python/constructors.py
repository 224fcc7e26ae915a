"""Whether a class is constructed as its source says, or by code that ty does not follow."""

import re

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.definitions import Definition, Definitions, base_nodes
from topstitch.plan.findings.python.modules import is_standard, top_of
from topstitch.plan.findings.python.signatures import Arguments
from topstitch.plan.findings.python.tree import last_name

_WRITES_CONSTRUCTOR = re.compile(r"""__(?:init|new)__(?: *=(?!=)|["'])|dataclass\(""")
# Fields under an `if` in a class's body may not all be there.
_HAS_A_BRANCH = re.compile(r"^ +if .*:\n +\w+ *:", re.MULTILINE)
# With these, pydantic takes other keywords than a model's fields.
_RENAMES_FIELDS = re.compile(r"alias|(?:model|root)_validator\([^)]*(?:before|wrap|pre)")


def is_certain_constructor(
    definitions: Definitions, called: Definition, said: Diagnostic, arguments: Arguments | None
) -> bool:
    """Whether calling a class runs the constructor that ty holds the call against.

    `arguments` is None for a call of `__init__` itself, in which `__new__` has no part.
    """
    lineage = definitions.lineage(called)
    ancestors = [each for each in lineage if each]
    if any(_has_hook(definitions, each) for each in ancestors):
        return False
    # vLLM's layers pick a subclass in `__new__`.
    if arguments and any("__new__" in each.members for each in ancestors):
        overrides = definitions.overrides(called, "__init__")
        if any(each.takes(arguments) for each in overrides):
            return False
    if "`object." in said.message:  # A decorator or a base may write the constructor.
        return not (called.section.decorators or "(" in called.section.heading)
    is_written = "__init__" in said.message or "__new__" in said.message
    for each in ancestors:
        if not all(_is_understood(definitions, each, it) for it in _decorators(each)):
            return False
        if is_written and "__init__" in each.members:
            break
    return is_written or _are_fields_certain(definitions, lineage, said)


def makes_own_instances(definitions: Definitions, called: Definition) -> bool:
    """Whether calling a class gives an object of just that class, with the members it shows."""
    return all(
        each is not None
        and "__new__" not in each.members
        and not _has_hook(definitions, each)
        and all(_is_understood(definitions, each, it) for it in _decorators(each))
        for each in definitions.lineage(called)
    )


def _are_fields_certain(
    definitions: Definitions, lineage: list[Definition | None], said: Diagnostic
) -> bool:
    """Whether a constructor that is made from a class's fields takes just those that ty sees."""
    ancestors = [each for each in lineage if each]
    if any(_HAS_A_BRANCH.search(each.section.text) for each in ancestors):
        return False
    if any(_is_pydantic(definitions, each) for each in ancestors):
        return _pydantic_refuses(definitions, ancestors, said)
    # An unknown base may add fields to a dataclass.
    return not (
        ancestors[0].section.decorators and None in lineage and said.rule != "missing-argument"
    )


def _has_hook(definitions: Definitions, ancestor: Definition) -> bool:
    """Whether a class's metaclass or `__init_subclass__` may change how it is called."""
    hook = ancestor.module.outline.section(ancestor.name, "__init_subclass__")
    if hook and _WRITES_CONSTRUCTOR.search(hook.text):
        return True
    named = re.search(r"metaclass *= *([\w.]+)", ancestor.section.heading)
    if not named or _comes_from_python(ancestor, named[1]) or ancestor.module.top == "pydantic":
        return False
    metaclass = definitions.resolve(ancestor.module, named[1])
    return not isinstance(metaclass, Definition) or bool(definitions.method(metaclass, "__call__"))


def _decorators(owner: Definition) -> list[str]:
    """The dotted names of a class's decorators."""
    return re.findall(r"^\s*@([\w.]+)", owner.section.decorators, re.MULTILINE)


def _comes_from_python(user: Definition, chain: str) -> bool:
    """Whether a dotted name near a definition is imported from the standard library."""
    origins = user.module.outline.imports.get(top_of(chain), ())
    return bool(origins) and all(
        is_standard(each.module) or each.module == "typing_extensions" for each in origins
    )


def _is_understood(definitions: Definitions, owner: Definition, decorator: str) -> bool:
    """Whether a class decorator leaves the constructor alone, or tells ty what it makes of it."""
    if _comes_from_python(owner, decorator):
        return True
    found = definitions.resolve(owner.module, decorator)
    if not isinstance(found, Definition):
        return False
    overloads = found.module.outline.definitions[found.name]
    is_declared = any("dataclass_transform" in each.decorators for each in overloads)
    return is_declared or not _WRITES_CONSTRUCTOR.search(found.module.source)


def _makers(definitions: Definitions, owner: Definition) -> list[Definition]:
    """The functions that a class's decorators stand for."""
    found = (definitions.resolve(owner.module, each) for each in _decorators(owner))
    return [each for each in found if isinstance(each, Definition)]


def _is_pydantic(definitions: Definitions, owner: Definition) -> bool:
    """Whether pydantic makes a class's constructor, through a base or a decorator."""
    # By name, since pydantic exports the class lazily and it may not be among the ancestors.
    if {"BaseModel", "BaseSettings"} & set(map(last_name, base_nodes(owner))):
        return True
    return any("pydantic" in each.module.source for each in _makers(definitions, owner))


def _pydantic_refuses(
    definitions: Definitions, ancestors: list[Definition], said: Diagnostic
) -> bool:
    """Whether pydantic refuses a call too. By default it drops unknown keywords."""
    own = [each for each in ancestors if each.module.top != "pydantic"]
    sections = [
        section
        for each in own
        for section in (each.section, *each.module.outline.sections)
        if section is each.section or section.owner == each.name
    ]
    text = "\n".join(each.text for each in sections)
    if _RENAMES_FIELDS.search(text):
        return False
    if said.rule == "missing-argument":  # ty sees no default in `Field(None)`.
        return not all(re.search(rf"\b{name} *:.*=", text) for name in said.names)
    makers = (
        it for each in own for it in _makers(definitions, each) if it.module.top != "pydantic"
    )
    settings = "\n".join([text, *(each.section.text for each in makers)])
    modes = set(re.findall(r"""extra["']?\]? *[=:] *["'](\w+)""", settings))
    return said.rule != "unknown-argument" or modes == {"forbid"}
