"""Launches of Triton kernels, `kernel[grid](...)`, whose arguments do not fit the kernel.

ty cannot judge these: a launch also takes the compiler's options, and `autotune` and `heuristics`
pass some of the kernel's parameters themselves.
"""

import ast
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.callees import is_replaced
from topstitch.plan.findings.python.definitions import Definition, Definitions
from topstitch.plan.findings.python.modules import Modules
from topstitch.plan.findings.python.side import Side, Subject
from topstitch.plan.findings.python.signatures import Arguments, Signature, decorators_of
from topstitch.plan.findings.python.tree import FunctionNode, Position, last_name
from topstitch.results.findings import FindingKind, Severity

_COMMON_OPTIONS = frozenset(
    {"debug", "enable_fp_fusion", "extern_libs", "maxnreg", "num_ctas", "num_stages", "num_warps"}
)


def bad_launches(
    side: Side, subject: Subject, positions: Sequence[Position]
) -> Iterator[Diagnostic]:
    """A diagnostic for each Triton kernel launch whose arguments do not fit the kernel."""
    for at in positions:
        match at.node:
            case ast.Call(ast.Subscript(launched)) as call:
                kernel = side.definitions.target(subject.module, at, launched)
                arguments = Arguments.spelled_out(call, at)
                if kernel and (fault := _fault(kernel, arguments, side.definitions)):
                    severity, refusal = fault
                    if is_replaced(side.definitions, subject.module, at, launched, kernel):
                        severity = Severity.WARNING
                    message = f"the kernel `{kernel}` {refusal}"
                    kind = FindingKind.BAD_CALL
                    yield subject.diagnostic(call, severity, kind, message, kernel.module.top)


def _fault(
    kernel: Definition, arguments: Arguments, definitions: Definitions
) -> tuple[Severity, str] | None:
    """The severity and reason if a Triton kernel refuses these arguments, or else None."""
    node = kernel.node
    if node is None or "jit" not in decorators_of(node) or "triton" not in kernel.module.source:
        return None
    signature = Signature.of(node)
    unknown = [name for name in signature.unknown(arguments) if name not in _COMMON_OPTIONS]
    own = tuple(name for name in arguments.keywords if name in signature.keywords)
    is_plain = decorators_of(node) <= {"jit", "autotune", "heuristics"}
    certain = Severity.ERROR if is_plain else Severity.WARNING
    # No compiler has an option in capitals, which is how kernels name their constants.
    if constants := [name for name in unknown if name[0].isupper()]:
        return certain, f"takes no `{constants[0]}`"
    supplied = _supplied(node, signature) if is_plain else signature.required
    if refusal := signature.refusal(replace(arguments, keywords=own), supplied):
        return certain, refusal
    if others := [name for name in unknown if name not in _options(definitions.modules)]:
        return Severity.WARNING, f"takes no `{others[0]}`, and Triton here has no such option"
    return None


def _supplied(kernel: FunctionNode, signature: Signature) -> tuple[str, ...]:
    """The kernel parameters that `autotune` and `heuristics` pass themselves.

    If their tables are not written out in the decorators, all required parameters count.
    """
    supplied: list[str] = []
    for decorator in kernel.decorator_list:
        if last_name(decorator) == "jit" or not isinstance(decorator, ast.Call):
            continue
        named = (each.value for each in decorator.keywords if each.arg in ("configs", "values"))
        table = next(iter(decorator.args), None) or next(named, None)
        match table:
            case ast.List(configs):
                tables = [_first_argument(each) for each in configs]
            case ast.ListComp(config):
                tables = [_first_argument(config)]
            case _:
                tables = [table]
        for each in tables:
            keys = each.keys if isinstance(each, ast.Dict) else [None]
            names = [str(key.value) for key in keys if isinstance(key, ast.Constant)]
            if len(names) < len(keys):
                return signature.required
            supplied += names
    return tuple(supplied)


def _first_argument(config: ast.expr) -> ast.expr | None:
    """The first argument of a `triton.Config(...)` call, or None for any other expression."""
    is_config = isinstance(config, ast.Call) and last_name(config) == "Config"
    return next(iter(config.args), None) if is_config and isinstance(config, ast.Call) else None


def _options(modules: Modules) -> set[str]:
    """The options of every compiler that the image's Triton has."""
    backends = modules.find("triton.backends")
    found = set()
    for folder in backends.folders if backends else ():
        for name in modules.files.names(folder):
            compiler = modules.find(f"triton.backends.{name}.compiler")
            for section in compiler.outline.sections if compiler else ():
                if section.keyword == "class" and section.name.endswith("Options"):
                    found.update(re.findall(r"^ +(\w+) *:", section.text, re.MULTILINE))
    return found
