"""Which of ty's diagnostics are faults of the image, and how certain each is.

ty saw only some modules, so what it calls missing is looked for in the image itself.
"""

import posixpath
import re
from collections.abc import Callable, Iterable, Mapping
from functools import cache

from topstitch.plan.findings.python.analyser import Diagnostic, some_python_has
from topstitch.plan.findings.python.attribute_verdicts import AttributeVerdicts
from topstitch.plan.findings.python.call_verdicts import call_verdict
from topstitch.plan.findings.python.definitions import Definitions
from topstitch.plan.findings.python.guards import guards_of
from topstitch.plan.findings.python.interface import ChangedNames
from topstitch.plan.findings.python.lazy_names import changes_table, lazy_names
from topstitch.plan.findings.python.modules import Module, is_standard, top_of
from topstitch.plan.findings.python.monkey_patches import (
    has_stand_in,
    is_set_on,
)
from topstitch.plan.findings.python.needed import follows_stars
from topstitch.plan.findings.python.outcomes import Confirmed, Undecided, Verdict
from topstitch.plan.findings.python.outline import absolute, has_word
from topstitch.plan.findings.python.reach import is_loaded_on_demand
from topstitch.plan.findings.python.scope import AnalysisScope
from topstitch.plan.findings.python.side import ONLY_FOR_TYPE_CHECKERS, Side
from topstitch.plan.findings.python.typos import meant_package, meant_standard_name
from topstitch.results.findings import FindingKind, Severity

_FINDS_MODULES = re.compile(r"__path__|sys\.modules\b|meta_path")
_BUILT = re.compile(r"^_|_(?:C|cpp|cuda|ext|pb2|pb2_grpc)$|^version$")
_EXTENDS_ALL = re.compile(r"  __all__(?:\.append|\.extend| *\+=)")
_ON_MODULE = re.compile(
    r"Module `([\w.]+)` has no member `(\w+)`"
    r"|Attribute `(\w+)` is not defined on `<module '([\w.]+)'>` in union `Unknown \| [^|]*`$"
)
_ON_CLASS = re.compile(
    r"(?:Object of type|Class) `(?:type\[)?(<super|Self@|\w+)[^`]*` has no attribute `(\w+)`"
    r"|Attribute `(\w+)` is not defined on `(\w+)`(?:, `None`)? in union "
    r"`(?:(?:Unknown|None|\4)(?: \| )?)+`$"
)


def is_about_a_name(said: Diagnostic) -> bool:
    """Whether a diagnostic may be a real failure, unlike "`None` has no attribute ..."."""
    found = _ON_MODULE.match(said.message) or _ON_CLASS.match(said.message)
    is_attribute = said.kind is FindingKind.MISSING_ATTRIBUTE and said.severity is None
    return not is_attribute or bool(found and "None" not in found.groups())


def _binds_only_at_run_time(module: Module, name: str) -> bool:
    """Whether a module has a name in a branch that type checkers pass over."""
    if "TYPE_CHECKING" not in module.source or not has_word(module.source, name):
        return False
    lines, hidden = module.source.split("\n"), guards_of(module).run_time_lines
    return any(has_word("".join(lines[line - 1 : line]), name) for line in hidden)


def _may_name(definitions: Definitions, user: Module, chain: str, module: Module) -> bool:
    """Whether a dotted name starts at an import of `user`, and may lead to this module."""
    first, _, rest = chain.partition(".")
    origins = user.outline.imports.get(first, ())
    names = (".".join(filter(None, [each.module, each.member, rest])) for each in origins)
    return module.name in names or definitions.resolve(user, chain) == module


class Verdicts:
    """Decides on ty's diagnostics, by looking in the image for what ty calls missing."""

    def __init__(
        self,
        scope: AnalysisScope,
        side: Side,
        changes: Mapping[str, ChangedNames],
        tops: frozenset[str],
    ):
        """`changes` has an entry for each patched module, and `tops` the changed packages."""
        self._scope, self._side, self._tops = scope, side, tops
        self._attributes = AttributeVerdicts(side, changes, tops)
        self._definitions, self._filled = side.definitions, dict[str, bool]()
        self._before = scope.modules(scope.before)
        self._is_made = cache(self._is_made_at_run_time)
        self._modules, self._sources = side.definitions.modules, side.definitions.sources

    def on(self, said: Diagnostic) -> Verdict:
        """The verdict on one diagnostic: a fault, undecidable, or None for a false alarm."""
        module = self._definitions.whole(self._side.subjects[said.file].module)
        message = said.message[:1].lower() + said.message[1:]
        if said.severity:
            return Confirmed(said.severity, said.message, said.package)
        if said.rule == "import-not-found":
            is_loose = "`." in said.message and not module.package
            return None if is_loose else self._missing_module(said, module)
        if said.kind is FindingKind.UNRESOLVED_NAME:
            if self._is_open(module) or self._is_injected(module, said):
                return Undecided(f"`{said.names[0]}`, which may be defined at run time")
            how = said.notes if said.notes == ONLY_FOR_TYPE_CHECKERS else "not defined"
            return Confirmed(Severity.ERROR, f"`{said.names[0]}` is {how}")
        if said.kind is FindingKind.BAD_CALL:
            return call_verdict(self._side, said, message)
        if said.kind is FindingKind.SYNTAX:
            return Confirmed(Severity.ERROR, message)
        if found := _ON_MODULE.match(said.message):
            return self._missing_member(found[1] or found[4], found[2] or found[3])
        # With that comment, its authors say that the object has more than its declared class.
        is_declared = "type: ignore[attr-defined]" in self._side.text_at(said)
        if (found := _ON_CLASS.match(said.message)) and not is_declared:
            return self._attributes.on(said, found[1] or found[4], found[2] or found[3], module)
        return None

    def is_never_a_fault(self, said: Diagnostic) -> bool:
        """Whether a diagnostic is a false alarm wherever it stands, as for `torch.empty`.

        Most are, and need no comparison. Only the modules that ty was given are searched.
        """
        found = None if said.severity else _ON_MODULE.match(said.message)
        return found is not None and self._is_made(found[1] or found[4], found[2] or found[3])

    def _is_made_at_run_time(self, name: str, member: str) -> bool:
        """Whether another package's module makes names as it runs, and given code used this one."""
        module = self._side.given.get(name)
        if module is None or module.top in self._tops or not self._is_open(module):
            return False
        return self._base_uses(module, member, self._side.given_with)

    def _missing_module(self, said: Diagnostic, importer: Module) -> Verdict:
        """The verdict on an import of a module that ty could not find."""
        name = absolute(next(iter(said.names), "."), importer.package)
        if not name or self._modules.find(name):
            return None
        top, lacks = top_of(name), f"there is no module `{name}`"
        if is_standard(name):
            # Setuptools brings distutils back, and other packages do the same for other modules.
            is_sure = self._scope.knows_sys_path and top != "distutils" and "._" not in f".{name}"
            severity = Severity.ERROR if is_sure and not self._is_installed(top) else None
            return Confirmed(
                severity or Severity.WARNING, f"{lacks} in Python {self._scope.version}"
            )
        parts = name.split(".")
        above = (self._modules.find(".".join(parts[:end])) for end in range(1, len(parts)))
        parents = list(filter(None, above))
        is_absent = top not in self._tops and not any(parent.path for parent in parents)
        if is_absent and (doubt := self._why_package_may_exist(top, importer)):
            return Undecided(f"`{top}`, {doubt}")
        meant = is_absent and meant_package(name, importer, self._sources, self._modules)
        is_conditional = self._side.around(said).is_conditional
        if is_absent and ((is_conditional and not meant) or self._base_imports(top)):
            return Undecided(f"`{top}`, not in the image but seemingly optional")
        if parents and (parents[-1].is_compiled or _FINDS_MODULES.search(parents[-1].source)):
            return Undecided(f"`{name}`, which {parents[-1].name} may provide as it runs")
        lacking = (".".join(parts[:end]) for end in range(len(parents) + 1, len(parts) + 1))
        providers = importer.imported_packages if is_absent else [top]
        if any(has_stand_in(self._sources, each, providers) for each in lacking):
            return Undecided(f"`{name}`, which is put into `sys.modules` at run time")
        if meant:
            message = f"{lacks}; did you mean `{meant}`?"
            return Confirmed(Severity.ERROR, message, top, is_universal=True)
        if top == importer.top and not self._may_be_built(".".join(parts[: len(parents) + 1])):
            return Confirmed(Severity.ERROR, lacks, top, is_universal=True)
        # That is how Python code depends on an optional package.
        is_optional = is_absent and (
            self._side.around(said).function
            or is_loaded_on_demand(importer, self._sources, self._before)
        )
        return Confirmed(Severity.WARNING if is_optional else Severity.ERROR, lacks, top)

    def _may_be_built(self, name: str) -> bool:
        """Whether a missing module may be one that only some platforms compile or generate.

        Its name may say so, as `_C` does, or the base may name it and do without it.
        """
        last = name.rpartition(".")[2]
        if self._before.find(name):
            return False
        users = (self._before.find(each.name) for each in self._sources.mentioning(last))
        named = re.compile(rf"(?:\.|import ){last}\b")
        return bool(_BUILT.search(last)) or any(it and named.search(it.source) for it in users)

    def _why_package_may_exist(self, top: str, importer: Module) -> str | None:
        """Why the import of a package that the image lacks may still be sound, or None."""
        if self._scope.lacks_run_steps:
            return "which a `run` step may install"
        if not self._scope.knows_sys_path or "sys.path" in importer.source:
            return "since `sys.path` is not known in full"
        if "__main__" in importer.source and self._modules.has(f"{importer.package}.{top}"):
            return "which lies beside a script"
        return None

    def _missing_member(self, name: str, member: str) -> Verdict:
        """The verdict on a name that ty could not find in the module `name`."""
        lacks = f"`{name}` has no `{member}`"
        if is_standard(name):
            return self._missing_standard_member(name, member)
        module = self._side.given.get(name)
        if module is None or self._modules.find(f"{name}.{member}") or member.startswith("__"):
            return None
        if _binds_only_at_run_time(module, member):
            return None
        lazy = lazy_names(module)
        if member in lazy.names if lazy else module.has_getattr and has_word(module.source, member):
            return None
        is_extended = lazy and any(
            self._sources.matching(table, changes_table(table)) for table in lazy.tables
        )
        is_added = is_extended and self._sources.matching(member, rf"""["']{member}["']""")
        is_open = self._is_open(module) or (not lazy and self._is_filled_from_outside(module))
        searches = self._side.given_with, self._sources.mentioning
        if is_open and module.top not in self._tops and self._base_uses(module, member, *searches):
            return None
        if is_open or is_added or self._side.is_assigned(member) or self._is_given(module, member):
            return Undecided(f"`{name}.{member}`, which may be defined at run time")
        if has_stand_in(self._sources, name):
            return Undecided(f"`{name}`, which is put into `sys.modules` at run time")
        if module.has_getattr and not lazy:
            message = f"{lacks}, unless its `__getattr__` makes one up"
            return Confirmed(Severity.WARNING, message, module.top)
        return Confirmed(Severity.ERROR, lacks, module.top)

    def _missing_standard_member(self, name: str, member: str) -> Verdict:
        """The verdict on a name that ty could not find in a module of the standard library."""
        # ty's stubs leave out private names, some others, and those of other systems.
        if member.startswith("_") or is_set_on(self._sources, name, member, top_of(name)):
            return None
        lacks = f"`{name}` has no `{member}` in Python {self._scope.version}"
        if some_python_has(name, member):
            return Confirmed(Severity.ERROR, lacks)
        if meant := meant_standard_name(self._scope, name, member):
            message = f"{lacks}; did you mean `{meant}`?"
            return Confirmed(Severity.ERROR, message, is_universal=True)
        return Confirmed(Severity.WARNING, lacks)

    def _is_open(self, module: Module, seen: frozenset[str] = frozenset()) -> bool:
        """Whether a module may have names that ty could not see."""
        if module.is_compiled or module.makes_names or not follows_stars(module):
            return True
        for star in module.outline.imports.get("*", ()):
            if star.module not in seen and not is_standard(star.module):
                origin = self._side.given.get(star.module)
                if origin is None or _EXTENDS_ALL.search(origin.source):
                    return True
                if self._is_open(origin, seen | {star.module}):
                    return True
        return False

    def _is_filled_from_outside(self, module: Module) -> bool:
        """Whether another module of its package gives it computed names, as `torch_npu` does."""
        if module.name not in self._filled:
            last = module.name.rpartition(".")[2]
            owner = rf"((?:[\w.]+\.)?{last})"
            fills = re.compile(rf"""setattr\(\s*{owner},\s*[^\s'"]|vars\({owner}\)""")
            own_names = re.compile(rf"(?<![\w.]){owner}\.__dict__")
            self._filled[module.name] = any(
                _may_name(self._definitions, user, "".join(found.groups("")), module)
                for name, text in self._sources.holding(module.top, last)
                for pattern in ((fills, own_names) if f"{last}.__dict__" in text else (fills,))
                for found in pattern.finditer(text)
                for user in self._sources.found([name])
            )
        return self._filled[module.name]

    def _is_given(self, module: Module, member: str) -> bool:
        """Whether another module sets this name on it, as forks of Triton do."""
        return is_set_on(self._sources, module.name, member, module.top)

    def _is_injected(self, module: Module, said: Diagnostic) -> bool:
        """Whether other code sets a missing name, or runs the function among other globals."""
        function, owners = self._side.around(said).function, (module.name, "builtins")
        if function and self._sources.mentioning(f"{function}.__code__"):
            return True
        return any(is_set_on(self._sources, it, said.names[0], module.top) for it in owners)

    def _is_installed(self, top: str) -> bool:
        """Whether a folder on sys.path holds a package or module of this name."""
        places = (posixpath.join(folder, top) for folder in self._modules.hooks.folders)
        return any(self._scope.after.entry(p + end) for p in places for end in ("", ".py"))

    def _base_uses(
        self, module: Module, member: str, *searches: Callable[[str], Iterable[Module]]
    ) -> bool:
        """Whether the base uses a name such as `torch.empty` too, which shows that it exists.

        Each of `searches` gives modules that have a text now.
        """
        used = f"{module.name.rpartition('.')[2]}.{member}"
        users = (each for search in searches for each in search(used) if used in each.source)
        earlier = (self._before.find(each.name) for each in users)
        return any(each and has_word(each.source, used) for each in earlier)

    def _base_imports(self, top: str) -> bool:
        """Whether the base imports this package too, and so does without it."""
        statement = rf"^[ \t]*(?:from|import) +{re.escape(top)}\b"
        users = (self._before.find(each.name) for each in self._sources.matching(top, statement))
        return any(each and re.search(statement, each.source, re.MULTILINE) for each in users)
