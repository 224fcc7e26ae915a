"""Find assignments that unpack more or fewer values than the called function returns."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.callees import is_replaced, other_callees
from topstitch.plan.findings.python.definitions import Definition, defined_in
from topstitch.plan.findings.python.side import Side, Subject, TypeQuestion
from topstitch.plan.findings.python.signatures import ReturnShape
from topstitch.plan.findings.python.tree import Position, chain_of
from topstitch.results.findings import FindingKind, Severity

_ONE_CLASS = re.compile(r"(?:(?:Unknown|None) \| )*(\w+)(?:\[.*\])?(?: \| (?:Unknown|None))*")


@dataclass(frozen=True)
class _Unpacking:
    """An assignment such as `a, b = f()`."""

    subject: Subject
    at: Position
    call: ast.Call
    targets: list[ast.expr]

    @property
    def is_on_self(self) -> bool:
        """Whether the unpacked call is a method call on `self`."""
        callee = self.call.func
        is_own = isinstance(callee, ast.Attribute) and chain_of(callee.value) == "self"
        return is_own and bool(self.at.functions)

    def mismatch(self, function: Definition) -> ReturnShape | None:
        """The shape of a function's result if it never fits the targets, or else None."""
        shape = function.module.return_shape(function.owner, function.name)
        least = sum(not isinstance(each, ast.Starred) for each in self.targets)
        has_star = least < len(self.targets)
        fits = shape is None or any(n == least or (has_star and n > least) for n in shape.counts)
        return None if fits else shape

    def diagnostic(self, function: Definition, is_certain: bool) -> Diagnostic:
        """Report that a function returns another number of values than are unpacked here."""
        shape = self.mismatch(function)
        severity = Severity.ERROR if is_certain and shape and shape.is_certain else Severity.WARNING
        message = f"`{function}` returns {shape} values, but {len(self.targets)} are unpacked here"
        kind = FindingKind.BAD_CALL
        return self.subject.diagnostic(self.call, severity, kind, message, function.module.top)


def bad_unpackings(
    side: Side, subject: Subject, positions: Sequence[Position], changed: Collection[str]
) -> Iterator[Diagnostic | TypeQuestion]:
    """A diagnostic for each assignment that unpacks the wrong number of values from a call.

    `changed` has the names of the methods whose interface the change touches.
    """
    for each in _unpackings(subject, positions):
        callee, module = each.call.func, subject.module
        function = side.definitions.target(module, each.at, callee)
        if function and isinstance(callee, ast.Attribute) and each.is_on_self:
            receiver = side.definitions.own_class(module, each.at, callee.value)
            yield from _check_unpacking(side, each, function, receiver, changed)
        elif function:
            yield from _check_unpacking(side, each, function, None, changed)
        elif isinstance(callee, ast.Attribute):
            methods = [method for method in side.named(callee.attr) if method.owner]
            if any(map(each.mismatch, methods)):
                conclude = partial(_check_unpacking_by_type, side, each, callee.attr, changed)
                yield TypeQuestion(subject, callee.value, conclude)


def _check_unpacking_by_type(
    side: Side, unpacking: _Unpacking, name: str, changed: Collection[str], kind: str
) -> Iterator[Diagnostic]:
    """Check an unpacking against the method `name` of an object whose type ty gives as `kind`."""
    named = _ONE_CLASS.fullmatch(kind)
    receiver = side.class_named(named[1], unpacking.subject.module) if named else None
    if receiver and (method := side.definitions.method(receiver, name)):
        yield from _check_unpacking(side, unpacking, method, receiver, changed)
    elif name in changed and re.search(r"\b(?:Unknown|Any|Module)\b", kind):
        yield from _check_unpacking_by_name(side, unpacking, name)


def _check_unpacking(
    side: Side,
    unpacking: _Unpacking,
    function: Definition,
    receiver: Definition | None,
    changed: Collection[str],
) -> Iterator[Diagnostic]:
    """Check an unpacking against the called function, and against its overrides.

    Overrides count only with a `receiver`, since the object may then be of any subclass of it.
    """
    definitions, mismatch = side.definitions, unpacking.mismatch(function)
    is_in_doubt = not mismatch and function.name in changed
    overrides = definitions.overrides(receiver, function.name) if receiver and is_in_doubt else []
    if overrides and unpacking.is_on_self:
        overrides = [each for each in overrides if definitions.runs_on(each, unpacking.at)]
    if mismatch:
        place = unpacking.subject.module, unpacking.at, unpacking.call.func
        others = other_callees(definitions, *place, function.module.top)
        if unpacking.is_on_self:
            others = (it for it in others if definitions.runs_on(it, unpacking.at))
        is_certain = all(map(unpacking.mismatch, others)) and not is_replaced(
            definitions, *place, function
        )
        yield unpacking.diagnostic(function, is_certain)
    else:
        yield from (unpacking.diagnostic(it, False) for it in overrides if unpacking.mismatch(it))


def _check_unpacking_by_name(side: Side, unpacking: _Unpacking, name: str) -> Iterator[Diagnostic]:
    """Warn if no method of this name fits an unpacking. For objects of unknown type."""
    methods = [
        defined_in(module, section.owner, name)
        for module in side.definitions.sources.mentioning(f"def {name}(")
        for section in module.outline.definitions.get(name, ())
    ]
    if methods and methods[0] and all(each and unpacking.mismatch(each) for each in methods):
        yield unpacking.diagnostic(methods[0], False)


def _unpackings(subject: Subject, positions: Sequence[Position]) -> Iterator[_Unpacking]:
    """Yield each assignment in the checked sections that unpacks the result of a call."""
    for at in positions:
        match at.node:
            case ast.Assign([ast.Tuple(targets) | ast.List(targets)], value):
                value = at.unpacked_value(value)
                call = value.value if isinstance(value, ast.Await) else value
                if isinstance(call, ast.Call):
                    yield _Unpacking(subject, at, call, targets)
