"""The modules that the analyser needs in order to judge some sections of code.

Following every import of one vLLM file leads to most of vLLM and PyTorch, and on a fresh machine
each file is a download. So names are followed instead. The analyser takes whatever it is not given
as unknown, and reports nothing about it.
"""

import re
from collections import deque
from collections.abc import Iterable, Sequence
from functools import lru_cache

from topstitch.plan.findings.python.modules import Module, Modules
from topstitch.plan.findings.python.outline import SourceSection, chains

# From a value to its type, to the type of an attribute of that, and so on.
_MOST_STEPS = 3
_MOST_STARS = 50
_ATTRIBUTE = re.compile(r"\.([^\W\d]\w*)")
_DECORATOR = re.compile(r"@[\w.]+")
# The searches from many modules come to the same headings and values.
_chains = lru_cache(1 << 12)(chains)


def needed_modules(
    modules: Modules, module: Module, sections: Sequence[SourceSection]
) -> dict[str, Module]:
    """The modules, by name, that ty must be given in order to check these sections."""
    texts = [section.text for section in sections]
    search = _ModuleSearch(modules, {name for text in texts for name in _ATTRIBUTE.findall(text)})
    search.add(module, chains("\n".join([*texts, *(section.owner for section in sections)])), 0)
    # An import is judged even if nothing uses it, and a star may bring any name.
    search.add_stars(module)
    return {name: found for name, found in search.run().items() if found.excerpt is None}


def follows_stars(module: Module) -> bool:
    """Whether a module's star imports are few enough to follow. Transformers has hundreds."""
    return len(module.outline.imports.get("*", ())) <= _MOST_STARS


class _ModuleSearch:
    """A breadth-first search from dotted names to the modules that define them and their types."""

    def __init__(self, modules: Modules, attributes: set[str]):
        self._modules, self._attributes = modules, attributes
        self._pending: deque[tuple[Module, str, int]] = deque()
        self._steps: dict[tuple[str, str], int] = {}
        self._found: dict[str, Module] = {}

    def add(self, module: Module, names: Iterable[str], steps: int) -> None:
        """Queue these dotted names of a module."""
        for chain in names:
            self._add(module, chain, steps)

    def add_stars(self, module: Module) -> None:
        """Queue the modules from which a module imports `*`."""
        self._add(module, "*", 0)

    def run(self) -> dict[str, Module]:
        """Follow all queued names, and return the modules that were reached, by name."""
        while self._pending:
            module, chain, steps = self._pending.popleft()
            self._found[module.name] = module
            self._follow(module, chain, steps)
        return self._found

    def _add(self, module: Module, chain: str, steps: int) -> None:
        """Queue a dotted name in a module, unless it was reached before in as few steps."""
        # `from .x import x` in a package would otherwise lengthen a chain without end.
        if chain.count(".") < 8 and steps < self._steps.get((module.name, chain), _MOST_STEPS + 1):
            self._steps[module.name, chain] = steps
            self._pending.append((module, chain, steps))

    def _follow(self, module: Module, chain: str, steps: int) -> None:
        """Queue what a dotted name leads to: its imports, decorators, bases, types and values."""
        name, _, rest = chain.partition(".")
        outline = module.outline
        is_known = name in outline.imports or name in outline.definitions or name in outline.values
        for imported in outline.imports.get(name, ()):
            self._enter(imported.module, ".".join(filter(None, [imported.member, rest])), steps)
        if not is_known and follows_stars(module):
            for star in outline.imports.get("*", ()):
                self._enter(star.module, chain, steps)
        if module.folders and not is_known:
            self._enter(f"{module.name}.{name}", rest, steps)
        for section in outline.definitions.get(name, ()):
            self._add_texts(module, _DECORATOR.findall(section.decorators), steps)
            if section.keyword == "class":
                self._add_texts(module, [section.heading], steps)
                self._add_members(module, steps)
            else:
                self._add_texts(module, [section.heading.partition("->")[2]], steps + 1)
        self._add_texts(module, outline.values.get(name, ()), steps + 1)

    def _add_texts(self, module: Module, texts: Iterable[str], steps: int) -> None:
        """Queue each dotted name in these texts, unless it is too many steps from the start."""
        for text in texts if steps <= _MOST_STEPS else ():
            self.add(module, _chains(text), steps)

    def _add_members(self, module: Module, steps: int) -> None:
        """Queue a module's methods and attributes whose names the checked code uses."""
        if steps < self._steps.get((module.name, "."), _MOST_STEPS + 1):
            self._steps[module.name, "."] = steps
            for names in (module.outline.definitions, module.outline.values):
                for member in names.keys() & self._attributes:
                    self._add(module, member, steps)

    def _enter(self, name: str, chain: str, steps: int) -> None:
        """Queue a dotted name in the module of this name, if that module exists."""
        if chain and (module := self._modules.find(name)):
            self._add(module, chain, steps)
