"""The test that every image gets: a container really holds, and would import, the patched bytes."""

import hashlib
import json
from collections.abc import Sequence
from importlib.resources import files as package_files

from topstitch.edits.outcome import Target
from topstitch.engine.containers import FILES_FOLDER, ContainerSpec, created
from topstitch.files.view import FileView, Kind
from topstitch.smoke.results import TestOutcome, TestResult
from topstitch.smoke.subject import Subject
from topstitch.smoke.trials import run_command

NAME = "patched files are live"
_TIMEOUT = 120


def check_patched_files(
    targets: Sequence[Target], files: FileView, subject: Subject, searches_workdir: bool
) -> TestResult:
    imported = {t.name: _hash(files, t.path) for t in targets if not t.name.startswith("/")}
    plain = {t.path: _hash(files, t.path) for t in targets if t.name.startswith("/")}
    if plain or not imported:
        # Never started, so the image needs neither a shell nor Python.
        with created(subject.engine, ContainerSpec(subject.image_id, ["none"])) as container:
            wrong = [path for path, hashed in plain.items() if container.file_hash(path) != hashed]
        if wrong:
            return TestResult(NAME, TestOutcome.FAILED, f"not as patched: {', '.join(wrong)}")
    if not imported:
        return TestResult(NAME, TestOutcome.PASSED)
    request = json.dumps({"files": imported, "searches_workdir": searches_workdir}).encode()
    probe = package_files("topstitch.smoke").joinpath("import_probe.py").read_bytes()
    command = [subject.python, "-B", f"{FILES_FOLDER}/probe.py", f"{FILES_FOLDER}/request.json"]
    spec = ContainerSpec(
        subject.image_id, command, files={"probe.py": probe, "request.json": request}
    )
    return run_command(NAME, spec, subject, _TIMEOUT)


def _hash(files: FileView, path: str) -> str | None:
    """None for what is gone, and empty for what is not a regular file."""
    entry = files.entry(path)
    if entry is None or entry.kind is not Kind.FILE:
        return "" if entry else None
    return hashlib.sha256(files.read(path)).hexdigest()
