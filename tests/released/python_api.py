"""The Python API as paths from the public names, so that no private name is recorded.

It follows annotations and not values, since a value may be None or empty in any one run.
"""

import ast
import collections.abc
import enum
import functools
import inspect
import sys
import textwrap
import types
import typing

import topstitch
from tests.released.documented import INPUTS


def python_api():
    surface = {}
    for name in topstitch.__all__:
        public = getattr(topstitch, name)
        if inspect.isclass(public):
            surface[name] = {"bases": [base.__name__ for base in public.__mro__ if _is_named(base)]}
            surface |= parameters(name, public.__init__, skip=1) if name in INPUTS else {}
            surface |= _members(name, public, (public,))
            if issubclass(public, topstitch.TopstitchError):
                surface[f"{name}.exit_code"] = {"value": public.exit_code}
        else:
            surface |= _function(name, public, ())
    return surface


def parameters(path, function, skip=0):
    surface = {}
    for position, each in enumerate(list(inspect.signature(function).parameters.values())[skip:]):
        facts = surface[f"{path}({each.name})"] = {}
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            facts["position"] = position
        if each.kind in (each.KEYWORD_ONLY, each.POSITIONAL_OR_KEYWORD):
            facts["keyword"] = True
        if each.default is not each.empty:
            is_progress = isinstance(each.default, topstitch.Progress)
            facts["default"] = "a Progress" if is_progress else repr(each.default)
        elif each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            facts["required by"] = path
    return surface


def _function(path, function, above, skip=0):
    returned = value(f"{path}()", _returned(function), above)
    return {path: {}, **parameters(path, function, skip), **returned}


def value(path, hint, above=()):
    """All that can be reached from a value of the type `hint`."""
    hint = getattr(hint, "__value__", hint)
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    surface = {path: {}}
    if origin is typing.Literal:
        surface[path] = {"values": list(arguments)}
    elif origin in (typing.Union, types.UnionType, typing.ClassVar):
        surface = _merged(surface, *(value(path, each, above) for each in arguments))
    elif origin is collections.Counter:
        surface |= value(f"{path}[key]", int, above)
    elif inspect.isclass(origin) and issubclass(origin, collections.abc.Mapping):
        surface |= value(f"{path}[key]", arguments[1], above)
    elif inspect.isclass(origin) and issubclass(origin, collections.abc.Iterable):
        items = (value(f"{path}[]", each, above) for each in arguments if each is not ...)
        surface = _merged(surface, *items)
    elif inspect.isclass(hint) and _is_ours(hint):
        if named := [base.__name__ for base in hint.__mro__ if _is_named(base)]:
            surface[path] = {"classes": named}
        if issubclass(hint, enum.Enum):
            surface[path] = {"values": [each.value for each in hint], "names": [*hint.__members__]}
        # Errors are everywhere, and are described once, under their own names.
        if hint not in above and not issubclass(hint, Exception):
            surface |= _members(path, hint, (*above, hint))
    return surface


def _members(path, cls, above):
    surface = {}
    for owner in filter(_is_ours, reversed(cls.__mro__)):
        for name, hint in _attributes(owner).items():
            surface |= value(f"{path}.{name}", hint, above)
        for name, member in vars(owner).items():
            if name.startswith("_"):
                continue
            if isinstance(member, property | functools.cached_property):
                getter = member.fget if isinstance(member, property) else member.func
                surface |= value(f"{path}.{name}", _returned(getter), above)
            elif isinstance(member, types.FunctionType | classmethod | staticmethod):
                skip = 0 if isinstance(member, staticmethod) else 1
                surface |= _function(f"{path}.{name}", inspect.unwrap(member), above, skip)
    return surface


def _attributes(cls):
    """Those that the class declares, and those that its methods set on `self`."""
    written = {}
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(cls)))):
        match node:
            case ast.AnnAssign(target=ast.Attribute(value=ast.Name(id="self"), attr=name)):
                written[name] = ast.unparse(node.annotation)
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                written.setdefault(name, object)
    written |= inspect.get_annotations(cls)
    public = {name: hint for name, hint in written.items() if not name.startswith("_")}
    return _resolved(public, cls.__module__)


def _returned(function):
    hint = inspect.get_annotations(function).get("return")
    return _resolved({"return": hint}, function.__module__)["return"]


def _resolved(annotations, module):
    return typing.get_type_hints(
        type("Hints", (), {"__annotations__": annotations}), _names(module)
    )


@functools.cache
def _names(module):
    """A module's names, with those that it imports only for the type checker."""
    names = dict(vars(sys.modules[module]))
    for node in ast.parse(inspect.getsource(sys.modules[module])).body:
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            exec(compile(ast.Module(node.body, []), module, "exec"), names)
    return names


def _merged(*surfaces):
    merged = {}
    for path, facts in (item for surface in surfaces for item in surface.items()):
        known = merged.setdefault(path, {})
        for fact, new in facts.items():
            known[fact] = [*known.get(fact, ()), *new] if isinstance(new, list) else new
    return merged


def _is_ours(cls):
    return cls.__module__.partition(".")[0] == "topstitch"


def _is_named(cls):
    return cls.__name__ in topstitch.__all__ and getattr(topstitch, cls.__name__) is cls
