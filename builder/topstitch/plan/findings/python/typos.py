"""Tell a slip of the keyboard from a name that some code out of sight may provide."""

import re
import string
import sys
from collections.abc import Iterable, Iterator

from topstitch.plan.findings.python.analyser import standard_names
from topstitch.plan.findings.python.modules import Module, Modules, read_source
from topstitch.plan.findings.python.outline import has_word
from topstitch.plan.findings.python.scope import AnalysisScope
from topstitch.plan.findings.python.sources import Sources

# Among shorter names, too many real ones are a letter apart.
_SHORTEST = 4
_SHORTEST_WITH_LETTER_LOST = 6


def one_edit_from(name: str) -> set[str]:
    """The names with one letter more, less or other, or with two neighbours swapped.

    Digits and underscores stay, since they tell versions and private twins apart.
    """
    edited = set(_swapped(name))
    for at in range(len(name) + 1):
        start, rest = name[:at], name[at:]
        edited |= {start + letter + rest for letter in string.ascii_letters}
        if rest[:1].isalpha():
            edited |= {start + letter + rest[1:] for letter in ("", *string.ascii_letters)}
    return {each for each in edited if each.isidentifier()} - {name}


def meant_standard_name(scope: AnalysisScope, module: str, member: str) -> str | None:
    """The name of a standard module for which `member` is a typo, if it is one.

    Stubs leave out what a module only imports, so the image's own source must lack it too.
    """
    if len(member) < _SHORTEST or member in sys.stdlib_module_names:
        return None
    stems = (f"{folder}/{module.replace('.', '/')}" for folder in scope.stdlib)
    texts = [read_source(scope.after, it + end) for it in stems for end in (".py", "/__init__.py")]
    if any(has_word(text, member) for text in texts):
        return None
    return min(
        standard_names(module, one_edit_from(member), scope.python_version_to_check), default=None
    )


def meant_package(name: str, importer: Module, sources: Sources, modules: Modules) -> str | None:
    """The package of the image for which the start of a dotted name is a typo, if it is one.

    Real packages differ by a first or last letter, as `ujson` and `httpx` do, or by one that is
    replaced, as `cupy` does. Those count only for a module of the importer's own package.
    """
    top, dot, rest = name.partition(".")
    near = one_edit_from(top)
    if dot and modules.has(f"{importer.top}.{rest}") and importer.top in near:
        return importer.top
    slips = set(_swapped(top)) if len(top) >= _SHORTEST else set()
    for each in near:
        is_inner = (each[0], each[-1]) == (top[0], top[-1]) and len(each) != len(top)
        slips |= {each} if is_inner and len(each) >= _SHORTEST_WITH_LETTER_LOST else set()
    meant = min(slips & {*sys.stdlib_module_names, *sources.all_tops}, default=None)
    is_known = meant and (
        sources.holders(top) - {importer.name} or re.search(rf"""["']{top}\b""", importer.source)
    )
    return None if is_known else meant


def meant_method(
    name: str, methods: Iterable[str], user: Module, sources: Sources, packages: Iterable[str]
) -> str | None:
    """The method for which `name` is a typo: it is one edit away, and only `user` calls `name`."""
    meant = min(one_edit_from(name).intersection(methods), default=None)
    if meant is None or name.startswith("__"):
        return None
    holders = sources.matching(name, name, *packages)
    other_uses = re.sub(rf"\.{name}\(", "", user.source)
    is_known = any(each.name != user.name for each in holders) or has_word(other_uses, name)
    return None if is_known else meant


def _swapped(name: str) -> Iterator[str]:
    """The names with two different neighbouring letters swapped."""
    for at in range(len(name) - 1):
        if name[at : at + 2].isalpha() and name[at] != name[at + 1]:
            yield name[:at] + name[at + 1] + name[at] + name[at + 2 :]
