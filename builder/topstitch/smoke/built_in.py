"""The test that every image gets: a container holds what was built, and its server imports."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, replace

from topstitch.container import Placement
from topstitch.edits.outcome import Target
from topstitch.errors import InputError, abridged
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import FileView, Kind
from topstitch.oci.derive import with_config
from topstitch.plan.assembly import config_changes
from topstitch.plan.patching import PatchedImage
from topstitch.plan.plan import Plan
from topstitch.python_env.locate import PythonEnvironment
from topstitch.python_env.server_entry import SERVER_MODULES, ServerEntry
from topstitch.python_env.startup import StandIn
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.smoke.commands import timed
from topstitch.smoke.images import Images
from topstitch.smoke.imports import ImportFailure, ImportVerdict, module_name
from topstitch.smoke.probing import Request
from topstitch.smoke.start_test import StartTest
from topstitch.smoke.starts import PROBE_ARGUMENTS, ImageFiles, plain_start, server_starts

# In `allow`, for modules that can be imported only where the server runs.
ALLOW_IMPORT_FAILURE = "import-failure"
_IN_SITE_FOLDER = re.compile(r".*/(?:site|dist)-packages/(.+)")
_NEEDS_A_GPU = (
    f"if it is meant to need a GPU as it is imported, write `allow: {ALLOW_IMPORT_FAILURE}`"
)


@dataclass(frozen=True)
class _Changed:
    """What one of the image's interpreters must find and import."""

    files: list[tuple[str, str | None, bool]]
    modules: list[str]


class BuiltInTest:
    """Checks in a container that the patched files are the ones in use, and that they import.

    It reads the image's files when it is created, so that it can then run on any thread.
    """

    def __init__(self, plan: Plan, patched: PatchedImage, finished: FileView):
        """`finished` holds the files after the last `run` step."""
        python, files, targets = patched.prepared.python, patched.files, patched.live_targets
        self._accepts_all = ALLOW_IMPORT_FAILURE in plan.recipe.keys.allow
        self._accepted = {
            module_name(_import_path(target, python) or "")
            for patch, outcome in zip(plan.patches, patched.outcomes, strict=True)
            for target in outcome.targets
            if ALLOW_IMPORT_FAILURE in patch.allow
        }
        self._plain = {t.path: _hash(files, t.path) for t in targets if t.name.startswith("/")}
        self._starts = _start_tests(plan, patched, finished)
        self._modules = [name for each in self._starts for name in each.request.modules or ()]
        self._compared = [
            *(["the patched files' hashes"] if patched.targets else []),
            *(["the changed packages' versions"] if patched.prepared.versions else []),
        ]
        self.name = "patched files are live" if self._compared else "a container can be created"

    def run(self, images: Images) -> TestResult:
        """Run the built-in test on the patched image, and return its timed result."""
        return timed(self.name, images.patched, lambda: self._run(images))

    def _run(self, images: Images) -> TestResult:
        """Check the plain files' hashes, and probe each way of starting the server."""
        staged = images.patched
        if self._plain or not self._starts:
            found = staged.runner.file_hashes(staged.image_id, list(self._plain))
            if wrong := [path for path, hashed in self._plain.items() if found[path] != hashed]:
                reason = f"not as patched: {', '.join(wrong)}"
                return TestResult(self.name, TestOutcome.FAILED, reason)
        verdict, place = ImportVerdict(), Placement()
        notes: list[str] = []
        for start in self._starts:
            outcome = start.run(images)
            report, place = outcome.report, outcome.report.place
            if report.problem:
                failed = TestResult(self.name, TestOutcome.FAILED, report.problem, report.log)
                return replace(failed, node=place.node)
            verdict, notes = verdict + outcome.verdict, [*notes, *outcome.notes]
        return replace(self._result_of(verdict, list(dict.fromkeys(notes))), node=place.node)

    def _result_of(self, verdict: ImportVerdict, notes: list[str]) -> TestResult:
        """The test's result for the imports. A broken import fails it, unless it is allowed."""
        log = "\n".join(dict.fromkeys(failure.traceback for _, failure in verdict.broken))
        if refused := [failure for name, failure in verdict.broken if self._blocks(name, failure)]:
            remedy = [_NEEDS_A_GPU] if any(failure.lacks_driver for failure in refused) else []
            reason = "\n".join([*verdict.failure_lines, *remedy])
            return TestResult(self.name, TestOutcome.FAILED, reason, log)
        changed = [name for name in verdict.imported if name in self._modules]
        server = [name for name in verdict.imported if name not in self._modules]
        lines = [f"imported {abridged(names)}" for names in (changed, server) if names]
        if self._modules and not changed:
            lines.insert(0, "no patched module could be imported, so only the files were compared")
        reason = "\n".join([*lines, *notes, *verdict.not_judged_lines])
        result = TestResult(self.name, TestOutcome.PASSED, reason, log, how=self._how(verdict))
        return replace(result, warnings=tuple(verdict.failure_lines))

    def _blocks(self, name: str, failure: ImportFailure) -> bool:
        """Whether a failed import fails the test, since no `allow: import-failure` covers it."""
        return not self._accepts_all and self._accepted.isdisjoint([name, *failure.through])

    def _how(self, verdict: ImportVerdict) -> str:
        """Describe what the test did, for the attestation."""
        counts = {
            "imported": verdict.imported,
            "could not judge the import of": verdict.not_judged,
            "could not import": verdict.broken,
        }
        if self._compared:
            first = f"compared {' and '.join(self._compared)} in a container"
        elif self._starts:
            first = "started the server's Python in a container"
        else:
            first = "created a container and ran nothing, as no patch or package was there to check"
        return "; ".join(
            [first, *(f"{did} {_count(len(names))}" for did, names in counts.items() if names)]
        )


def _start_tests(plan: Plan, patched: PatchedImage, finished: FileView) -> list[StartTest]:
    """One test for each way of starting the server, and each other interpreter with changes.

    The server's first start imports the changed modules, and its other starts import only their own
    server. The list is empty if there is nothing to check.
    """
    keys, prepared = plan.recipe.keys, patched.prepared
    changed = _changed_by_python(patched)
    first, *others = changed or [None]
    stand_in = StandIn(PROBE_ARGUMENTS, keys.python or first or "python3", bool(keys.python))
    image = with_config(prepared.image, config_changes(plan.recipe, {}))
    starts = server_starts(
        ImageFiles(image, finished),
        ImageFiles(prepared.image, prepared.vendor_files),
        keys.profiles.values(),
        stand_in,
    )
    has_steps = bool(keys.early_steps or keys.late_steps)
    if not (changed or starts[0].entry or (has_steps and prepared.python.interpreter)):
        return []
    paths = [target.path for target in patched.targets]
    shared = Request(paths=paths, modules=(), keep_python=stand_in.is_forced)
    requests = [
        replace(shared, files=each.files, modules=each.modules, versions=prepared.versions)
        for each in changed.values()
    ] or [shared]
    lesser = replace(shared, files=requests[0].files, must_find=False)
    pairs = [
        (starts[0], requests[0]),
        *((start, lesser) for start in starts[1:]),
        *zip((plain_start(image.config, str(it)) for it in others), requests[1:], strict=True),
    ]
    changes_packages = has_steps or bool(prepared.packages)
    asks_steps = bool(keys.early_steps) and not (keys.install or keys.uninstall)
    installed = {module_name(each.name) for each in prepared.package_modules}
    return [
        StartTest(
            start, _with_servers(request, start.entry, changes_packages), asks_steps, installed
        )
        for start, request in pairs
    ]


def _with_servers(request: Request, entry: ServerEntry | None, changes_packages: bool) -> Request:
    """Add the main modules of vLLM or SGLang to a request.

    If the image's entry is not known, only servers that the recipe may have changed are added.
    """
    package = entry.package if entry else None
    patched = {module.partition(".")[0] for module in request.modules or ()}
    names = [name for name in SERVER_MODULES if entry or changes_packages or name in patched]
    servers = {
        name: SERVER_MODULES[name] for name in names if package == name or package not in names
    }
    return replace(request, package=package, servers=servers)


def _changed_by_python(patched: PatchedImage) -> dict[str | None, _Changed]:
    """Group the changed files and modules by the interpreter that imports them.

    The key is the interpreter's command, or None for the one that the server starts.
    """
    python, files = patched.prepared.python, patched.files
    # Packages are changed only where the image leaves no doubt about its one interpreter.
    only = python.interpreter.path if patched.prepared.versions and python.interpreter else None
    by_python: dict[str | None, _Changed] = {only: _Changed([], [])} if only else {}
    for target in patched.live_targets:
        if (name := _import_path(target, python)) is None:
            continue
        package = python.package(name.partition("/")[0])
        command = only or (package.python if package else None)
        changed = by_python.setdefault(command, _Changed([], []))
        hashed = _hash(files, target.path)
        if name == target.name:
            changed.files.append((name, hashed, target.path in files.changes))
        if hashed is not None and (module := module_name(name)):
            changed.modules.append(module)
    return by_python


def _import_path(target: Target, python: PythonEnvironment) -> str | None:
    """A target's path starting at its top-level package, such as "vllm/config.py".

    A target given by absolute path has one only if it lies in the copy that Python imports.
    """
    if not target.name.startswith("/"):
        return target.name
    inside = _IN_SITE_FOLDER.fullmatch(target.path)
    with suppress(InputError):
        if inside and module_name(inside[1]) and python.locate(inside[1]) == target.path:
            return inside[1] if python.interpreter else None
    return None


def _count(modules: int) -> str:
    """Return "1 module" or "N modules"."""
    return "1 module" if modules == 1 else f"{modules} modules"


def _hash(files: Overlay, path: str) -> str | None:
    """A file's SHA-256 in hex. None if it is absent, and "" if it is not a regular file."""
    entry = files.entry(path)
    if entry is None or entry.kind is not Kind.FILE:
        return "" if entry else None
    change, hashed = files.changes.get(path), hashlib.sha256()
    for chunk in change.chunks() if isinstance(change, Write) else [files.read(path)]:
        hashed.update(chunk)
    return hashed.hexdigest()
