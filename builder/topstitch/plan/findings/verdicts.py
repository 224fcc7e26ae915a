"""Which of the analyser's diagnostics are faults of the image, and how certain each is.

The analyser saw only some modules, so the image has the last word on what is missing.
"""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from topstitch.plan.findings.analyser import Diagnostic
from topstitch.plan.findings.guards import Surroundings
from topstitch.plan.findings.interface import ChangedNames
from topstitch.plan.findings.modules import Module, Modules, is_standard
from topstitch.plan.findings.needed import follows_stars
from topstitch.plan.findings.outline import absolute, has_word
from topstitch.plan.findings.scope import Scope
from topstitch.plan.findings.users import Users
from topstitch.python_env.bookkeeping import Owners
from topstitch.results.findings import FindingKind, Severity

_FINDS_MODULES = re.compile(r"__path__|sys\.modules\b|meta_path")
_ON_MODULE = re.compile(
    r"Module `([\w.]+)` has no member `(\w+)`"
    r"|Attribute `(\w+)` is not defined on `<module '([\w.]+)'>` in union `Unknown \| [^|]*`$"
)
_ON_CLASS = re.compile(
    r"(?:Object of type|Class) `(?:Self@|type\[)?(\w+)[^`]*` has no attribute `(\w+)`"
    r"|Attribute `(\w+)` is not defined on `(\w+)`(?:, `None`)? in union "
    r"`(?:(?:Unknown|None|\4)(?: \| )?)+`$"
)
ONLY_FOR_TYPE_CHECKERS = "defined only under `TYPE_CHECKING`, which never runs"
_PLAIN_DECORATORS = ("dataclass", "final", "total_ordering")


@dataclass(frozen=True)
class Fault:
    severity: Severity
    message: str


@dataclass(frozen=True)
class Unseen:
    what: str


Verdict = Fault | Unseen | None


class Verdicts:
    def __init__(
        self,
        scope: Scope,
        modules: Modules,
        given: Mapping[str, Module],
        changes: Mapping[str, ChangedNames],
        users: Users,
    ):
        """`given` is what the analyser saw; `changes` has an entry for each patched module."""
        self._scope, self._modules, self._given = scope, modules, given
        self._changes, self._users = changes, users
        self._patched_tops = {name.partition(".")[0] for name in changes}

    def on(self, said: Diagnostic, module: Module, around: Surroundings) -> Verdict:
        if said.rule == "import-not-found":
            name = absolute(next(iter(said.names), "."), module.package)
            is_loose = "`." in said.message and not module.package
            return None if is_loose else self._missing_module(name, module, around)
        if said.kind is FindingKind.UNRESOLVED_NAME:
            if self._is_open(module):
                return Unseen(f"`{said.names[0]}`, which may be defined at run time")
            how = said.notes if said.notes == ONLY_FOR_TYPE_CHECKERS else "not defined"
            return Fault(Severity.ERROR, f"`{said.names[0]}` is {how}")
        if said.kind is FindingKind.BAD_CALL:
            # Triton types a launch as the kernel's own call, but it takes options too.
            if around.is_launch:
                return None
            severity = Severity.ERROR if self._is_sure_call(said, around) else Severity.WARNING
            return Fault(severity, _lower_first(said.message))
        if said.kind is FindingKind.SYNTAX:
            return Fault(Severity.ERROR, _lower_first(said.message))
        if found := _ON_MODULE.match(said.message):
            return self._missing_member(found[1] or found[4], found[2] or found[3])
        if found := _ON_CLASS.match(said.message):
            # Its authors say that the object has more than its declared class.
            if "type: ignore[attr-defined]" in module.source.split("\n")[said.line - 1]:
                return None
            return self._missing_attribute(found[1] or found[4], found[2] or found[3], module)
        return None

    def _missing_module(self, name: str, importer: Module, around: Surroundings) -> Verdict:
        if not name or self._modules.find(name):
            return None
        top, lacks = name.partition(".")[0], f"there is no module `{name}`"
        if is_standard(name):
            # Setuptools brings distutils back, and other packages do the same for other modules.
            is_sure = self._scope.knows_sys_path and top != "distutils" and "._" not in f".{name}"
            severity = Severity.ERROR if is_sure and not self._is_installed(top) else None
            return Fault(severity or Severity.WARNING, f"{lacks} in Python {self._scope.version}")
        parts = name.split(".")
        above = (self._modules.find(".".join(parts[:end])) for end in range(1, len(parts)))
        parents = list(filter(None, above))
        is_patched = top in self._patched_tops
        if not is_patched and not any(parent.path for parent in parents):
            if self._scope.lacks_run_steps:
                return Unseen(f"`{top}`, which a `run` step may install")
            if not self._scope.knows_sys_path or "sys.path" in importer.source:
                return Unseen(f"`{top}`, not in the layers that were read")
            if around.is_conditional or self._users.base_imports(top, self._changes):
                return Unseen(f"`{top}`, not in the image but seemingly optional")
        elif parents and (parents[-1].is_compiled or _FINDS_MODULES.search(parents[-1].source)):
            return Unseen(f"`{name}`, which {parents[-1].name} may provide as it runs")
        elif not self._is_whole(top):
            return Unseen(f"`{top}`, part of which may be in a layer that was not read")
        return Fault(Severity.ERROR, lacks)

    def _missing_member(self, name: str, member: str) -> Verdict:
        lacks = f"`{name}` has no `{member}`"
        if is_standard(name):
            if member.startswith("_"):  # The analyser's stubs leave private names out.
                return None
            return Fault(Severity.ERROR, f"{lacks} in Python {self._scope.version}")
        module = self._given.get(name)
        if module is None or self._modules.find(f"{name}.{member}") or member.startswith("__"):
            return None
        if re.search(r"^def __getattr__\b", module.source, re.MULTILINE):
            if has_word(module.source, member):
                return None
            return Fault(Severity.WARNING, f"{lacks}, unless its `__getattr__` makes one up")
        if self._is_open(module) or self._is_assigned(member):
            return Unseen(f"`{name}.{member}`, which may be defined at run time")
        if module.folders and not self._is_whole(name.partition(".")[0]):
            return Unseen(f"`{name}`, part of which may be in a layer that was not read")
        return Fault(Severity.ERROR, lacks)

    def _missing_attribute(self, owner: str, member: str, user: Module) -> Verdict:
        """Any code may give an object an attribute, so only a patch's own removal is certain."""
        outlines = [module.outline for module in self._given.values()]
        is_elsewhere = any(member in each.definitions or member in each.values for each in outlines)
        if any(member in names.of_classes for names in self._changes.values()):
            is_assigned = self._is_assigned(member, self._users.mentioning(member))
            severity = Severity.WARNING if is_assigned else Severity.ERROR
            return Fault(severity, f"`{member}` is used here, but its class no longer has it")
        if is_elsewhere or self._is_assigned(member) or f'"{member}"' in user.source:
            return None
        # For `self`, the analyser names the method and not the class.
        known = [found for each in outlines for found in each.definitions.get(owner, ())]
        if not known:
            return None
        what = f"`{owner}`" if known[0].keyword == "class" else "this class"
        return Fault(Severity.WARNING, f"{what} has no attribute `{member}`")

    def _is_sure_call(self, said: Diagnostic, around: Surroundings) -> bool:
        if union := re.search(r"Attempted to call union type `(.*)`", said.notes):
            # It may be that only one of the types which the value can have lacks the parameter.
            return len(re.findall(r"\b(?:def|bound method|class) ", union[1])) == 1
        if "__init__" in said.message and "`object." not in said.message:
            return True
        classes = [
            section
            for module in self._given.values()
            for section in module.outline.definitions.get(around.callee, ())
            if section.keyword == "class"
        ]
        if "`object." in said.message:  # A decorator or a base may write the constructor.
            return bool(classes) and not any(e.decorators or "(" in e.heading for e in classes)
        if "no argument" not in said.message.lower() and any(
            each.decorators and self._has_unseen_base(each.heading) for each in classes
        ):
            return False
        decorators = (name for each in classes for name in re.findall(r"@[\w.]+", each.decorators))
        return all(self._is_understood(name[1:].rpartition(".")[2]) for name in decorators)

    def _has_unseen_base(self, heading: str) -> bool:
        """Such a base may add fields to a dataclass."""
        bases = re.findall(r"(\w+) *[,)]", re.sub(r"\[.*\]|\w+ *=[^,)]*", "", heading, flags=re.S))
        outlines = [module.outline for module in self._given.values()]
        return any(
            base not in ("ABC", "Generic", "Protocol", "object")
            and not any(base in each.definitions for each in outlines)
            for base in bases
        )

    def _is_understood(self, decorator: str) -> bool:
        return decorator in _PLAIN_DECORATORS or any(
            "dataclass_transform" in section.decorators
            for module in self._given.values()
            for section in module.outline.definitions.get(decorator, ())
        )

    def _is_open(self, module: Module, seen: frozenset[str] = frozenset()) -> bool:
        """Whether it may have names that the analyser could not see."""
        if module.is_compiled or module.makes_names or not follows_stars(module):
            return True
        for star in module.outline.imports.get("*", ()):
            if star.module not in seen and not is_standard(star.module):
                origin = self._given.get(star.module)
                if origin is None or self._is_open(origin, seen | {star.module}):
                    return True
        return False

    def _is_assigned(self, member: str, others: Iterable[Module] = ()) -> bool:
        """Whether some code sets it from outside."""
        # Apart, and each with a literal first, which is many times faster.
        ways = (rf"\.{member}(?<!\bself\.{member}) *=(?!=)", rf"setattr\(.*['\"]{member}['\"]")
        sources = (it.source for it in (*self._given.values(), *others) if member in it.source)
        return any(re.search(way, source) for source in sources for way in ways)

    def _is_installed(self, top: str) -> bool:
        places = (posixpath.join(folder, top) for folder in self._modules.hooks.folders)
        return any(self._scope.after.entry(p + end) for p in places for end in ("", ".py"))

    def _is_whole(self, top: str) -> bool:
        """A patched package is taken to be; its errors are confirmed where that is in doubt."""
        if self._scope.has_all_layers or top in self._patched_tops:
            return True
        module = self._modules.find(top)
        _, records = (
            Owners(self._scope.after).of(module.path) if module and module.path else (0, [])
        )
        metadata = (f"{posixpath.dirname(record)}/METADATA" for record in records)
        return any(map(self._scope.after.entry, metadata))


def _lower_first(message: str) -> str:
    return message[:1].lower() + message[1:]
