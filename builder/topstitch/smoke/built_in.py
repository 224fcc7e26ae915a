"""The test that every image gets: a container holds what was built, and its Python imports it."""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.resources import files as package_files

from topstitch.container import FILES_FOLDER
from topstitch.edits.outcome import Target
from topstitch.errors import InputError
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import Kind
from topstitch.plan.patching import Patched
from topstitch.python_env.locate import PythonEnvironment
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.smoke.commands import run_command, timed
from topstitch.smoke.imports import (
    ImportVerdict,
    judge_imports,
    listed,
    module_name,
    modules_for_the_base,
    read_report,
)
from topstitch.smoke.staging import StagedImage

# A first import of PyTorch from a cold disk takes a minute.
MODULE_SECONDS = 180.0
_ALL_MODULES_SECONDS = 600
_HASHING_SECONDS = 120
_IN_SITE_FOLDER = re.compile(r".*/(?:site|dist)-packages/(.+)")


@dataclass(frozen=True)
class _Probe:
    """What to ask one of the image's interpreters."""

    python: str | None  # None for the one that the server's command starts.
    files: list[tuple[str, str | None, bool]]  # Name, hash, and whether it was changed.
    modules: list[str]


class BuiltInTest:
    """Reads the image's files when it is made, so that it can then run on any thread."""

    def __init__(self, patched: Patched, accepted: Collection[Target] = ()):
        """A module among `accepted` that cannot be imported gives only a warning."""
        python, files, targets = patched.prepared.python, patched.files, patched.live_targets
        self._accepted = {module_name(_import_path(t, python) or "") for t in accepted}
        self._launch = python.launch
        self._versions = patched.prepared.versions
        self._plain = {t.path: _hash(files, t.path) for t in targets if t.name.startswith("/")}
        self._probes = _probes(python, files, targets, bool(self._versions))
        self._compared = [
            *(["the patched files' hashes"] if patched.targets else []),
            *(["the changed packages' versions"] if self._versions else []),
        ]
        self.name = "patched files are live" if self._compared else "a container can be created"

    def run(self, staged: StagedImage, base: Callable[[], StagedImage]) -> TestResult:
        return timed(self.name, staged, lambda: self._run(staged, base))

    def _run(self, staged: StagedImage, base: Callable[[], StagedImage]) -> TestResult:
        if self._plain or not self._probes:
            found = staged.runner.file_hashes(staged.image_id, list(self._plain))
            if wrong := [path for path, hashed in self._plain.items() if found[path] != hashed]:
                reason = f"not as patched: {', '.join(wrong)}"
                return TestResult(self.name, TestOutcome.FAILED, reason)
        result, verdict = TestResult(self.name, TestOutcome.PASSED), ImportVerdict()
        for probe in self._probes:
            result = self._ask(staged, probe, self._versions)
            if result.outcome is not TestOutcome.PASSED:
                return result
            after, before = read_report(result.log), {}
            if any(after.values()):
                on_base = self._ask(
                    base(), _Probe(probe.python, [], modules_for_the_base(after)), {}
                )
                if on_base.outcome is TestOutcome.SKIPPED:
                    return replace(on_base, reason=f"on the base: {on_base.reason}")
                before = dict(read_report(on_base.log))
            verdict += judge_imports(probe.modules, after, before)
        return self._judged(result, verdict)

    def _judged(self, result: TestResult, verdict: ImportVerdict) -> TestResult:
        log = "\n".join(dict.fromkeys(failure.traceback for _, failure in verdict.broken))
        if any(module not in self._accepted for module, _ in verdict.broken):
            reason = "\n".join(verdict.failure_lines)
            return replace(result, outcome=TestOutcome.FAILED, reason=reason, log=log)
        imported = [f"imported {listed(verdict.imported)}"] if verdict.imported else []
        counts = {
            "imported": verdict.imported,
            "could not judge the import of": verdict.not_judged,
            "could not import": verdict.broken,
        }
        how = [
            f"compared {' and '.join(self._compared)} in a container"
            if self._compared
            else "created a container and ran nothing, as no patch or package was there to check",
            *(f"{did} {_count(len(modules))}" for did, modules in counts.items() if modules),
        ]
        return replace(
            result,
            reason="\n".join([*imported, *verdict.not_judged_lines]),
            log=log,
            how="; ".join(how),
            warnings=tuple(verdict.failure_lines),
        )

    def _ask(
        self, staged: StagedImage, probe: _Probe, versions: Mapping[str, str | None]
    ) -> TestResult:
        """Start Python as the server's command would, and let it say what it finds."""
        launch = self._launch
        options = [f"-B{launch.flags}"]
        request = {
            "files": probe.files,
            "versions": versions,
            "imports": [probe.modules, MODULE_SECONDS, _ALL_MODULES_SECONDS],
            "program": None if launch.python else launch.program,
            "options": options,
            "first_folders": launch.first_folders,
        }
        programs = package_files("topstitch.smoke")
        files = {
            "probe.py": programs.joinpath("import_probe.py").read_bytes(),
            "import_worker.py": programs.joinpath("import_worker.py").read_bytes(),
            "request.json": json.dumps(request).encode(),
        }
        env = dict(launch.env)
        if launch.python_path:
            env["PYTHONPATH"] = ":".join(launch.python_path)
        python = probe.python or staged.python
        python = launch.absolute(python) if "/" in python else python
        command = [python, *options, f"{FILES_FOLDER}/probe.py", f"{FILES_FOLDER}/request.json"]
        spec = replace(staged.spec, entrypoint=command, env=env, files=files, network=False)
        seconds = _HASHING_SECONDS + _ALL_MODULES_SECONDS + MODULE_SECONDS
        result = run_command(self.name, spec, staged, seconds)
        if result.outcome is TestOutcome.FAILED and result.log.strip():
            return replace(result, reason=result.log.strip().splitlines()[-1])
        return result


def _probes(
    python: PythonEnvironment, files: Overlay, targets: Sequence[Target], has_packages: bool
) -> list[_Probe]:
    # Packages are changed only where the image leaves no doubt about its one interpreter.
    only = python.interpreter.path if has_packages and python.interpreter else None
    probes: dict[str | None, _Probe] = {only: _Probe(only, [], [])} if only else {}
    for target in targets:
        if (name := _import_path(target, python)) is None:
            continue
        package = python.package(name.partition("/")[0])
        command = only or (package.python if package else None)
        probe = probes.setdefault(command, _Probe(command, [], []))
        hashed = _hash(files, target.path)
        if name == target.name:
            probe.files.append((name, hashed, target.path in files.changes))
        if hashed is not None and (module := module_name(name)):
            probe.modules.append(module)
    return list(probes.values())


def _import_path(target: Target, python: PythonEnvironment) -> str | None:
    """The path from its package; for an absolute one, only if it is in the live copy."""
    if not target.name.startswith("/"):
        return target.name
    inside = _IN_SITE_FOLDER.fullmatch(target.path)
    with suppress(InputError):
        if inside and module_name(inside[1]) and python.locate(inside[1]) == target.path:
            return inside[1] if python.interpreter else None
    return None


def _count(modules: int) -> str:
    return "1 module" if modules == 1 else f"{modules} modules"


def _hash(files: Overlay, path: str) -> str | None:
    """None for what is gone, and empty for what is not a regular file."""
    entry = files.entry(path)
    if entry is None or entry.kind is not Kind.FILE:
        return "" if entry else None
    change, hashed = files.changes.get(path), hashlib.sha256()
    for chunk in change.chunks() if isinstance(change, Write) else [files.read(path)]:
        hashed.update(chunk)
    return hashed.hexdigest()
