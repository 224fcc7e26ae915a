"""Calls that do not fit a function under a decorator which ty cannot follow, such as `cute.jit`."""

import ast
from collections.abc import Iterator
from functools import cache

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.callees import other_callees
from topstitch.plan.findings.python.side import Side, Subject
from topstitch.plan.findings.python.signatures import Arguments, decorators_of
from topstitch.plan.findings.python.tree import chain_of, last_name
from topstitch.results.findings import FindingKind, Severity

# Compilers and wrappers that hand a call's arguments on to the function.
_PASS_ARGUMENTS_ON = frozenset({"jit", "njit", "kernel", "dsl_user_op", "script", "custom_op"})


def bad_decorated_calls(side: Side, subject: Subject) -> Iterator[Diagnostic]:
    """Warn of each call that a compiled function refuses. Its compiler may take more arguments."""
    definitions, module = side.definitions, subject.module

    @cache
    def is_compiled(name: str) -> bool:
        """Whether some function of this name may have such a decorator: a cheap first filter."""
        decorators = {each.section.decorators for each in side.named(name)}
        return any(word in each for each in decorators for word in _PASS_ARGUMENTS_ON)

    for at in subject.positions:
        if not isinstance(call := at.node, ast.Call):
            continue
        if not is_compiled(last_name(call)):
            continue
        function = definitions.target(module, at, call.func)
        signature = function.signature if function else None
        if not (function and signature and (refusal := signature.refusal(Arguments.of(call)))):
            continue
        # `Class.method(self, x)` passes one argument more than the signature shows.
        is_unbound = function.owner and chain_of(call.func).split(".")[0] not in ("self", "cls", "")
        if is_unbound or not (function.node and decorators_of(function.node) & _PASS_ARGUMENTS_ON):
            continue
        others = other_callees(definitions, module, at, call.func, function.module.top)
        if not any(each.takes(Arguments.of(call)) for each in others):
            message = f"`{function}` {refusal}"
            yield subject.diagnostic(call, Severity.WARNING, FindingKind.BAD_CALL, message)
