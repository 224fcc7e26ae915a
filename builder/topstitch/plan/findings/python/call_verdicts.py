"""How certain it is that a call fails, where ty says that its arguments cannot bind."""

import ast
import re
from typing import Any

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.callees import all_callees, is_replaced, other_callees
from topstitch.plan.findings.python.constructors import is_certain_constructor
from topstitch.plan.findings.python.definitions import Definition, base_nodes
from topstitch.plan.findings.python.held_classes import fits_a_held_class
from topstitch.plan.findings.python.monkey_patches import is_method_replaced
from topstitch.plan.findings.python.outcomes import Confirmed, Verdict
from topstitch.plan.findings.python.side import Side
from topstitch.plan.findings.python.signatures import Arguments, keeps_its_signature
from topstitch.plan.findings.python.tree import FunctionNode, Position, chain_of, last_name
from topstitch.results.findings import Severity

# The callee, as ty's message names it.
_NAMED = re.compile(
    r"(?:bound method|function|class|to|of) `(?:(?P<owner>\w+)\.)?(?P<name>\w+)`(?::|$)"
)


def call_verdict(side: Side, said: Diagnostic, message: str) -> Verdict:
    """The verdict on a call that ty reports as bad: None if the call may well be sound."""
    found = _call_at(side, said)
    if found is None:
        return Confirmed(Severity.WARNING, message)
    call = _BadCall(side, said, *found)
    severity = call.severity()
    return Confirmed(severity, message, call.package) if severity else None


class _BadCall:
    """A call that ty reports, with what its names and ty's message say about the callee."""

    def __init__(self, side: Side, said: Diagnostic, at: Position, call: ast.Call):
        self._side, self._said, self._at = side, said, at
        self._definitions, self._module = side.definitions, side.subjects[said.file].module
        self._is_partial = last_name(call) == "partial" and bool(call.args)
        callee = call.args[0] if self._is_partial else call.func
        # A generic class is called with its type arguments, and a kernel with its grid.
        self._is_subscript = isinstance(callee, ast.Subscript)
        self._callee = callee.value if isinstance(callee, ast.Subscript) else callee
        placed = Arguments.of(call)
        self._arguments = (
            Arguments(placed.count - 1, placed.keywords, True) if self._is_partial else placed
        )
        self._named = None if self._is_partial else _NAMED.search(said.message)
        self._target = self._definitions.target(self._module, at, self._callee)
        self._declaration = side.declaration(said)

    @property
    def package(self) -> str:
        """The top-level package that defines the callee, or "" if it is not known."""
        if self._declaration:
            return self._declaration[0].top
        return self._target.module.top if self._target else ""

    def severity(self) -> Severity | None:
        """An error if the call is certain to fail, a warning if it is likely to, or else None."""
        if self._is_beyond_ty() or self._is_meant_for_a_subclass():
            return None
        if _has_several_callees(self._said):
            if self._fits_no_callee():
                return Severity.ERROR
            namesakes = self._side.named(last_name(self._callee))
            may_fit = (it.is_class or it.takes(self._arguments) for it in namesakes)
            if namesakes and not any(may_fit):
                return Severity.WARNING
            return _unless_conditional(self._side, self._said)
        if self._fits_a_subclass():
            if self._fits_no_callee():
                return Severity.ERROR
            return _unless_conditional(self._side, self._said)
        return Severity.ERROR if self._is_certain() else Severity.WARNING

    def _is_beyond_ty(self) -> bool:
        """Whether this is a kernel's launch, or a call of a mere `Callable[...]`."""
        if self._target:
            return self._is_subscript and not self._target.is_class
        if self._is_subscript or (self._named and _is_kernel(self._side, self._named["name"])):
            return True
        is_variable = isinstance(self._callee, ast.Name) and self._at.is_local(self._callee.id)
        return not self._named and (is_variable or not self._side.named(last_name(self._callee)))

    def _is_meant_for_a_subclass(self) -> bool:
        """Whether a variable's declared class has no constructor, and a subclass takes the call."""
        is_by_name = self._target and chain_of(self._callee) != "cls"
        if "`object.__init__`" not in self._said.message or is_by_name:
            return False
        subject = self._side.subjects[self._said.file]
        return last_name(self._callee) != "__init__" and fits_a_held_class(
            self._side, subject, self._at, self._callee, self._arguments
        )

    def _fits_no_callee(self) -> bool:
        """Whether all the functions that may run are known, and each refuses the call."""
        place = self._definitions, self._module, self._at, self._callee
        callees = all_callees(*place)
        return bool(callees) and all(
            each.node
            and keeps_its_signature(each.node)
            and not each.takes(self._arguments)
            and not is_replaced(*place, each)
            for each in callees
        )

    def _fits_a_subclass(self) -> bool:
        """Whether the object may be of a subclass whose override takes the call."""
        named, receiver = self._named, getattr(self._callee, "value", None)
        is_super = isinstance(receiver, ast.Call) and last_name(receiver) == "super"
        is_by_name = self._target and chain_of(self._callee).split(".")[0] not in ("self", "cls")
        if not (named and named["owner"]) or is_super or is_by_name:
            return False
        owner = self._side.class_named(named["owner"], self._module)
        if owner is None or _is_protocol(owner):
            return False
        overrides = self._definitions.overrides(owner, named["name"])
        return any(each.takes(self._arguments) for each in overrides)

    def _is_certain(self) -> bool:
        """Whether the function that ty sees is the one that runs, as it is written."""
        if re.search(r"union type `(?:.* \| )?(?:Unknown|Any)(?: \||`)", self._said.notes):
            return False
        if self._target and self._target.is_class:
            return self._is_certain_class(self._target)
        definitions, said, name = self._definitions, self._said, last_name(self._callee)
        # Otherwise a variable or an attribute holds the callee, and any code may set those.
        if not (self._target or (self._named and self._named["name"] == name)):
            return False
        if "stdlib/" in self._said.notes:
            origins = self._module.outline.imports.get(chain_of(self._callee).split(".")[0])
            is_by_name = origins or isinstance(self._callee, ast.Name)
            return bool(is_by_name) and not self._definitions.sources.is_set_from_outside(name)
        node, function = self._function()
        # Under another name, ty has seen the annotations of a decorator's wrapper.
        wanted = self._target.name if self._target else name
        if node is None or node.name != wanted or not keeps_its_signature(node):
            return False
        if function is None:  # It is defined inside another function.
            return isinstance(self._callee, ast.Name)
        owner = self._side.class_named(function.owner, function.module) if function.owner else None
        if owner and _is_protocol(owner):
            return False
        is_constructor = name == "__init__"
        if owner and is_constructor and not is_certain_constructor(definitions, owner, said, None):
            return False
        place = self._definitions, self._module, self._at, self._callee
        others = other_callees(*place, function.module.top)
        return not (
            any(each.takes(self._arguments) for each in others) or is_replaced(*place, function)
        )

    def _is_certain_class(self, called: Definition) -> bool:
        """Whether calling a class by its name, or as `cls`, runs the constructor that ty sees."""
        definitions = self._definitions
        written = definitions.method(called, "__init__")
        place = definitions, self._module, self._at, self._callee
        if chain_of(self._callee) == "cls":  # A subclass may add fields.
            if not written and definitions.subclasses(called):
                return False
        elif is_replaced(*place, called):
            return False
        if written and is_replaced(*place, written):
            return False
        has_other = is_method_replaced(definitions.sources, [called.name], "__init__")
        return not has_other and is_certain_constructor(
            definitions, called, self._said, self._arguments
        )

    def _function(self) -> tuple[FunctionNode | None, Definition | None]:
        """The syntax node of the called function, and its definition unless it is a nested one."""
        if self._declaration is None:
            return (self._target.node, self._target) if self._target else (None, None)
        module, line = self._declaration
        nodes = (at.node for at in module.tree.positions({line}))
        node = [None, *(each for each in nodes if isinstance(each, FunctionNode))][-1]
        sections = module.outline.definitions.get(node.name, ()) if node else ()
        section = next((each for each in sections if line in each.lines), None)
        return node, Definition(module, section.owner, section.name, section) if section else None


def _is_protocol(owner: Definition) -> bool:
    """Whether a class only describes other classes, whose methods may take more."""
    return "Protocol" in map(last_name, base_nodes(owner))


def _is_kernel(side: Side, name: str) -> bool:
    """Whether some function of this name is a Triton kernel."""
    return any("jit" in each.section.decorators for each in side.named(name))


def _has_several_callees(said: Diagnostic) -> bool:
    """Whether ty takes the callee for a union that does not hold exactly one function."""
    union = re.search(r"Attempted to call union type `(.*)`", said.notes)
    return union is not None and len(re.findall(r"\b(?:def|bound method|class) ", union[1])) != 1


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
    # In `a.b().c()`, both calls start at one place. A class under an alias is the inner one.
    named = (each for each in found if re.search(rf"[`.]{last_name(each[1])}[`.]", said.message))
    return next(named, None) or next(reversed(found), None)
