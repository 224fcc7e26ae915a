"""Follow callers and importers to tell whether code runs only under a condition or a `try`."""

import ast
import re
from collections.abc import Callable, Iterator
from itertools import chain

from topstitch.plan.findings.python.guards import Surroundings, guards_of
from topstitch.plan.findings.python.modules import Module, Modules
from topstitch.plan.findings.python.outline import absolute, chains
from topstitch.plan.findings.python.sources import Sources

# Not Python's own version, which ty follows.
_ASKS_FOR_A_VERSION = re.compile(r"(?<![a-z])(?<!sys\.)version|is_torch_equal", re.IGNORECASE)
_BARE_VERSION = re.compile(
    r"(?:^|\b(?:and|or|not) )\s*(?:\w+\.)*(?!\w*(?:is|has|old|new|use)\w*_)([a-z_]*version)"
    r"(?=\s*(?:$|and\b|or\b))"
)
_MOST_STEPS = 4

Test = Callable[[Module, Surroundings], bool]


def asks_for_a_version(module: Module, conditions: list[str]) -> bool:
    """Whether a condition tests a version, itself or through a variable of the module."""
    values = module.outline.values if conditions else {}
    names = {dotted.rpartition(".")[2] for each in conditions for dotted in chains(each)}
    texts = [*conditions, *(value for name in names for value in values.get(name, ()))]
    # Whether a variable such as `kv_version` is set says nothing of a release, but its value may.
    bare = {name for each in conditions for name in _BARE_VERSION.findall(each)}
    texts += [it for name in bare for it in re.findall(rf"\b{name} = (.*)", module.source)]
    tests = (_BARE_VERSION.sub("", each) for each in chain(texts, _tests_that_set(module, names)))
    return any(map(_ASKS_FOR_A_VERSION.search, tests))


def _tests_that_set(module: Module, flags: set[str]) -> Iterator[str]:
    """The conditions under which the module sets one of these variables to True or False."""
    for flag in flags:
        for found in re.finditer(rf"\b{flag}(?:: bool)? = (?:True|False)$", module.source, re.M):
            before = module.source[: found.start()].split("\n")
            yield from guards_of(module).around(len(before), len(before[-1]) + 1).conditions


def is_under_version_test(module: Module, around: Surroundings) -> bool:
    """Whether a place runs only if some test of a version holds."""
    return asks_for_a_version(module, [*around.conditions, *around.early_exits])


def is_under_condition(_: Module, around: Surroundings) -> bool:
    """Whether a place is in a branch of an `if` or a conditional expression."""
    return bool(around.conditions)


def expects_import_error(_: Module, around: Surroundings) -> bool:
    """Whether a place is inside a `try` that catches ImportError."""
    return around.is_caught("ImportError")


class Reachability:
    """Finds the code that cannot be reached without passing a place for which `test` holds."""

    def __init__(self, sources: Sources, test: Test, covers_functions: bool = True):
        """With `covers_functions`, a test around an import holds for the module's functions."""
        self._sources, self._test, self._covers_functions = sources, test, covers_functions
        self._known: dict[tuple[str, str | None], bool] = {}

    def is_behind_test(self, module: Module, around: Surroundings, steps: int = 0) -> bool:
        """Whether `test` holds at this place, or on every way by which the place is reached."""
        if self._test(module, around):
            return True
        ways = {around.function, None} if self._covers_functions else {around.function}
        return steps < _MOST_STEPS and any(self._all_ways(module, it, steps + 1) for it in ways)

    def _all_ways(self, module: Module, function: str | None, steps: int) -> bool:
        """Whether every call of a function, or import of a module, is behind the test.

        False if there is no such call or import.
        """
        key = module.name, function
        if key not in self._known:
            self._known[key] = False  # A cycle shows nothing.
            ways = self._calls(function) if function else loads_of(module, self._sources)
            found = False
            for user, node in ways:
                around = guards_of(user).around(node.lineno, node.col_offset + 1)
                if not (found := self.is_behind_test(user, around, steps)):
                    break
            self._known[key] = found
        return self._known[key]

    def _calls(self, function: str) -> Iterator[tuple[Module, ast.expr | ast.stmt]]:
        """Yield each call of a function of this name in the sources, with its module."""
        called = rf"{function}(?<!\w{function})(?<!def {function})\("
        for user in () if function.startswith("__") else self._sources.matching(function, called):
            yield from ((user, call) for call in user.calls_of(function))


def loads_of(module: Module, sources: Sources) -> Iterator[tuple[Module, ast.expr | ast.stmt]]:
    """The imports of a module, and the strings that register it, as in `"package.x:Class"`."""
    yield from imports_of(module, sources)
    named = re.compile(rf"{re.escape(module.name)}(?:[.:]\w+)?")
    for user in sources.matching(module.name, rf"""["']{named.pattern}["']"""):
        strings = (each for each in ast.walk(user.tree.root) if isinstance(each, ast.Constant))
        yield from ((user, each) for each in strings if named.fullmatch(str(each.value)))


def is_loaded_on_demand(module: Module, sources: Sources, before: Modules, steps: int = 0) -> bool:
    """Whether a new module is loaded only by a registry, in a function or under a condition.

    A module that the base had too is never taken to be: its users load it already.
    """
    if steps > _MOST_STEPS or before.find(module.name):
        return False
    loads = list(loads_of(module, sources))
    for user, node in loads:
        around = guards_of(user).around(node.lineno, node.col_offset + 1)
        is_on_demand = isinstance(node, ast.Constant) or around.function or around.conditions
        if not (is_on_demand or is_loaded_on_demand(user, sources, before, steps + 1)):
            return False
    return bool(loads)


def imports_of(module: Module, sources: Sources) -> Iterator[tuple[Module, ast.expr | ast.stmt]]:
    """The statements that import a module or package from outside it, except for type checkers."""
    last, inside = module.name.rpartition(".")[2], f"{module.name}."
    for user in sources.matching(last, rf"^[ \t]*(?:from|import) .*\b{last}\b|^ +{last},$"):
        if f"{user.name}.".startswith(inside) or not _may_import_from(user, module):
            continue
        for node in user.tree.imports:
            if isinstance(node, ast.ImportFrom):
                origin = absolute("." * node.level + (node.module or ""), user.package)
                names = [f"{origin}.{each.name}." for each in node.names]
            else:
                names = [f"{each.name}." for each in node.names]
            is_ours = any(name.startswith(inside) for name in names)
            if is_ours and node.lineno not in guards_of(user).type_checking_lines:
                yield user, node


def _may_import_from(user: Module, module: Module) -> bool:
    """Whether a module's outline may show an import of another: a filter that spares a parse."""
    origins = (origin for each in user.outline.imports.values() for origin in each)
    return module.name in user.source or any(
        f"{each.module}.{each.member}.".startswith(f"{module.name}.") for each in origins
    )
