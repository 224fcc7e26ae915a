"""Analyse the patched Python before and after, and keep what is new."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace

from topstitch.files.view import FileView
from topstitch.plan.findings.analyser import VERSIONS, AnalyserError, Diagnostic, analyse
from topstitch.plan.findings.guards import Guards, Surroundings
from topstitch.plan.findings.interface import ChangedNames, changed_names
from topstitch.plan.findings.modules import Module, Modules, dotted_name
from topstitch.plan.findings.needed import needed_modules
from topstitch.plan.findings.scope import Scope
from topstitch.plan.findings.users import MOST_USERS, Users
from topstitch.plan.findings.verdicts import ONLY_FOR_TYPE_CHECKERS, Fault, Unseen, Verdicts
from topstitch.plan.patching import Patched
from topstitch.results.findings import Finding, FindingKind

_RUN_TIME = "__at_run_time.py"
_ANY_EXCEPTION = ("", "Exception", "BaseException")
_ALWAYS_JUDGED = (FindingKind.SYNTAX, FindingKind.UNRESOLVED_NAME)
# A lower layer can hold a missing module, or show a newer Python; it cannot define a name.
_DEPENDS_ON_LAYERS = (
    FindingKind.UNRESOLVED_IMPORT,
    FindingKind.MISSING_ATTRIBUTE,
    FindingKind.SYNTAX,
)


@dataclass
class PythonFit:
    findings: list[Finding] = field(default_factory=list)
    not_judged: list[tuple[str, str]] = field(default_factory=list)  # Each with its file.


def python_fit(patched: Patched, paths: Sequence[str]) -> PythonFit:
    """`paths` are the Python files that the patches write or remove."""
    try:
        scope = Scope.of(patched, paths)
        fit = _fit(scope)
        is_in_doubt = not (scope.has_all_layers or (scope.has_whole_packages and scope.version))
        if is_in_doubt and any(e.is_error and e.kind in _DEPENDS_ON_LAYERS for e in fit.findings):
            return _fit(Scope.of(patched, paths, all_layers=True))
        return fit
    except AnalyserError as error:
        return PythonFit([], [(path, f"its Python, because {error}") for path in paths])


class _Side:
    """What the analyser is given, on one side of the patches."""

    def __init__(self, given: Iterable[Module], checked: Iterable[Module], patched: Iterable[str]):
        self._sources = {_file(module): module.source for module in given if module.path}
        self.checked = {_file(module): module for module in checked if module.path}
        self._sources |= {file: module.source for file, module in self.checked.items()}
        self._guards = {file: Guards(module.source) for file, module in self.checked.items()}
        # The analyser follows TYPE_CHECKING blocks, so a second copy shows what Python will lack.
        self._copies = {
            file.removesuffix(".py") + _RUN_TIME: file
            for file, module in self.checked.items()
            if module.name in patched and self._guards[file].differs_at_run_time
        }
        for copy, file in self._copies.items():
            self._sources[copy] = self._guards[file].at_run_time()

    def diagnostics(self, version: str) -> list[Diagnostic]:
        found = analyse(self._sources, [*self.checked, *self._copies], version)
        said = [each for each in found if each.file not in self._copies]
        places = {(each.file, each.line, each.column) for each in said}
        for each in found:
            file = self._copies.get(each.file)
            if file is None or (file, each.line, each.column) in places:
                continue
            if each.line in self._guards[file].run_time_lines:
                said.append(replace(each, file=file))
            elif each.kind is FindingKind.UNRESOLVED_NAME:
                said.append(replace(each, file=file, notes=ONLY_FOR_TYPE_CHECKERS))
        return said

    def around(self, said: Diagnostic) -> Surroundings:
        return self._guards[said.file].around(said.line, said.column)

    def is_guarded(self, said: Diagnostic, version: str) -> bool:
        if said.kind is FindingKind.SYNTAX:
            return False
        around = self.around(said)
        if said.line in self._guards[said.file].type_checking_lines:
            return True
        if around.is_unevaluated_annotation(version):
            return True
        if said.kind is FindingKind.UNRESOLVED_NAME:
            return around.is_caught("NameError")
        expected = {
            "import-not-found": ("ModuleNotFoundError", "ImportError", *_ANY_EXCEPTION),
            "missing-module-member": ("ImportError", *_ANY_EXCEPTION),
        }.get(said.rule, ("TypeError" if said.kind is FindingKind.BAD_CALL else "AttributeError",))
        # An optional package that is missing is often reported by raising anew.
        is_caught = around.is_caught(*expected, may_reraise=said.rule == "import-not-found")
        return is_caught or around.asks_what_is_there(said.names[-1:])

    def text_at(self, said: Diagnostic) -> str:
        return "".join(self._sources[said.file].split("\n")[said.line - 1 : said.line]).strip()


def _fit(scope: Scope) -> PythonFit:
    hooks = scope.imports.hooks
    old_modules, modules = Modules(scope.before, hooks), Modules(scope.after, hooks)
    pairs = [_pair(scope, old_modules, modules, path, at) for at, path in enumerate(scope.roots)]
    changes = {new.name: _changes(old, new) for old, new in pairs}
    users = Users(modules, {name.partition(".")[0] for name in changes})
    affected = users.of({name: names for name, names in changes.items() if names})
    others = [(user, sections) for user, sections in affected if user.name not in changes]
    code = [(new, new.outline.sections_not_in(old.outline)) for old, new in pairs]
    code += [(user, sections) for user, sections in affected if user.name in changes]
    given: dict[str, Module] = {}
    for module, sections in code:
        given |= needed_modules(modules, module, sections)
    untouched = []
    for user, sections in others[:MOST_USERS]:
        needed = needed_modules(modules, user, sections)
        # Most files that say `.load_weights` mean another class's, and never lead to this one.
        if user.name in users.importers or needed.keys() & changes.keys():
            untouched.append(user)
            given |= needed

    unchanged = [module for name, module in given.items() if name not in changes]
    before = _Side(unchanged, [*untouched, *(old for old, _ in pairs)], changes)
    after = _Side(unchanged, [*untouched, *(new for _, new in pairs)], changes)
    version = _version(scope)
    with ThreadPoolExecutor() as pool:
        was, now = pool.map(lambda side: side.diagnostics(version), (before, after))

    fit = _judged(
        after,
        now,
        _new(before, was, after, now, version),
        Verdicts(scope, modules, given, changes, users),
    )
    for path in (old.path for old, new in pairs if changes[new.name] and old.path):
        if not (users.searched_all and scope.has_all_layers):
            fit.not_judged.append((path, "users of the changed names in unrelated packages"))
        if len(others) > MOST_USERS:
            fit.not_judged.append((path, f"users of the changed names past the first {MOST_USERS}"))
    if scope.version not in VERSIONS and scope.has_all_layers:
        what = "whether the image's Python is new enough, since its version is unknown"
        fit.not_judged += [(path, what) for path in scope.roots]
    return fit


def _version(scope: Scope) -> str:
    """If it is unknown, an old one brings up what is worth reading further layers for."""
    if scope.version in VERSIONS:
        return scope.version
    return VERSIONS[-1] if scope.has_all_layers or scope.version else "3.9"


def _pair(scope: Scope, old: Modules, new: Modules, path: str, at: int) -> tuple[Module, Module]:
    """A changed file before and after. One that no import leads to gets a name of its own."""
    name = dotted_name(path, scope.roots[path])
    found = [module for each in (old, new) if (module := each.find(name)) and module.path == path]
    name, folders = (name, found[0].folders) if found else (f"_script_{at}", ())

    def module_in(files: FileView) -> Module:
        return Module(name, files, path if files.entry(path) else None, folders)

    return module_in(scope.before), module_in(scope.after)


def _changes(old: Module, new: Module) -> ChangedNames:
    if old.path is None or old.name.startswith("_script_"):
        return ChangedNames(frozenset(), frozenset())
    if new.path is None:
        return ChangedNames(frozenset([""]), frozenset())
    return changed_names(old.outline, new.outline)


def _new(
    before: _Side, was: list[Diagnostic], after: _Side, now: list[Diagnostic], version: str
) -> Iterator[Diagnostic]:
    """The unguarded diagnostics that the base did not have, wherever their lines have moved."""
    # Finding the guards takes a parse, which the same diagnostic in the same file is spared.
    same = {
        each
        for each in set(was) & set(now)
        if before.checked[each.file] is after.checked[each.file]
    }
    was = [each for each in was if each not in same and not before.is_guarded(each, version)]
    now = [each for each in now if each not in same and not after.is_guarded(each, version)]
    earlier = Counter((each.file, each.message, before.text_at(each)) for each in was)
    moved = []
    for each in now:
        key = (each.file, each.message, after.text_at(each))
        earlier[key] -= 1
        moved += [each] if earlier[key] < 0 else []
    # What is left may be a line that was reworded, or that went to another file.
    left = Counter[str]()
    for (_, message, _), count in earlier.items():
        left[message] += max(count, 0)
    for each in moved:
        left[each.message] -= 1
        if left[each.message] < 0:
            yield each


def _judged(
    after: _Side, everything: list[Diagnostic], new: Iterable[Diagnostic], verdicts: Verdicts
) -> PythonFit:
    def verdict_on(said: Diagnostic) -> Fault | Unseen | None:
        return verdicts.on(said, after.checked[said.file], after.around(said))

    def is_unused_fallback(said: Diagnostic) -> bool:
        tried = after.around(said).tried_first
        if said.kind is not FindingKind.UNRESOLVED_IMPORT or tried is None:
            return False
        first = [each for each in everything if each.file == said.file and each.line in tried]
        return not any(isinstance(verdict_on(each), Fault) for each in first)

    fit = PythonFit()
    for said in new:
        path = after.checked[said.file].path or ""
        verdict = None if is_unused_fallback(said) else verdict_on(said)
        if isinstance(verdict, Fault) and said.kind not in _ALWAYS_JUDGED:
            is_import = said.kind is FindingKind.UNRESOLVED_IMPORT
            if after.around(said).may_never_run(is_import):
                verdict = Unseen(f"line {said.line}, which may not run here: {verdict.message}")
        if isinstance(verdict, Unseen):
            fit.not_judged.append((path, verdict.what))
        elif verdict:
            fit.findings.append(
                Finding(verdict.severity, said.kind, path, said.line, verdict.message)
            )
    return fit


def _file(module: Module) -> str:
    return module.name.replace(".", "/") + ("/__init__.py" if module.folders else ".py")
