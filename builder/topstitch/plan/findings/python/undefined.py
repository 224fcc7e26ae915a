"""Names that ty cannot judge, and that no package in use defines anywhere.

These are the members of an object whose type is unknown or has `__getattr__`, as every
`torch.nn.Module` has, and the names in a lazy package such as Transformers.
"""

import ast
import builtins
import collections
import io
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.built_names import is_built
from topstitch.plan.findings.python.definitions import classes_of
from topstitch.plan.findings.python.modules import Module, is_standard, top_of
from topstitch.plan.findings.python.needed import follows_stars
from topstitch.plan.findings.python.outline import chains, has_word, lines_with
from topstitch.plan.findings.python.side import Side, Subject, TypeQuestion
from topstitch.plan.findings.python.tree import Position, chain_of
from topstitch.results.findings import FindingKind, Severity

_COMPILED_TYPES = (
    *(each for each in vars(builtins).values() if isinstance(each, type)),
    *(collections.deque, collections.OrderedDict, io.TextIOWrapper, re.Match, re.Pattern),
)
_BUILT_IN = frozenset(name for each in _COMPILED_TYPES for name in dir(each))
_UNTYPED = re.compile(r"(?:(?:Unknown|Any|Tensor|Module|None)(?: \| )?)+")


class UndefinedMembers:
    """Warns of members used on untyped objects that no package in use defines."""

    def __init__(self, side: Side, old: Mapping[str, Module], removed: Collection[str]):
        """`old` has the patched modules as they were, and `removed` the members that they lose."""
        self._old, self._removed = old, removed
        self._member = cache(lambda name: _Member(side, name, old, name in removed))

    def check(self, subject: Subject, positions: Sequence[Position]) -> Iterator[TypeQuestion]:
        """Ask for the type of each member in a module that nothing seems to define."""
        is_known = cache(lambda name: self._member(name).is_known_to(subject))
        is_patched = subject.module.name in self._old
        for node in _members_used(subject, positions, is_patched, self._removed):
            if not is_known(node.attr):
                yield TypeQuestion(subject, node, partial(_if_untyped, subject, node))


def _if_untyped(subject: Subject, node: ast.Attribute, kind: str) -> Iterator[Diagnostic]:
    """Warn of an undefined member, unless ty knows a type for it."""
    if _UNTYPED.fullmatch(kind):
        message = f"none of the packages in use defines `{node.attr}`"
        yield subject.diagnostic(node, Severity.WARNING, FindingKind.MISSING_ATTRIBUTE, message)


def undefined_lazy_imports(
    side: Side, subject: Subject, positions: Sequence[Position]
) -> Iterator[Diagnostic]:
    """Warn of names imported from a lazy package, such as Transformers, that it has nowhere."""
    modules, sources = side.definitions.modules, side.definitions.sources
    for at in positions:
        match at.node:
            case ast.ImportFrom(str(name), aliases, 0) as node if module := side.given.get(name):
                if not (stars := module.outline.imports.get("*")):
                    continue
                absent = [it.name for it in aliases if not has_word(module.source, it.name)]
                origins = (modules.find(it.module) for it in stars if absent and module.makes_names)
                if not any(each and not follows_stars(each) for each in (module, *origins)):
                    continue
                for member in absent:
                    if member != "*" and not any(sources.holding(module.top, member)):
                        message = f"`{name}` has no `{member}` in any of its files"
                        kind = FindingKind.UNRESOLVED_IMPORT
                        yield subject.diagnostic(node, Severity.WARNING, kind, message)


def _members_used(
    subject: Subject, positions: Sequence[Position], is_patched: bool, removed: Collection[str]
) -> Iterator[ast.Attribute]:
    """The attribute accesses to check: method calls, and attributes of `self`.

    In a module that no patch touches, only those of `removed` members count.
    """
    called = {at.node.func for at in positions if isinstance(at.node, ast.Call)}
    imports = subject.module.outline.imports
    for at in positions:
        match at.node:
            case ast.Attribute(receiver, name, ast.Load()) as node:
                chain = chain_of(receiver)
                is_new = is_patched and (node in called or chain == "self")
                is_gone = name in removed and (node in called or top_of(chain) == "self")
                is_special = name in _BUILT_IN or name.startswith("__")
                if (is_new or is_gone) and not is_special and top_of(chain) not in imports:
                    yield node


class _Member:
    """The search for one member's definition, which all the modules that use it share."""

    def __init__(self, side: Side, name: str, old: Mapping[str, Module], is_removed: bool):
        self._side, self._name, self._old, self._is_removed = side, name, old, is_removed
        self._in_packages: dict[str, bool] = {}

    def is_known_to(self, subject: Subject) -> bool:
        """Whether a package that this module uses seems to define the member.

        It also counts if the base already used the member, since compiled code may define it.
        """
        user = self._side.definitions.whole(subject.module)
        if self._is_shown_by(user.name, user.source) or self._is_in_given:
            return True
        if not self._is_removed and _has_unresolved_imports(self._side, user, subject):
            return True
        if any(map(self._is_in_package, _packages_in_use(self._side, user))):
            return True
        lineages = map(self._side.definitions.lineage, classes_of(user))
        return is_built(self._name, user, {it for each in lineages for it in each if it})

    @cached_property
    def _is_in_given(self) -> bool:
        holders = self._side.given_with(self._name)
        return any(self._is_shown_by(it.name, it.source) for it in holders)

    def _is_in_package(self, top: str) -> bool:
        if top not in self._in_packages:
            holders = self._side.definitions.sources.holding(top, self._name)
            self._in_packages[top] = any(self._is_shown_by(*found) for found in holders)
        return self._in_packages[top]

    def _is_shown_by(self, module: str, text: str) -> bool:
        """Whether a module's text defines the name, or used it before the change."""
        was = self._old[module].source if module in self._old else text
        is_used = not self._is_removed and has_word(was, f".{self._name}")
        # The pattern has no literal start, so it is tried only on the lines that have the name.
        return is_used or any(map(self._definition.search, lines_with(text, self._name)))

    @cached_property
    def _definition(self) -> re.Pattern[str]:
        word = re.escape(self._name)
        return re.compile(
            rf"""(?:def|class) {word}\b|["']{word}["']|\b{word}\b(?:, *[\w.]+)* *(?:=(?!=)|: *\w)"""
            rf"|import .*\b{word}\b"
        )


def _has_unresolved_imports(side: Side, user: Module, subject: Subject) -> bool:
    """Whether this code, or its class's constructor, uses a package that is absent or compiled."""
    owners = {each.owner for each in subject.sections}
    constructors = filter(None, (user.outline.section(each, "__init__") for each in owners))
    names = {top_of(it) for each in (*subject.sections, *constructors) for it in chains(each.text)}
    origins = (each.module for name in names for each in user.outline.imports.get(name, ()))
    modules = (side.definitions.modules.find(each) for each in origins if not is_standard(each))
    return any(not each or each.is_compiled for each in modules)


def _packages_in_use(side: Side, user: Module) -> Iterable[str]:
    """The top-level packages in which to look for the members that a module uses.

    They are the searched packages, its own imports, and those that its package imports most.
    """
    sources = side.definitions.sources
    yield from dict.fromkeys([user.top, *sources.tops, *user.imported_packages])
    yield from sources.most_imported(user.top)
