"""Calls that do not fit a function under a decorator which ty cannot follow, such as `cache`."""

import ast
from collections.abc import Iterator, Sequence

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.callees import is_replaced, other_callees
from topstitch.plan.findings.python.modules import Module, top_of
from topstitch.plan.findings.python.side import Side, Subject
from topstitch.plan.findings.python.signatures import Arguments, decorators_of, keeps_its_signature
from topstitch.plan.findings.python.tree import FunctionNode, Position, chain_of, last_name
from topstitch.results.findings import FindingKind, Severity

# Compilers and wrappers that hand a call's arguments on to the function.
_PASS_ARGUMENTS_ON = frozenset({"jit", "njit", "kernel", "dsl_user_op", "script", "custom_op"})
_CACHES = frozenset({"cache", "lru_cache"})
_WRAPPERS = _PASS_ARGUMENTS_ON | _CACHES
_UNBOUND = frozenset({"classmethod", "staticmethod"})


def bad_decorated_calls(
    side: Side, subject: Subject, positions: Sequence[Position]
) -> Iterator[Diagnostic]:
    """Report each call that a cached or compiled function refuses.

    A compiler may take more arguments, so only the first can be an error.
    """
    definitions, module = side.definitions, subject.module
    for at in positions:
        if not isinstance(call := at.node, ast.Call):
            continue
        if not side.is_decorated_with(last_name(call), _WRAPPERS):  # A cheap first filter.
            continue
        function = definitions.target(module, at, call.func)
        signature = function.signature if function else None
        if not (function and signature and (refusal := signature.refusal(Arguments.of(call)))):
            continue
        # `Class.method(self, x)` passes one argument more than the signature shows.
        is_unbound = function.owner and chain_of(call.func).split(".")[0] not in ("self", "cls", "")
        if not function.node or (is_unbound and not decorators_of(function.node) & _UNBOUND):
            continue
        is_cached = _is_only_cached(function.module, function.node)
        if not (is_cached or decorators_of(function.node) & _PASS_ARGUMENTS_ON):
            continue
        place, package = (definitions, module, at, call.func), function.module.top
        if not any(each.takes(Arguments.of(call)) for each in other_callees(*place, package)):
            is_certain = is_cached and not is_replaced(*place, function)
            severity = Severity.ERROR if is_certain else Severity.WARNING
            message = f"`{function}` {refusal}"
            yield subject.diagnostic(call, severity, FindingKind.BAD_CALL, message, package)


def _is_only_cached(module: Module, function: FunctionNode) -> bool:
    """Whether a function has a cache of `functools`, and no decorator that changes a call."""
    caches = [each for each in function.decorator_list if last_name(each) in _CACHES]
    names = [chain_of(each.func if isinstance(each, ast.Call) else each) for each in caches]
    origins = {it.module for name in names for it in module.outline.imports.get(top_of(name), ())}
    return origins == {"functools"} and keeps_its_signature(function)
