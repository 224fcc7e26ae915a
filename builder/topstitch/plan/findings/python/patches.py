"""Whether the Python that the patches write fits the image, and still serves its users."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing

from topstitch.files.view import FileView
from topstitch.plan.findings.python.analyser import VERSIONS, AnalyserError
from topstitch.plan.findings.python.comparison import Check, PythonFit, compare
from topstitch.plan.findings.python.definitions import Definitions, classes_of
from topstitch.plan.findings.python.excerpts import MOST_EXCERPTS, excerpt_of
from topstitch.plan.findings.python.interface import ChangedNames, changed_names
from topstitch.plan.findings.python.modules import (
    Module,
    Modules,
    UnreadLayersError,
    dotted_name,
    top_of,
)
from topstitch.plan.findings.python.needed import needed_modules
from topstitch.plan.findings.python.operators import MissingOperators
from topstitch.plan.findings.python.outline import SourceSection
from topstitch.plan.findings.python.overrides import Contracts
from topstitch.plan.findings.python.scope import AnalysisScope
from topstitch.plan.findings.python.side import Side, Subject
from topstitch.plan.findings.python.sources import Sources
from topstitch.plan.findings.python.undefined import UndefinedMembers
from topstitch.plan.findings.python.users import DependentModule, users_of
from topstitch.plan.findings.python.verdicts import Verdicts
from topstitch.plan.patching import PatchedImage


def python_fit(patched: PatchedImage, paths: Sequence[str]) -> PythonFit:
    """Check the Python files that the patches write or remove, and the code that uses them.

    It starts on the top layers, and starts again on all layers if the answer depends on them.
    """
    try:
        try:
            return _fit(AnalysisScope.of(patched, paths))
        except UnreadLayersError:
            return _fit(AnalysisScope.of(patched, paths, all_layers=True))
    except AnalyserError as error:
        return PythonFit([], [(path, f"its Python, because {error}") for path in paths])


def _fit(scope: AnalysisScope) -> PythonFit:
    """Run every Python check on the changed files, within the layers of one scope."""
    old_modules, modules = scope.modules(scope.before), scope.modules(scope.after)
    pairs = [_pair(scope, old_modules, modules, path, at) for at, path in enumerate(scope.roots)]
    changes = {new.name: _changes(old, new) for old, new in pairs}
    tops = frozenset(map(top_of, changes))
    was, now = (Definitions(each, Sources(each, tops)) for each in (old_modules, modules))

    users = [*users_of(changes, now.sources), *_callers_in_bases(now, pairs, changes)]
    using: defaultdict[str, set[SourceSection]] = defaultdict(set)
    for user in users:
        using[user.module.name].update(user.sections)
    patched = [
        (_subject(old, new, using[old.name]), _subject(new, old, using[new.name]))
        for old, new in pairs
    ]
    given: dict[str, Module] = {}
    for _, new in patched:
        given |= needed_modules(modules, new.module, new.sections)
    untouched, left_out = _untouched(modules, users, changes, given)
    given = {name: module for name, module in given.items() if name not in changes}
    before = Side(
        was, [*untouched, *(old for old, _ in patched)], given, scope.python_version_to_check
    )
    after = Side(
        now, [*untouched, *(new for _, new in patched)], given, scope.python_version_to_check
    )

    old_by_name = {old.name: old for old, _ in pairs}
    removed = {name for names in changes.values() for _, name in names.removed}
    methods = {name for names in changes.values() for name in names.of_classes}
    with closing(before), closing(after):
        after.start(after.subjects)
        contracts = Contracts(was, after, [(old.module, new) for old, new in patched])
        broken = [*contracts.broken_by_definitions()]
        of_new_code: list[Check] = [
            contracts.check,
            UndefinedMembers(after, old_by_name, removed).check,
            MissingOperators(after, old_by_name).check,
        ]
        fit = compare(before, after, Verdicts(scope, after, changes, tops), methods, of_new_code)
    fit.findings += broken

    for path in (old.path for old, new in pairs if changes[new.name] and old.path):
        if not now.sources.is_whole_image:
            fit.not_judged.append((path, "users of the changed names in unrelated packages"))
        if left_out:
            fit.not_judged.append((path, f"the last {left_out} users of the changed names"))
    if scope.version not in VERSIONS and scope.whole is None:
        what = "whether the image's Python is new enough, since its version is unknown"
        fit.not_judged += [(path, what) for path in scope.roots]
    return fit


def _pair(
    scope: AnalysisScope, old: Modules, new: Modules, path: str, at: int
) -> tuple[Module, Module]:
    """A changed file as a module, before and after. A file no import finds gets a dummy name."""
    name = dotted_name(path, scope.roots[path])
    found = [module for each in (old, new) if (module := each.find(name)) and module.path == path]
    name, folders = (name, found[0].folders) if found else (f"_script_{at}", ())

    def module_in(files: FileView) -> Module:
        """Return the module as these files have it, with no path if it is absent."""
        return Module(name, files, path if files.entry(path) else None, folders)

    return module_in(scope.before), module_in(scope.after)


def _changes(old: Module, new: Module) -> ChangedNames:
    """Return the names that a patch removes or alters in a module. A new module has none."""
    if old.path is None or old.name.startswith("_script_"):
        return ChangedNames()
    return changed_names(old, new) if new.path else ChangedNames(frozenset([""]))


def _subject(module: Module, other: Module, using: set[SourceSection]) -> Subject:
    """A patched module on one side, with the sections that differ or that use a changed name."""
    differing = module.outline.sections_not_in(other.outline)
    using = using.difference(differing)
    unchanged = [each for each in module.outline.sections if each in using]
    return Subject(module, [*differing, *unchanged])


def _callers_in_bases(
    now: Definitions, pairs: list[tuple[Module, Module]], changes: Mapping[str, ChangedNames]
) -> Iterator[DependentModule]:
    """Base classes in other packages, such as a plug-in's host, that call a changed method."""
    for _, module in pairs:
        names = changes[module.name].of_classes
        for owner in classes_of(module):
            calls = [f"self.{name}(" for name in names & owner.members]
            for base in filter(None, now.lineage(owner) if calls else ()):
                own = (each for each in base.module.outline.sections if each.owner == base.name)
                using = [each for each in own if any(call in each.text for call in calls)]
                if using and base.module.top not in now.sources.tops:
                    yield DependentModule(base.module, using, is_importer=True)


def _untouched(
    modules: Modules,
    users: list[DependentModule],
    changes: Mapping[str, ChangedNames],
    given: dict[str, Module],
) -> tuple[list[Subject], int]:
    """Excerpts of the users that no patch touches, and how many were left out.

    The modules that they need are added to `given`.
    """
    others = list({it.module.name: it for it in users if it.module.name not in changes}.values())
    subjects, size = list[Subject](), 0
    for number, user in enumerate(others):
        if size > MOST_EXCERPTS:
            return subjects, len(others) - number
        excerpt = excerpt_of(user.module, user.sections)
        size += len(excerpt.source)
        needed = needed_modules(modules, excerpt, user.sections)
        # Most files that say `.load_weights` mean another class's, and never lead to this one.
        if user.is_importer or needed.keys() & changes.keys():
            given |= needed
        subjects.append(Subject(excerpt, user.sections))
    return subjects, 0
