"""The test that every image gets: a container really holds, and would import, what was built."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.resources import files as package_files

from topstitch.edits.outcome import Target
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import Kind
from topstitch.python_env.launch import Launch
from topstitch.python_env.locate import PythonEnvironment
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.runners.container import FILES_FOLDER, ContainerSpec
from topstitch.smoke.commands import run_command
from topstitch.smoke.staging import StagedImage

NAME = "patched files are live"
_TIMEOUT = 120


def check_live(
    staged: StagedImage,
    python: PythonEnvironment,
    files: Overlay,
    targets: Sequence[Target],
    versions: Mapping[str, str | None],
) -> TestResult:
    """`versions` are those of the distributions that were changed; None for one that is gone."""
    plain = {t.path: _hash(files, t.path) for t in targets if t.name.startswith("/")}
    # Packages are changed only where the image leaves no doubt about its one interpreter.
    only = python.interpreter.path if versions and python.interpreter else None
    by_python: dict[str, list[Target]] = {only: []} if only else {}
    for target in targets:
        if not target.name.startswith("/"):
            package = python.package(target.name.partition("/")[0])
            command = only or (package.python if package else staged.python)
            by_python.setdefault(command, []).append(target)
    if plain or not by_python:
        found = staged.runner.file_hashes(staged.image_id, list(plain))
        wrong = [path for path, hashed in plain.items() if found[path] != hashed]
        if wrong:
            return TestResult(NAME, TestOutcome.FAILED, f"not as patched: {', '.join(wrong)}")
    result = TestResult(NAME, TestOutcome.PASSED)
    for command, imported in by_python.items():
        request = {
            "files": [(t.name, _hash(files, t.path), t.path in files.changes) for t in imported],
            "versions": versions,
        }
        result = _probe(staged, command, python.launch, request)
        if result.outcome is not TestOutcome.PASSED:
            break
    return result


def _probe(
    staged: StagedImage, python: str, launch: Launch, request: Mapping[str, object]
) -> TestResult:
    """Start Python as the server's command would, and let it say what it finds."""
    options = [f"-B{launch.flags}"]
    how = {"program": None if launch.python else launch.program, "options": options}
    files = {
        "probe.py": package_files("topstitch.smoke").joinpath("import_probe.py").read_bytes(),
        "request.json": json.dumps(
            {**request, **how, "first_folders": launch.first_folders}
        ).encode(),
    }
    env = dict(launch.env)
    if launch.python_path:
        env["PYTHONPATH"] = ":".join(launch.python_path)
    python = launch.absolute(python) if "/" in python else python
    command = [python, *options, *(f"{FILES_FOLDER}/{name}" for name in files)]
    spec = ContainerSpec(staged.image_id, command, env=env, files=files)
    result = run_command(NAME, spec, staged, _TIMEOUT)
    if result.outcome is TestOutcome.FAILED and result.log.strip():
        return replace(result, reason=result.log.strip().splitlines()[-1])
    return result


def _hash(files: Overlay, path: str) -> str | None:
    """None for what is gone, and empty for what is not a regular file."""
    entry = files.entry(path)
    if entry is None or entry.kind is not Kind.FILE:
        return "" if entry else None
    change, hashed = files.changes.get(path), hashlib.sha256()
    for chunk in change.chunks() if isinstance(change, Write) else [files.read(path)]:
        hashed.update(chunk)
    return hashed.hexdigest()
