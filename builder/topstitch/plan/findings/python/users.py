"""Files that no patch touches, and that use a name which a patch changes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial

from topstitch.plan.findings.python.interface import ChangedNames
from topstitch.plan.findings.python.modules import Module
from topstitch.plan.findings.python.outline import SourceSection, has_word
from topstitch.plan.findings.python.sources import Sources


@dataclass(frozen=True)
class DependentModule:
    """A module that uses a name which a patch changes."""

    module: Module
    sections: list[SourceSection]  # Those that use a changed name.
    is_importer: bool  # False if it only has an attribute of that name, which may be another's.


def users_of(changes: Mapping[str, ChangedNames], sources: Sources) -> Iterator[DependentModule]:
    """The users of each module's changed names, importers first."""
    words: dict[str, set[str]] = {}
    for module, names in changes.items():
        for importer, word in _importers(sources, module, names.of_module):
            words.setdefault(importer, set()).add(word)
    importers = set(words)
    for name in sorted({name for names in changes.values() for name in names.of_classes}):
        for holder in sources.matching(f".{name}", rf"\.{re.escape(name)}\b"):
            words.setdefault(holder.name, set()).add(f".{name}")
    for user in (*sources.found(importers), *sources.found(words.keys() - importers)):
        if sections := _sections_using(user, words[user.name]):
            yield DependentModule(user, sections, user.name in importers)


def may_import(user: Module, module: str) -> bool:
    """Whether `user` imports a module, or imports a package above it and spells out its name."""
    for origins in user.outline.imports.values():
        for origin in origins:
            if module in (origin.module, f"{origin.module}.{origin.member}"):
                return True
            is_above = origin.member is None and module.startswith(f"{origin.module}.")
            if is_above and has_word(user.source, module):
                return True
    return False


def _importers(sources: Sources, module: str, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each module that uses one of a module's names, with the name that it uses for it.

    Re-exports are followed. The name "" stands for the module itself.
    """
    pending = [(module, name) for name in sorted(names)]
    seen, lenders = set(pending), cache(partial(_exporting_modules, sources))
    while pending:
        holder, name = pending.pop()
        last = holder.rpartition(".")[2]
        is_any = not name or name.startswith("*")
        for user in sources.found(
            _near(sources, holder, sources.holders(last if is_any else name))
        ):
            if is_any:
                yield from [(user.name, "*")] if may_import(user, holder) else []
                continue
            if has_word(user.source, f".{name}") and may_import(user, holder):
                yield user.name, name
            for bound in _bindings(user, holder, name):
                yield user.name, bound
                if (user.name, bound) not in seen and user.name in lenders(bound):
                    seen.add((user.name, bound))
                    pending.append((user.name, bound))


def _near(sources: Sources, module: str, candidates: Iterable[str]) -> Iterator[str]:
    """The candidates that mention a module's name, or that lie inside it and so need not."""
    last, inside = module.rpartition(".")[2].encode(), f"{module}."
    return (name for name in candidates if name.startswith(inside) or last in sources.text_of(name))


def _exporting_modules(sources: Sources, name: str) -> set[str]:
    """The modules from which others may import a name. This spares a search for each importer."""
    found = set()
    for user in sources.mentioning(name):
        is_attribute = has_word(user.source, f".{name}")
        for origin in (each for origins in user.outline.imports.values() for each in origins):
            if is_attribute or origin.member in (name, "*"):
                found |= {origin.module, f"{origin.module}.{origin.member}"}
    return found


def _sections_using(user: Module, words: set[str]) -> list[SourceSection]:
    """A module's sections that mention one of these words, or all of them for "*"."""
    sections = user.outline.sections
    if "*" in words:
        return sections
    using = [each for each in sections if any(has_word(each.text, word) for word in words)]
    # A subclass calls the constructor without its name.
    subclasses = {each.name for each in using if each.keyword == "class"}
    constructors = (each for each in sections if each.name in ("__init__", "__new__"))
    return [*using, *(each for each in constructors if each.owner in subclasses)]


def _bindings(user: Module, holder: str, name: str) -> Iterator[str]:
    """The names to which `user` binds its imports of `name` from the module `holder`."""
    for bound, origins in user.outline.imports.items():
        for origin in origins:
            if origin.module == holder and origin.member in (name, "*"):
                yield name if bound == "*" else bound
