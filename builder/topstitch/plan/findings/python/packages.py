"""Whether the image's code still fits the packages that a recipe installs, removes or edits."""

import re
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import cache

from topstitch.files.changes import Overlay
from topstitch.files.view import FileView, read_file
from topstitch.layers.view import LayeredView
from topstitch.plan.findings.python.comparison import compare
from topstitch.plan.findings.python.definitions import Definition, Definitions
from topstitch.plan.findings.python.excerpts import MOST_EXCERPTS, excerpt_of
from topstitch.plan.findings.python.guards import Surroundings, guards_of
from topstitch.plan.findings.python.lazy_names import lazy_names
from topstitch.plan.findings.python.modules import Module, top_of
from topstitch.plan.findings.python.needed import needed_modules
from topstitch.plan.findings.python.outline import SourceSection, chains, has_word
from topstitch.plan.findings.python.reach import Reachability, imports_of
from topstitch.plan.findings.python.scope import AnalysisScope
from topstitch.plan.findings.python.side import Side, Subject
from topstitch.plan.findings.python.sources import Sources
from topstitch.plan.findings.python.verdicts import Verdicts
from topstitch.plan.patching import PreparedImage
from topstitch.python_env.server_entry import SERVER_MODULES
from topstitch.python_env.startup import server_entry
from topstitch.results.findings import Finding, FindingKind, Severity


def changed_packages(image: PreparedImage, before: FileView, after: FileView) -> set[str]:
    """The top-level packages whose Python the further layers of `after` change or remove."""
    if after is before:
        return set()
    scopes = [AnalysisScope.of_image(image, files, files) for files in (before, after)]
    was, now = (Sources(each.modules(each.after), ()) for each in scopes)
    written = _further_layers(before, after)
    folders = {folder for each in scopes for folder in each.hooks.folders}
    touched = {name.removesuffix(".py") for folder in folders for name in written.names(folder)}
    touched |= set(was.all_tops) - set(now.all_tops)

    def is_changed(top: str) -> bool:
        """Whether a top-level package has other files, or other content, than before."""
        old, new = dict(was.files_of(top)), dict(now.files_of(top))
        rewritten = (path for path in new.values() if written.entry(path))
        return old != new or any(read_file(before, it) != after.read(it) for it in rewritten)

    return set(filter(is_changed, touched & set(was.all_tops)))


def package_findings(image: PreparedImage, changed: set[str]) -> list[Finding]:
    """What is newly wrong in the users of these packages, in the finished image."""
    scope = AnalysisScope.of_image(image, image.vendor_files, image.files)
    old_modules = AnalysisScope.of_image(image, scope.before, scope.before).modules(scope.before)
    modules = scope.modules(scope.after)
    servers = _servers(image, scope)
    was, now = (Definitions(it, Sources(it, changed, servers)) for it in (old_modules, modules))

    @cache
    def differs(chain: str) -> bool:
        """Whether a dotted name in a changed package means something else than before."""
        return top_of(chain) in changed and _meaning(was, chain) != _meaning(now, chain)

    using = ((user, _sections_using(user, differs)) for user in _importers(was, now, changed))
    users = sorted((it for it in using if it[1]), key=lambda it: it[0].top not in servers)
    subjects: list[tuple[Subject, Subject]] = []
    old_given, given, size = dict[str, Module](), dict[str, Module](), 0
    for user, sections in users:
        if size > MOST_EXCERPTS:
            break
        old = new = Subject(excerpt_of(user, sections), sections)
        earlier = old_modules.find(user.name)
        if earlier is None or earlier.source != user.source:  # A patch has changed it too.
            own = _sections_using(earlier, differs) if earlier else []
            old = Subject(excerpt_of(earlier, own) if earlier else replace(user, path=None), own)
        size += len(new.module.source)
        old_given |= needed_modules(old_modules, old.module, old.sections)
        given |= needed_modules(modules, new.module, sections)
        subjects.append((old, new))
    before = Side(was, [old for old, _ in subjects], old_given, scope.python_version_to_check)
    after = Side(now, [new for _, new in subjects], given, scope.python_version_to_check)

    with closing(before), closing(after):
        found = compare(before, after, Verdicts(scope, after, {}, frozenset(changed))).findings
    by_path, certainty = {user.path: user for user, _ in users}, _Certainty(now, servers)
    findings = [
        each
        if each.is_error and not image.lacks_run_steps and certainty.fails(by_path[each.file], each)
        else each.as_warning()
        for each in found
    ]
    if left_out := len(users) - len(subjects):
        message = f"the last {left_out} users of the changed packages were not judged"
        findings.append(Finding(Severity.WARNING, FindingKind.BAD_CALL, None, None, message))
    return findings


def _further_layers(before: FileView, after: FileView) -> FileView:
    """What `after` adds to `before`, as a view of its own."""
    views = list(after.top_views())
    if count := len(views) - sum(1 for _ in before.top_views()):
        return views[count - 1]
    written = Overlay(LayeredView([]))
    written.merge(after.changes if isinstance(after, Overlay) else {})
    return written


def _servers(image: PreparedImage, scope: AnalysisScope) -> set[str]:
    """The packages of the server's own code, as far as the image tells."""
    entry = server_entry(image.files, image.image.config)
    modules, leading = scope.modules(scope.after), image.python.launch.leading_folders
    own = {
        name.removesuffix(".py") for it in leading if it != "/" for name in image.files.names(it)
    }
    named = {*SERVER_MODULES, entry.package if entry else None}
    found = filter(None, map(modules.find, filter(None, own | named)))
    return {each.name for each in found if each.path or each.name in named}


def _importers(was: Definitions, now: Definitions, changed: set[str]) -> list[Module]:
    """The modules that import a changed package, except those in a newly installed release."""
    imports = r"^[ \t]*(?:from|import) +(?:[\w.]+, *)*{}\b"
    names = {it.name for top in changed for it in now.sources.matching(top, imports.format(top))}
    # A new release of a package fits itself; one file that a step edits may not.
    replaced = {top for top in changed if _release(was, top) != _release(now, top)}
    return now.sources.found(name for name in names if top_of(name) not in replaced)


def _release(definitions: Definitions, top: str) -> set[str]:
    """The names of the `dist-info` folders that are named after a package."""
    files, folders = definitions.modules.files, definitions.modules.hooks.folders
    names = (name for folder in folders for name in files.names(folder))
    return {name for name in names if re.fullmatch(rf"(?i){top}(?:_\w+)?-.*\.dist-info", name)}


def _sections_using(user: Module, differs: Callable[[str], bool]) -> list[SourceSection]:
    """A module's sections that use an imported name for whose full dotted form `differs` holds."""
    imports = user.outline.imports

    def spellings(chain: str) -> list[str]:
        """Expand a dotted name through the module's imports, to each full name that it may be."""
        name, _, rest = chain.partition(".")
        origins = ([each.module, each.member, rest] for each in imports.get(name, ()))
        return [".".join(filter(None, parts)) for parts in origins]

    def names(section: SourceSection) -> Iterator[str]:
        """Yield the full dotted names that a section uses, and the modules that it imports from."""
        yield from (each for chain in chains(section.text) for each in spellings(chain))
        yield from re.findall(r"\bfrom +(\w[\w.]*) +import", section.text)

    return [each for each in user.outline.sections if any(map(differs, names(each)))]


def _meaning(definitions: Definitions, chain: str) -> object:
    """What a dotted name stands for, in a form that is equal where nothing has changed."""
    name, _, rest = chain.partition(".")
    module = definitions.modules.find(name)
    while module and rest and (inner := definitions.modules.find(f"{module.name}.{top_of(rest)}")):
        module, rest = inner, rest.partition(".")[2]
    if module is None or not rest:
        return module and module.name
    member = top_of(rest)
    found = definitions.resolve(module, member)
    if not isinstance(found, Definition):
        lazy = lazy_names(module)
        is_named = member in lazy.names if lazy else has_word(module.source, member)
        return module.name, is_named or any(definitions.sources.holding(module.top, member))
    classes = filter(None, definitions.lineage(found)) if found.is_class else ()
    own = (it for each in classes for it in each.module.outline.sections if it.owner == each.name)
    return [found.section.text, *(each.text for each in own)]


class _Certainty:
    """Tells faults that the server will meet from those in code that it may never load."""

    def __init__(self, definitions: Definitions, servers: set[str]):
        self._modules, self._sources = definitions.modules, definitions.sources
        self._servers = servers
        self._on_demand = Reachability(self._sources, self._is_on_demand)

    def fails(self, user: Module, finding: Finding) -> bool:
        """Whether the server is sure to load the code that has this finding."""
        if not self._is_servers(user.top) or self._is_in_a_registry(user):
            return False
        absent = re.fullmatch(r"there is no module `([\w.]+)`", finding.message)
        if not absent or self._modules.find(top_of(absent[1])):
            return True
        # Code for an optional package is loaded only where something asks for it.
        line = user.source.split("\n")[(finding.line or 1) - 1]
        around = guards_of(user).around(finding.line or 1, len(line) - len(line.lstrip()) + 1)
        return not self._on_demand.is_behind_test(user, around)

    def _is_servers(self, top: str) -> bool:
        """Whether this is the server's package, or one that it imports."""
        if not self._servers or top in self._servers:
            return True
        importers = self._sources.matching(top, rf"^(?:from|import) +{top}\b")
        return any(each.top in self._servers for each in importers)

    def _is_in_a_registry(self, module: Module) -> bool:
        """Whether a module is loaded only by its quoted name, as vLLM loads a model's."""
        last = module.name.rpartition(".")[2]
        if module.name == module.top or any(module.name in it for it in SERVER_MODULES.values()):
            return False
        if not self._sources.matching(last, rf"""["'](?:[\w.]+\.)?{last}(?:[.:]\w+)?["']"""):
            return False
        # One model's module often builds on another's.
        siblings = module.package if module.package != module.top else None
        return all(user.package == siblings for user, _ in imports_of(module, self._sources))

    def _is_on_demand(self, module: Module, around: Surroundings) -> bool:
        """Whether code runs only on demand: in a function, under a guard, or via a registry."""
        is_guarded = around.is_conditional or around.is_caught("ImportError", "Exception", "")
        return bool(around.function) or is_guarded or self._is_in_a_registry(module)
