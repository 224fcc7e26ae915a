"""What Python's imports say about a mixed image: which files go together, and if it can load."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

from topstitch.bisecting.packages import PackageDifferences, PathPair
from topstitch.edits.outcome import Outcome, State, Target
from topstitch.files.changes import Overlay
from topstitch.files.view import FileView, read_file
from topstitch.plan.findings.python.analyser import AnalyserError
from topstitch.plan.findings.python.modules import dotted_name
from topstitch.plan.findings.python.outline import ImportSource, ModuleOutline, has_word
from topstitch.plan.findings.python.packages import changed_packages, package_findings
from topstitch.plan.findings.python.patches import python_fit
from topstitch.plan.findings.python.scope import AnalysisScope
from topstitch.plan.patching import PatchedImage
from topstitch.python_env.server_entry import SERVER_MODULES, EntryKind
from topstitch.results.findings import Finding, FindingKind
from topstitch.syntax.python import broken_syntax

# Judging more files than this takes longer than most tests.
_MOST_FILES_JUDGED = 30


def import_needs(
    differences: PackageDifferences, files: Mapping[str, PathPair]
) -> Iterator[tuple[str, str]]:
    """Yield pairs of files where, by their imports, reverting the first needs the second too.

    `files` are by their names from the package, such as vllm/envs.py.
    """
    modules = {dotted_name(f"/{name}", "/"): name for name in files if name.endswith(".py")}
    views = differences.good.files, differences.bad.files

    @cache
    def source(name: str, side: int) -> str | None:
        data = read_file(views[side], files[name][side])
        return None if data is None else data.decode(errors="replace")

    def has(name: str, member: str | None, side: int) -> bool:
        """Whether a file exists in the good (0) or bad (1) image, and mentions `member`."""
        text = source(name, side)
        return text is not None and (member in (None, "*") or has_word(text, str(member)))

    for user in modules.values():
        package = posixpath.dirname(user).replace("/", ".")
        for side in (0, 1):
            for module, member in _needed_at_load(source(user, side) or "", package):
                name = modules.get(module)
                if name and has(name, member, side) and not has(name, member, 1 - side):
                    yield (name, user) if side else (user, name)


def files_objection(differences: PackageDifferences, changed: Overlay) -> str | None:
    """Return an error that would stop the server loading with these changed files, or None."""
    paths = [path for path in changed.changes if path.endswith(".py")]
    if not (paths and len(paths) <= _MOST_FILES_JUDGED and differences.server_package):
        return None
    for path in paths:
        old, new = (read_file(files, path) or b"" for files in (changed.base, changed))
        if (fault := broken_syntax(path, old, new)) and path in _loaded_at_start(
            differences, changed
        ):
            return f"{path}: {fault}"
    above = posixpath.dirname(differences.server_folders[1])
    targets = tuple(Target(posixpath.relpath(path, above), path) for path in paths)
    outcome = Outcome(State.APPLIED, (), targets, changed.changes)
    fit = python_fit(PatchedImage(differences.bad.prepared, changed, (outcome,)), paths)
    return _fatal(fit.findings, differences, changed)


def packages_objection(differences: PackageDifferences, changed: Overlay) -> str | None:
    """Return an error that would stop the server loading with these changed packages, or None."""
    image = replace(differences.bad.prepared, files=changed)
    if differences.server_package and (tops := changed_packages(image, changed.base, changed)):
        with suppress(AnalyserError):
            return _fatal(package_findings(image, tops), differences, changed)
    return None


def _fatal(findings: list[Finding], differences: PackageDifferences, files: Overlay) -> str | None:
    """Return the first finding that would stop an import during the server's start, or None.

    Other errors lie in code that the test may never run, and must not hide the culprit.
    """
    loaded = cache(partial(_loaded_at_start, differences, files))
    for finding in findings:
        if not (finding.is_error and finding.file):
            continue
        lines = (read_file(files, finding.file) or b"").splitlines()[: finding.line or 1]
        statement = next((line for line in reversed(lines) if line[:1].strip()), b"")
        is_import = statement.startswith((b"from ", b"import "))
        is_fatal = finding.kind is FindingKind.SYNTAX or (
            finding.kind is FindingKind.UNRESOLVED_IMPORT and is_import
        )
        if is_fatal and finding.file in loaded():
            return str(finding)
    return None


def _loaded_at_start(differences: PackageDifferences, files: FileView) -> set[str]:
    """The paths of the server's own modules that it always imports."""
    package, entry = differences.server_package, differences.entry
    modules = AnalysisScope.of_image(differences.bad.prepared, files, files).modules(files)
    pending = [
        package,
        (entry.module if entry else None) or package,
        *SERVER_MODULES.get(package, ()),
    ]
    if entry and entry.kind is EntryKind.MODULE:
        pending.append(f"{entry.module}.__main__")
    seen, paths = set[str](), set[str]()
    while pending:
        name = pending.pop()
        if name in seen or name.partition(".")[0] != package:
            continue
        seen.add(name)
        if module := modules.find(name):
            paths.add(module.path or "")
            pending.append(name.rpartition(".")[0])
            for each in _imports_at_load(module.source, module.package):
                pending += [each.module, f"{each.module}.{each.member or ''}"]
    return paths


def _imports_at_load(source: str, package: str) -> Iterator[ImportSource]:
    """Yield a module's top-level imports that are under no function, condition or `try`."""
    outline = ModuleOutline(source, package)
    for section in outline.sections:
        if section.text.startswith(("from ", "import ")):
            yield from (imported for _, imported in outline.imports_in(section.text))
            # The outline gives only the name that `import a.b` binds.
            yield from map(ImportSource, re.findall(r"(?m)^import +(\w+\.[\w.]+)", section.text))


def _needed_at_load(source: str, package: str) -> Iterator[tuple[str, str | None]]:
    """Yield each module and member that a file may need, since `from a import b` can mean a.b."""
    for each in _imports_at_load(source, package):
        yield each.module, each.member
        yield f"{each.module}.{each.member}", None
