"""How certain it is that a call fails, where ty says that its arguments cannot bind."""

import ast
import re
from collections.abc import Sequence
from typing import Any

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.definitions import Definition, base_nodes
from topstitch.plan.findings.python.side import Side
from topstitch.plan.findings.python.signatures import Arguments, keeps_its_signature
from topstitch.plan.findings.python.tree import Position, chain_of, last_name
from topstitch.results.findings import Severity

# The callee, as ty's message names it.
_NAMED = re.compile(
    r"(?:bound method|function|class|to|of) `(?:(?P<owner>\w+)\.)?(?P<name>\w+)`(?::|$)"
)
_PLAIN_DECORATORS = ("dataclass", "final", "total_ordering")


def call_severity(side: Side, said: Diagnostic) -> Severity | None:
    """The severity of a call that ty reports as bad, or None if the call may well be sound."""
    found = _call_at(side, said)
    if found is None:
        return Severity.WARNING
    at, call = found
    is_partial = last_name(call) == "partial" and bool(call.args)
    callee = call.args[0] if is_partial else call.func
    # A generic class is called with its type arguments, and a kernel with its grid.
    named_callee = callee.value if isinstance(callee, ast.Subscript) else callee
    module, name = side.subjects[said.file].module, last_name(named_callee)
    target = side.definitions.target(module, at, named_callee)
    if isinstance(callee, ast.Subscript) and not (target and target.is_class):
        return None
    named = None if is_partial else _NAMED.search(said.message)
    is_variable = isinstance(callee, ast.Name) and at.is_local(callee.id)
    candidates = [target] if target else [] if is_variable else side.named(name)
    if not named and not candidates:
        return None  # A `Callable[...]` annotation, which Python does not enforce.
    if named and not target and _is_kernel(side, named["name"]):
        return None  # A variable that holds `kernel[grid]`, which also takes Triton's options.
    if _has_several_callees(said):
        return _unless_conditional(side, said)  # Perhaps only one of them lacks the parameter.
    if named and named["owner"] and not _is_exact(callee, named["owner"], target):
        receiver = side.class_named(named["owner"], module)
        if receiver and "Protocol" in map(last_name, base_nodes(receiver)):
            return Severity.WARNING
        if receiver and _subclass_takes(side, receiver, named["name"], Arguments.of(call)):
            return _unless_conditional(side, said)
    is_sure = _is_sure_signature(side, said, candidates, is_named=bool(named or target))
    names = {name, target.name} if target else {name}  # They differ after `import ... as`.
    is_certain = is_sure and not (
        any(_is_replaced_at_run_time(side, each, named, candidates) for each in names)
        or (target and _may_make_a_subclass(side, target, call))
        or (target and said.rule == "unknown-argument" and _ignores_extra_fields(side, target))
    )
    return Severity.ERROR if is_certain else Severity.WARNING


def _ignores_extra_fields(side: Side, target: Definition) -> bool:
    """Whether a class is a pydantic model that drops unknown keywords, as they do by default."""
    ancestors = filter(None, side.definitions.lineage(target)) if target.is_class else ()
    own = [each for each in ancestors if each.module.top != "pydantic"]
    # By name, since pydantic exports the class lazily and it may not be among the ancestors.
    is_model = any("BaseModel" in map(last_name, base_nodes(each)) for each in own)
    return is_model and not any("forbid" in each.module.source for each in own)


def _may_make_a_subclass(side: Side, target: Definition, call: ast.Call) -> bool:
    """Whether a class's `__new__` may pick a subclass that takes the call, as vLLM's layers do."""
    ancestors = filter(None, side.definitions.lineage(target)) if target.is_class else ()
    has_new = any("__new__" in each.members for each in ancestors)
    return has_new and _subclass_takes(side, target, "__init__", Arguments.of(call))


def _is_kernel(side: Side, name: str) -> bool:
    """Whether some function of this name is a Triton kernel."""
    return any("jit" in each.section.decorators for each in side.named(name))


def _has_several_callees(said: Diagnostic) -> bool:
    """Whether ty takes the callee for a union that does not hold exactly one function."""
    union = re.search(r"Attempted to call union type `(.*)`", said.notes)
    return union is not None and len(re.findall(r"\b(?:def|bound method|class) ", union[1])) != 1


def _is_replaced_at_run_time(
    side: Side, name: str, named: re.Match[str] | None, candidates: Sequence[Definition]
) -> bool:
    """Whether other code assigns to what is called as `name`. `named` is ty's name for it."""
    sources = side.definitions.sources
    if named and named["owner"]:
        # A constructor also changes when its whole class is replaced.
        is_class_replaced = named["name"] != name and sources.is_set_from_outside(name)
        return is_class_replaced or sources.is_method_replaced(named["owner"], named["name"])
    is_class = any(each.is_class for each in candidates)
    has_new_constructor = is_class and sources.is_method_replaced(name, "__init__")
    return has_new_constructor or sources.is_set_from_outside(name)


def _unless_conditional(side: Side, said: Diagnostic) -> Severity | None:
    """A warning for a call that fits only some objects, unless a condition may select those."""
    return None if side.around(said).is_conditional else Severity.WARNING


def _call_at(side: Side, said: Diagnostic) -> tuple[Position, ast.Call] | None:
    """The call that ty points at, or at one of whose arguments it points."""
    subject, found = side.subjects[said.file], []
    for at in subject.module.tree.positions({said.line}):
        if isinstance(call := at.node, ast.Call):
            values = [*call.args, *call.keywords, *(each.value for each in call.keywords)]
            marks: list[Any] = [call] if said.rule == "missing-argument" else values
            here = (each for each in marks if each.lineno == said.line)
            if any(subject.column_of(each) == said.column for each in here):
                found.append((at, call))
    # In `a.b().c()`, both calls start at one place.
    named = (each for each in found if re.search(rf"[`.]{last_name(each[1])}[`.]", said.message))
    return next(named, None) or next(iter(found), None)


def _is_exact(callee: ast.expr, owner: str, target: Definition | None) -> bool:
    """Whether the call goes to this class's own method, and never to a subclass's."""
    if isinstance(callee, ast.Attribute) and isinstance(callee.value, ast.Call):
        return last_name(callee.value) in ("super", owner)
    return target is not None and chain_of(callee).partition(".")[0] not in ("self", "cls")


def _subclass_takes(side: Side, receiver: Definition, name: str, arguments: Arguments) -> bool:
    """Whether some subclass overrides the method with one that accepts these arguments."""
    signatures = (each.signature for each in side.definitions.overrides(receiver, name))
    return any(each and not each.refusal(arguments) for each in signatures)


def _is_sure_signature(
    side: Side, said: Diagnostic, candidates: list[Definition], is_named: bool
) -> bool:
    """Whether the signature that ty sees is the one that runs."""
    if "__init__" in said.message and "`object." not in said.message:
        return True
    classes = [each for each in candidates if each.is_class]
    if "`object." in said.message:  # A decorator or a base may write the constructor.
        bare = (not (each.section.decorators or "(" in each.section.heading) for each in classes)
        return bool(classes) and all(bare)
    if not classes:
        plain = [not each.node or keeps_its_signature(each.node) for each in candidates]
        return is_named and (not plain or any(plain))
    # An unknown base may add fields to a dataclass.
    has_unknown_base = any(None in side.definitions.lineage(each) for each in classes)
    decorators = [it for each in classes for it in re.findall(r"@[\w.]+", each.section.decorators)]
    if decorators and has_unknown_base and said.rule != "missing-argument":
        return False
    return all(_is_understood(side, name[1:].rpartition(".")[2]) for name in decorators)


def _is_understood(side: Side, decorator: str) -> bool:
    """Whether ty knows what a class decorator does to the constructor."""
    return decorator in _PLAIN_DECORATORS or any(
        "dataclass_transform" in each.section.decorators for each in side.named(decorator)
    )
