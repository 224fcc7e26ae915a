"""Confirm a call that cannot bind, or an attribute that is gone, from the syntax trees alone.

Definitions are found by name. Where that leaves doubt, nothing is confirmed.
"""

import ast
import re
from collections.abc import Iterator
from functools import cache

from benchmarks.backports.reading import Files, parsed

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def confirms(files: Files, file: str, line: int, kind: str, message: str) -> bool:
    names = re.findall(r"`([\w.]+)`", message)
    if kind == "missing-attribute":
        defines = rb"self\.%b\b *[:=]|def %b\(|(?m:^    %b *[:=])" % ((names[0].encode(),) * 3)
        return not any(re.search(defines, each) for each in _holding(files, names[0]))
    if kind != "bad-call":
        return False
    named = re.search(r"(?:function|method|of|to) `([\w.]+)`(?::|$)", message)
    calls = (node for node in ast.walk(parsed(files[file])) if isinstance(node, ast.Call))
    for call in (each for each in calls if each.lineno <= line <= each.end_lineno):
        callee = ast.unparse(call.func).rpartition(".")[2]
        owner, _, name = (named[1] if named else callee).rpartition(".")
        if callee not in (name, owner):
            continue
        found = list(_definitions(files, owner, name))
        if found and not any(binds(call, *each) for each in found):
            return True
    return False


def _holding(files: Files, word: str) -> list[bytes]:
    return [data for path, data in files.items() if path.endswith(".py") and word.encode() in data]


def _definitions(files: Files, owner: str, name: str) -> Iterator[tuple[_Function, bool]]:
    """Each with whether Python passes its first argument."""
    for source in _holding(files, f"class {owner}" if owner else f"def {name}("):
        for holder, function in _functions(source):
            if (holder, function.name) == (owner, name):
                is_static = "staticmethod" in map(ast.unparse, function.decorator_list)
                yield function, bool(owner) and not is_static


@cache
def _functions(source: bytes) -> list[tuple[str, _Function]]:
    holders = [node for node in parsed(source).body if isinstance(node, ast.ClassDef)]
    return [
        (getattr(holder, "name", ""), node)
        for holder in (parsed(source), *holders)
        for node in holder.body
        if isinstance(node, _Function)
    ]


def binds(call: ast.Call, function: _Function, is_bound: bool) -> bool:
    takes = function.args
    positional = [each.arg for each in (*takes.posonlyargs, *takes.args)][is_bound:]
    keywords = {each.arg for each in call.keywords}
    if not takes.kwarg and keywords - {None, *positional, *(each.arg for each in takes.kwonlyargs)}:
        return False
    if None in keywords or any(isinstance(each, ast.Starred) for each in call.args):
        return True
    required = positional[len(call.args) : len(positional) - len(takes.defaults)]
    required += [
        a.arg for a, default in zip(takes.kwonlyargs, takes.kw_defaults, strict=True) if not default
    ]
    is_too_many = len(call.args) > len(positional) and not takes.vararg
    return (
        keywords.issuperset(required)
        and not is_too_many
        and keywords.isdisjoint(positional[: len(call.args)])
    )
