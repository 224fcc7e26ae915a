"""Find where a patch makes a class and its subclasses disagree about a method."""

import ast
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from topstitch.plan.findings.python.definitions import (
    Definition,
    Definitions,
    base_nodes,
    classes_of,
    defined_in,
)
from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.monkey_patches import is_lent
from topstitch.plan.findings.python.side import Side, Subject
from topstitch.plan.findings.python.signatures import Arguments, keeps_its_signature
from topstitch.plan.findings.python.tree import Position, chain_of, last_name
from topstitch.results.findings import Finding, FindingKind, Severity

# A name that many unrelated classes define says nothing about an untyped object's class.
_MOST_NAMESAKES = 3
_MOST_DEFINERS = 10


class Contracts:
    """Finds overrides that refuse a call, and classes that a patch leaves abstract."""

    def __init__(self, before: Definitions, side: Side, patched: Sequence[tuple[Module, Subject]]):
        """`patched` has each module before the patches, with its changed sections after them."""
        self._before, self._side = before, side
        self._old = {new: old for old, new in patched}
        self._tops = {old.top for old, _ in patched}
        changed = (
            (
                defined_in(old, each.owner, each.name),
                Definition(new.module, each.owner, each.name, each),
            )
            for old, new in patched
            for each in new.sections
            if each.owner and each.keyword == "def" and not each.name.startswith("__")
        )
        self._reshaped = [
            (was, now) for was, now in changed if not was or was.signature != now.signature
        ]
        self._widened = {now.name for was, now in self._reshaped if was}

    def broken_by_definitions(self) -> Iterator[Finding]:
        """Findings for the classes and methods that the patches change."""
        for new, old in self._old.items():
            yield from _left_abstract(self._before, self._side.definitions, old, new)
        for was, now in self._reshaped:
            yield from _refused_old_calls(self._side.definitions, was, now)

    def check(self, subject: Subject, positions: Sequence[Position]) -> Iterator[Finding]:
        """Findings for the new calls in a patched module."""
        if old := self._old.get(subject):
            yield from _refused_new_calls(
                self._side, old, subject, positions, self._tops, self._widened
            )


def _refused_new_calls(
    side: Side,
    old: Module,
    new: Subject,
    positions: Sequence[Position],
    tops: set[str],
    widened: set[str],
) -> Iterator[Finding]:
    """Warn of new calls that a class's method accepts, but a subclass's override does not."""
    earlier = cache(old.calls_of)
    for at, call, callee in _method_calls(positions):
        arguments, name = Arguments.of(call), callee.attr
        if not (arguments.keywords or name in widened) or _has_lines_of(old, new, at, call):
            continue
        own = side.definitions.own_class(new.module, at, callee.value)
        owners = (defined_in(it.module, "", it.owner) for it in side.named(name) if it.owner)
        receivers = [own] if own else [it for it in owners if it and it.module.top in tops]
        if not 0 < len(receivers) <= _MOST_NAMESAKES:
            continue
        if f".{name}(" in old.source and arguments in map(Arguments.of, earlier(name)):
            continue
        caller, is_known = at if own and at.functions else None, bool(own) or name in widened
        for receiver in receivers:
            method = side.definitions.method(receiver, name)
            if method and _accepts(method, arguments, is_known=is_known):
                for said in _refusing_overrides(side.definitions, receiver, name, call, caller):
                    message = f"{said}, unlike `{method}`"
                    yield _finding(Severity.WARNING, new.module, call.lineno, message)


def _has_lines_of(old: Module, new: Subject, at: Position, call: ast.Call) -> bool:
    """Whether a function had the very lines of a call before: a test that spares a parse."""
    section = old.outline.section(at.owner, at.functions[0].name) if at.functions else None
    text = "\n".join(["", *new.lines[call.lineno - 1 : call.end_lineno], ""])
    return section is not None and text in f"{section.text}\n"


def _refusing_overrides(
    definitions: Definitions, owner: Definition, name: str, call: ast.Call, caller: Position | None
) -> Iterator[str]:
    """Describe each override of a class's method that refuses a call's arguments.

    With `caller`, only those count that can be reached from there.
    """
    for override in definitions.overrides(owner, name):
        is_reached = caller is None or definitions.runs_on(override, caller)
        if is_reached and (refusal := _refusal(override, Arguments.of(call))):
            yield f"`{override}` in {override.module.name} {refusal}"


def _accepts(method: Definition, arguments: Arguments, *, is_known: bool) -> bool:
    """Whether a method takes a call's arguments.

    Unless the call `is_known` to be of this method, it must also name one of its parameters.
    """
    signature = method.signature
    if signature is None or signature.refusal(arguments):
        return False
    return is_known or not signature.keywords.isdisjoint(arguments.keywords)


def _refused_old_calls(
    definitions: Definitions, was: Definition | None, now: Definition
) -> Iterator[Finding]:
    """Warn if a new or changed override refuses what callers of the base's method pass."""
    owner = defined_in(now.module, "", now.owner)
    base = definitions.method(owner, now.name, skip=True) if owner else None
    inherited = base.signature if base else None
    if not (owner and base and inherited and now.signature):
        return
    if now.signature.takes_all_of(inherited) or not (node := now.node):
        return
    for user, call in _calls_that_reach(definitions, now, owner, base):
        arguments = Arguments.of(call)
        if inherited.refusal(arguments) or (was and _refusal(was, arguments)):
            continue
        if refusal := _refusal(now, arguments):
            caller = f"{user.name}:{call.lineno}"
            message = f"`{now}` {refusal}, so the call of `{base}` at {caller} fails on it"
            yield _finding(Severity.WARNING, now.module, node.lineno, message)
            return


def _calls_that_reach(
    definitions: Definitions, override: Definition, owner: Definition, base: Definition
) -> Iterator[tuple[Module, ast.Call]]:
    """Yield the calls of the method `base` that may run its `override` in the class `owner`."""
    name, sources = override.name, definitions.sources
    relatives = {each.name for each in definitions.lineage(owner) if each}
    tops = dict.fromkeys([*sources.tops, base.module.top])
    callers = {user for top in tops for user in sources.holders_in(top, f".{name}")}
    users = callers & {user for top in tops for user in sources.holders_in(top, base.owner)}
    is_common = len(sources.holders_in(base.module.top, f"def {name}(")) > _MOST_DEFINERS

    def may_reach(at: Position, receiver: ast.expr) -> bool:
        if chain_of(receiver) == "self":
            return at.owner in relatives and definitions.runs_on(override, at)
        return not is_common

    for user in sources.found(users):
        sections = [each for each in user.outline.sections if f".{name}(" in each.text]
        for at, call, callee in _method_calls(user.positions(sections, ast.Call)):
            if callee.attr == name and at.functions and may_reach(at, callee.value):
                yield user, call


def _left_abstract(
    before: Definitions, after: Definitions, old: Module, new: Subject
) -> Iterator[Finding]:
    """Findings for classes that cannot be instantiated, as they now lack an abstract method."""
    known, members = old.outline.members, new.module.outline.members
    for patched in classes_of(new.module):
        own = [each for each in new.sections if patched.name in (each.owner, each.name)]
        was = defined_in(old, "", patched.name)
        if not own and known.get(patched.name) == members.get(patched.name):
            continue
        declared = _abstract_in(patched) - (_abstract_in(was) if was else set())
        has_lost = not known.get(patched.name, set()) <= members.get(patched.name, set())
        is_rebased = not was or was.section.heading != patched.section.heading
        if not (declared or has_lost or is_rebased):
            continue
        for each in (patched, *(after.subclasses(patched) if was and declared else ())):
            yield from filter(None, [_newly_abstract(before, after, each)])


def _newly_abstract(before: Definitions, after: Definitions, leaf: Definition) -> Finding | None:
    """The finding for a class without subclasses that now lacks an abstract method, if it does."""
    missing = _unimplemented(after, leaf)
    # An indented class is one of several, for different versions or platforms.
    if not missing or leaf.section.indent or _abstract_in(leaf) or after.subclasses(leaf):
        return None
    module = before.modules.find(leaf.module.name)
    earlier = defined_in(module, "", leaf.name) if module else None
    if earlier and _unimplemented(before, earlier) != []:
        return None
    # A new class may be meant as a base, and one of static methods needs no instance.
    needs_instance = not re.search("staticmethod|classmethod", missing[0].section.decorators)
    is_certain = (
        earlier
        and needs_instance
        and not after.sources.is_set_from_outside(missing[0].name)
        and not any(is_lent(after.sources, leaf.name, each) for each in leaf.members)
    )
    message = f"`{leaf}` cannot be instantiated: it lacks the abstract `{missing[0]}`"
    line = leaf.section.lines.start + leaf.section.decorators.count("\n")
    return _finding(Severity.ERROR if is_certain else Severity.WARNING, leaf.module, line, message)


def _unimplemented(definitions: Definitions, start: Definition) -> list[Definition] | None:
    """The abstract methods that stop a class's instantiation. None if a base is unknown."""
    lineage = definitions.lineage(start)
    known = [each for each in lineage if each]
    if len(known) < len(lineage):
        return None
    is_enforced = any(
        "ABCMeta" in each.section.heading or "ABC" in map(last_name, base_nodes(each))
        for each in known
    )
    names = sorted({name for each in known for name in _abstract_in(each)} if is_enforced else ())
    methods = filter(None, (definitions.method(start, name) for name in names))
    return [each for each in methods if "abstractmethod" in each.section.decorators]


def _abstract_in(owner: Definition) -> set[str]:
    """The names of the abstract methods that a class itself declares."""
    sections = owner.module.outline.sections if "abstractmethod" in owner.module.source else ()
    own = (each for each in sections if each.owner == owner.name)
    return {each.name for each in own if re.search(r"\babstractmethod\b", each.decorators)}


def _method_calls(
    positions: Iterable[Position],
) -> Iterator[tuple[Position, ast.Call, ast.Attribute]]:
    """The method calls that may reach an override: all except those through `super()`."""
    for at in positions:
        match at.node:
            case ast.Call(ast.Attribute(receiver) as callee) as call:
                if not (isinstance(receiver, ast.Call) and last_name(receiver) == "super"):
                    yield at, call, callee


def _refusal(method: Definition, arguments: Arguments) -> str | None:
    """Why a method refuses these arguments. None if it takes them, or a decorator might."""
    is_plain = method.node and keeps_its_signature(method.node)
    return method.signature.refusal(arguments) if is_plain and method.signature else None


def _finding(severity: Severity, module: Module, line: int, message: str) -> Finding:
    """Make a `bad-call` finding at a line of a module."""
    return Finding(severity, FindingKind.BAD_CALL, module.path, line, message)
