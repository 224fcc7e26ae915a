"""Calls of compiled operators, `torch.ops._C.name(...)`, that the image's binaries do not have.

A patch changes Python alone, so the `csrc` part of an upstream fix never reaches the binary.
PyTorch keeps each operator's schema in the binary as text.
"""

import ast
import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial

from topstitch.files.view import Kind
from topstitch.plan.findings.python.analyser import Diagnostic
from topstitch.plan.findings.python.modules import Module, Modules
from topstitch.plan.findings.python.side import Side, Subject
from topstitch.plan.findings.python.signatures import Arguments, Signature
from topstitch.plan.findings.python.tree import Position, chain_of, last_name
from topstitch.results.findings import FindingKind, Severity

_OPERATOR = re.compile(r"torch\.ops\.(\w+)\.(\w+)(?:\.default)?")
_LARGEST_BINARY = 512 << 20


class MissingOperators:
    """Warns of new `torch.ops` calls that the image's binaries cannot serve."""

    def __init__(self, side: Side, old: Mapping[str, Module]):
        """`old` has the patched modules as they were before the patches."""
        self._side, self._old = side, old
        self._binaries = cache(partial(_binaries, side.definitions.modules))

    def check(self, subject: Subject, positions: Sequence[Position]) -> Iterator[Diagnostic]:
        """A diagnostic for each such call in a patched module."""
        if (old := self._old.get(subject.module.name)) is None:
            return
        for at in positions:
            match at.node:
                case ast.Call(callee) as call if found := _OPERATOR.fullmatch(chain_of(callee)):
                    namespace, name = found.groups()
                    if namespace.startswith("_") and _is_new(call, old):
                        binaries = self._binaries(subject.module.top, namespace)
                        yield from _check_operator_call(self._side, subject, call, name, binaries)


def _is_new(call: ast.Call, old: Module) -> bool:
    """Whether the old module has no call of this operator with the same shape of arguments."""
    shape = chain_of(call.func), Arguments.of(call)
    earlier = old.calls_of(last_name(call))
    return all((chain_of(each.func), Arguments.of(each)) != shape for each in earlier)


def _check_operator_call(
    side: Side, subject: Subject, call: ast.Call, name: str, binaries: dict[str, bytes]
) -> Iterator[Diagnostic]:
    """Warn if the binaries lack an operator, or if none of its schemas accepts the call."""
    schemas = re.compile(re.escape(name).encode() + rb"\(([ -~\n]*?)\)\s*->")
    whole_name = re.compile(rb"%b(?<!\w%b)\b" % ((re.escape(name).encode(),) * 2))
    holders = [data for data in binaries.values() if whole_name.search(data)]
    if binaries and not holders and not _is_made_in_python(side, name):
        binary = posixpath.basename(next(iter(binaries)))
        message = f"{binary} has no operator `{name}`, and a patch cannot compile one"
        yield subject.diagnostic(call, Severity.WARNING, FindingKind.MISSING_ATTRIBUTE, message)
    signatures = [
        _signature(found[1].decode())
        for data in holders
        for found in schemas.finditer(data)
        if whole_name.match(data, found.start())
    ]
    refusals = [each.refusal(Arguments.of(call)) for each in signatures]
    if refusals and all(refusals):
        message = f"the compiled operator `{name}` {refusals[0]}, and a patch cannot compile it"
        yield subject.diagnostic(call, Severity.WARNING, FindingKind.BAD_CALL, message)


def _is_made_in_python(side: Side, name: str) -> bool:
    """Whether Python code registers an operator of this name."""
    defines = rf"""(?:custom_op|define|op_name *=)[\s(]*["'](?:\w+::)?{name}\b"""
    return bool(side.definitions.sources.matching(name, defines))


def _binaries(modules: Modules, top: str, namespace: str) -> dict[str, bytes]:
    """The compiled files that may register a namespace: `_C.abi3.so` for `_C` and `_C_cache_ops`.

    They lie in the package, in one named after it such as `vllm_xpu_kernels`, or in its host.
    The one that is named for the namespace comes first; without it, nothing is known.
    """
    modules.require_all_layers()
    family, files = top.partition("_")[0], modules.files
    names = {name for folder in modules.hooks.folders for name in files.names(folder)}
    related = [top, *sorted(name for name in names - {top} if name.partition("_")[0] == family)]
    packages = filter(None, map(modules.find, related))
    start = "_".join(namespace.split("_")[:2])
    paths = [
        path
        for folder in (folder for package in packages for folder in package.folders)
        for name in files.names(folder)
        if re.match(rf"(?:{start}\w*|\w+_C)\.(?:.*\.)?so$", name)
        if (entry := files.entry(path := f"{folder}/{name}")) and entry.kind is Kind.FILE
        if entry.size <= _LARGEST_BINARY
    ]
    main = [path for path in paths if re.search(rf"/(?:{top})?{start}[^/]*$", path)]
    return {path: files.read(path) for path in dict.fromkeys([*main, *paths] if main else ())}


def _signature(parameters: str) -> Signature:
    """Parse the parameters of an operator's schema, such as `Tensor! out, int[] sizes=[1, 2]`."""
    positional, names, required = list[str](), set(), []
    is_by_name = False
    for parameter in re.sub(r"\([^)]*\)|\[[^]]*\]", "", parameters).split(","):
        declared, has_default, _ = parameter.partition("=")
        if declared.strip() == "*":
            is_by_name = True
        elif words := re.findall(r"\w+", declared):
            names.add(words[-1])
            positional += [] if is_by_name else words[-1:]
            required += [] if has_default else words[-1:]
    return Signature(tuple(positional), frozenset(names), tuple(required))
