"""The names of a module whose users a change may break."""

import ast
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from topstitch.plan.findings.outline import Outline, SourceSection


@dataclass(frozen=True)
class ChangedNames:
    of_module: frozenset[str]
    of_classes: frozenset[str]  # Methods and attributes.

    def __bool__(self) -> bool:
        return bool(self.of_module or self.of_classes)


def changed_names(before: Outline, after: Outline) -> ChangedNames:
    """Those that are gone, or that take other arguments. A changed body alone has none."""
    old, new = before.sections_not_in(after), after.sections_not_in(before)
    changed = _defined(before, old) - _defined(after, after.sections)
    successors = {(section.owner, section.name): section for section in new}
    for section in old:
        successor = successors.get((section.owner, section.name))
        if section.name and successor and not _takes_the_same(section, successor):
            changed.add((section.owner, section.name))
    # A new method can hide an inherited one, and a name can now be imported from elsewhere.
    earlier = _defined(before, before.sections)
    changed |= {(each.owner, each.name) for each in new if each.name == "__init__"} - earlier
    changed |= {
        ("", name)
        for name in before.imports.keys() & after.imports.keys()
        if not set(before.imports[name]) & set(after.imports[name])
    }
    changed |= {("", name) for name in before.definitions.keys() - after.definitions.keys()}
    constructed = {owner for owner, name in changed if name in ("__init__", "__new__")}
    return ChangedNames(
        frozenset({name for owner, name in changed if not owner} | constructed),
        frozenset(name for owner, name in changed if owner and not name.startswith("__")),
    )


def _defined(outline: Outline, sections: Iterable[SourceSection]) -> set[tuple[str, str]]:
    """Each name with its class, or with "" at the top level."""
    names: set[tuple[str, str]] = set()
    for section in sections:
        if section.name:
            names.add((section.owner, section.name))
        else:
            bound = outline.imports_in(section.text)
            names.update(("", f"*{it.module}" if name == "*" else name) for name, it in bound)
        owner = section.name if section.keyword == "class" else section.owner
        names.update((owner, name) for name, _ in section.assignments())
    return names


def _takes_the_same(old: SourceSection, new: SourceSection) -> bool:
    """Whether every call that fitted still does."""
    if old.decorators.split() != new.decorators.split():
        return False
    if old.keyword == "class":
        fields = [[(n, "=" in value) for n, value in each.assignments()] for each in (old, new)]
        kept, added = fields[1][: len(fields[0])], fields[1][len(fields[0]) :]
        return old.heading == new.heading and kept == fields[0] and all(d for _, d in added)
    if old.heading == new.heading:
        return True
    was, now = _parameters(old), _parameters(new)
    if was is None or now is None:
        return False
    return now[: len(was)] == was and all(is_optional for _, _, is_optional in now[len(was) :])


def _parameters(function: SourceSection) -> list[tuple[str, str, bool]] | None:
    """Each parameter's kind and name, and whether it may be left out."""
    try:
        with warnings.catch_warnings(action="ignore"):
            node = ast.parse(f"{function.heading} ...").body[0]
    except (SyntaxError, ValueError, RecursionError):
        return None
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return None
    given = node.args
    placed = [("/", each.arg) for each in given.posonlyargs] + [("", e.arg) for e in given.args]
    required = len(placed) - len(given.defaults)
    keywords = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    return [
        *((kind, name, at >= required) for at, (kind, name) in enumerate(placed)),
        *([("*", "", True)] if given.vararg else []),
        *(("*", each.arg, default is not None) for each, default in keywords),
        *([("**", "", True)] if given.kwarg else []),
    ]
