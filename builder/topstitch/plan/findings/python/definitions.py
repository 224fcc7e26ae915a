"""Resolve names to the functions and classes that they stand for, and find related classes."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, lru_cache

from topstitch.plan.findings.python.modules import Module, Modules
from topstitch.plan.findings.python.outline import SourceSection, lines_with
from topstitch.plan.findings.python.signatures import Arguments, Signature
from topstitch.plan.findings.python.sources import Sources
from topstitch.plan.findings.python.tree import FunctionNode, Position, chain_of, last_name
from topstitch.syntax.python import python_tree

_MOST_IMPORTS = 8
# Bases that give a class no member worth a finding.
_EMPTY_BASES = ("ABC", "Generic", "Protocol", "object")


@dataclass(frozen=True)
class Definition:
    """A top-level class or function, or a method."""

    module: Module
    owner: str  # A method's class.
    name: str
    section: SourceSection = field(compare=False)

    def __str__(self) -> str:
        return f"{self.owner}.{self.name}" if self.owner else self.name

    @property
    def is_class(self) -> bool:
        return self.section.keyword == "class"

    @property
    def node(self) -> FunctionNode | None:
        """The function's syntax node, or None if this is no function."""
        return self.module.function(self.owner, self.name)

    @property
    def signature(self) -> Signature | None:
        """The function's parameters, read from its heading alone. None if this is no function."""
        heading = _parsed(self.section.heading)
        is_bound = bool(self.owner) and "staticmethod" not in self.section.decorators
        return Signature.of(heading, is_bound) if isinstance(heading, FunctionNode) else None

    def takes(self, arguments: Arguments) -> bool:
        """Whether this is a function to which these arguments bind."""
        signature = self.signature
        return signature is not None and not signature.refusal(arguments)

    @property
    def members(self) -> set[str]:
        """The methods and attributes that a class defines itself."""
        return self.module.outline.members.get(self.name, set())


def defined_in(module: Module, owner: str, name: str) -> Definition | None:
    """A module's method `owner.name`, or with an empty `owner` its top-level definition."""
    section = module.outline.section(owner, name)
    return Definition(module, owner, name, section) if section else None


class Definitions:
    """Resolves names, base classes, subclasses and overrides across an image's modules.

    A name that is bound in more than one way resolves to nothing, so what is found is certain.
    """

    def __init__(self, modules: Modules, sources: Sources):
        self.modules, self.sources = modules, sources
        self.bases, self._assigns = cache(self._bases), cache(_assigns)
        self._children = cache(self._direct_subclasses)

    def resolve(self, module: Module, chain: str, depth: int = 0) -> Definition | Module | None:
        """What a dotted name stands for at the top level of a module."""
        if not chain:
            return module
        name, _, rest = chain.partition(".")
        outline = module.outline
        defined = [each for each in outline.definitions.get(name, ()) if not each.owner]
        imported = set(outline.imports.get(name, ()))
        if depth > _MOST_IMPORTS or len(defined) + len(imported) > 1 or self._assigns(module, name):
            return None
        if defined:
            found = Definition(module, "", name, defined[0])
            return self.method(found, rest) if rest and found.is_class else None if rest else found
        for each in imported:
            origin = self.modules.find(each.module)
            inner = ".".join(filter(None, [each.member, rest]))
            # `from . import x` in a package names its submodule.
            if origin is not module:
                return origin and self.resolve(origin, inner, depth + 1)
        submodule = self.modules.find(f"{module.name}.{name}") if module.folders else None
        if submodule:
            return self.resolve(submodule, rest, depth + 1)
        stars = outline.imports.get("*", ())
        origin = self.modules.find(stars[0].module) if len(stars) == 1 else None
        return origin and self.resolve(origin, chain, depth + 1)

    def target(self, module: Module, at: Position, callee: ast.expr) -> Definition | None:
        """What an expression stands for: a dotted name, or a method of `self` or `super()`."""
        if isinstance(callee, ast.Attribute) and (own := self.own_class(module, at, callee.value)):
            is_super = isinstance(callee.value, ast.Call)
            return self.method(own, callee.attr, skip=is_super)
        chain = chain_of(callee)
        if not chain or at.is_local(chain.partition(".")[0]):
            return self.own_class(module, at, callee) if chain == "cls" else None
        found = self.resolve(self.whole(module), chain)
        return found if isinstance(found, Definition) else None

    def own_class(self, module: Module, at: Position, receiver: ast.expr) -> Definition | None:
        """The class around a node, if the receiver is `self`, `cls` or `super()`."""
        is_super = isinstance(receiver, ast.Call) and chain_of(receiver.func) == "super"
        if at.owner and (is_super or chain_of(receiver) in ("self", "cls")):
            return defined_in(self.whole(module), "", at.owner)
        return None

    def whole(self, module: Module) -> Module:
        """The full module that an excerpt was taken from. A full module is returned as it is."""
        return module if module.excerpt is None else self.modules.find(module.name) or module

    def lineage(self, start: Definition, depth: int = 0) -> list[Definition | None]:
        """A class and its ancestors, each before its own bases. None stands for an unknown base."""
        found: list[Definition | None] = [start]
        for base in self.bases(start) if depth < 2 * _MOST_IMPORTS else ():
            found += self.lineage(base, depth + 1) if base else [None]
        return list(dict.fromkeys(reversed(found)))[::-1]

    def method(self, start: Definition, name: str, skip: bool = False) -> Definition | None:
        """The method that a class has or inherits; with `skip`, the one that it inherits."""
        for each in self.lineage(start)[skip:]:
            if each is None or name in each.members:
                return each and defined_in(each.module, each.name, name)
        return None

    def subclasses(self, start: Definition) -> list[Definition]:
        """All subclasses of a class, at any depth, in its own package and the searched ones."""
        found = [start]
        for each in found:
            found += [child for child in self._children(each) if child not in found]
        return found[1:]

    def overrides(self, start: Definition, name: str) -> list[Definition]:
        """The methods that subclasses have in place of this class's, from mixins too."""
        own = self.method(start, name)
        methods = (self.method(each, name) for each in self.subclasses(start))
        return [each for each in dict.fromkeys(methods) if each and each != own]

    def methods_named(self, name: str, package: str) -> Iterator[Definition]:
        """Yield every method of this name, in the searched packages and in `package`."""
        for module in self.sources.matching(f"def {name}", rf"def {name}[(\[]", package):
            sections = module.outline.definitions.get(name, ())
            yield from (Definition(module, it.owner, name, it) for it in sections if it.owner)

    def runs_on(self, override: Definition, at: Position) -> bool:
        """Whether the method around a node runs on objects of the class that has this override."""
        subclass, name = defined_in(override.module, "", override.owner), at.functions[0].name
        for each in filter(None, self.lineage(subclass) if subclass else ()):
            section = each.module.outline.section(each.name, name)
            if section and each.name != at.owner and f".{name}(" not in section.text:
                return False
            if each.name == at.owner:
                break
        return True

    def _bases(self, start: Definition) -> list[Definition | None]:
        """Resolve a class's direct base classes, with None for each that cannot be found."""
        found: list[Definition | None] = []
        for base in base_nodes(start):
            if last_name(base) not in _EMPTY_BASES:
                parent = self.resolve(start.module, chain_of(base))
                found.append(parent if isinstance(parent, Definition) and parent.is_class else None)
        return found

    def _direct_subclasses(self, start: Definition) -> list[Definition]:
        """Search the sources for the classes that derive directly from this one."""
        name = re.escape(start.name)
        # It starts with the name, which is searched for many times faster than `class`.
        derives = rf"{name}(?: as |\b(?:[\w\s.,=\[\]\"'|]|#.*\n)*\)\s*:)"
        return [
            each
            for module in self.sources.matching(start.name, derives, start.module.top)
            for each in classes_of(module)
            if _may_derive(each, start.name) and start in self.bases(each)
        ]


def classes_of(module: Module) -> Iterator[Definition]:
    """Yield the top-level classes of a module."""
    for section in module.outline.sections:
        if section.keyword == "class" and not section.owner:
            yield Definition(module, "", section.name, section)


def base_nodes(start: Definition) -> list[ast.expr]:
    """The bases in a class's heading, without their type arguments."""
    heading = _parsed(start.section.heading)
    bases = heading.bases if isinstance(heading, ast.ClassDef) else []
    return [each.value if isinstance(each, ast.Subscript) else each for each in bases]


@lru_cache(1 << 10)
def _parsed(heading: str) -> ast.stmt | None:
    """The syntax node of a class's or function's heading, with an empty body."""
    tree = python_tree(f"{heading} ...")
    return tree.body[0] if tree and tree.body else None


def _may_derive(child: Definition, name: str) -> bool:
    """Whether a class's heading mentions `name` or an import of it: a cheap first filter."""
    imports = child.module.outline.imports
    words = re.findall(r"\w+", child.section.heading)[2:]
    return any(w == name or any(it.member == name for it in imports.get(w, ())) for w in words)


def _assigns(module: Module, name: str) -> bool:
    """Whether a top-level statement assigns to a name. A fallback in an `else` does not count."""
    assignment = f"{name} = "
    return any(
        line.lstrip().startswith(assignment)
        for each in module.outline.sections
        if not each.name and assignment in each.text and not each.text.startswith("else")
        for line in lines_with(each.text, assignment)
    )
