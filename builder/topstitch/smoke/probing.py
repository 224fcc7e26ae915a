"""Run the probe (`import_probe.py`) in a container, and read its report."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from importlib.resources import files as package_files
from posixpath import dirname

from topstitch.container import CannotStartError, Placement
from topstitch.smoke.bytecode import LARGEST
from topstitch.smoke.import_bytecode import ADDED, KEPT
from topstitch.smoke.import_probe import FINISHED, REPORT, STARTED
from topstitch.smoke.imports import ImportFailure, Imports
from topstitch.smoke.staging import StagedImage
from topstitch.smoke.starts import ProbeCommand

# How long an import may go without loading another module. PyTorch's libraries take a minute from a
# cold disk.
MODULE_SECONDS = 180.0
SETUP_SECONDS = 120.0  # For what the entrypoint does before it starts Python.
_ALL_MODULES_SECONDS = 600
_HASHING_SECONDS = 120
_MODULES = ("import_order.py", "import_entry.py", "import_worker.py", "import_bytecode.py")
_PROGRAMS = {"probe.py": "import_probe.py", **{name: name for name in _MODULES}}


@dataclass(frozen=True)
class Request:
    """What the probe should check and import, in one of the image's interpreters."""

    # For each file: its path from its top-level package, its hash, and whether a patch changed it.
    files: Sequence[tuple[str, str | None, bool]] = ()
    must_find: bool = True  # Whether a file that this interpreter lacks is a fault.
    paths: Sequence[str] = ()  # The absolute paths of all patched files.
    versions: Mapping[str, str | None] = field(default_factory=dict)
    modules: Sequence[str] | None = None  # None imports nothing, not even the server.
    package: str | None = None  # The top-level package of the server's entry.
    # The main modules of each server that the image may start.
    servers: Mapping[str, Sequence[str]] = field(default_factory=dict)
    keep_python: bool = False  # Whether to ignore the Python that the server's program names.

    @property
    def checks_changes(self) -> bool:
        """Whether the recipe changed this interpreter's packages, so that it must start."""
        return bool(self.modules or self.versions or (self.files and self.must_find))


@dataclass(frozen=True)
class Report:
    """What the probe found in one container, or why it gave no answer."""

    has_started: bool  # Whether the command got as far as Python.
    problem: str = ""  # Why there is no answer, or what differs from what was built.
    log: str = ""
    place: Placement = field(default_factory=Placement)
    # The keys of `imports` that are the server's entry, main modules and plugins.
    server: Sequence[str] = ()
    imports: Imports = field(default_factory=dict)


def probe(staged: StagedImage, command: ProbeCommand, request: Request) -> Report:
    """Run the probe in a container with no network, and return its report.

    Raises CannotRunError if the host cannot run the container.
    """
    settings = {"seconds": [MODULE_SECONDS, _ALL_MODULES_SECONDS]}
    programs = package_files("topstitch.smoke")
    files = {name: programs.joinpath(source).read_bytes() for name, source in _PROGRAMS.items()}
    files["request.json"] = json.dumps(asdict(request) | settings).encode()
    if bytecode := staged.bytecode if request.modules is not None else None:
        files[KEPT] = bytecode.for_test()
    spec = replace(
        staged.spec,
        entrypoint=command.words,
        env=command.env,
        workdir=command.workdir,
        user=command.user,
        files=files,
        scratch=[dirname(FINISHED)],
        network=False,
    )
    with staged.runner.create(spec) as running:
        try:
            running.start()
        except CannotStartError as error:
            return Report(False, f"it did not start: {error}")
        seconds, code = SETUP_SECONDS, running.wait(SETUP_SECONDS)
        if code is None and STARTED in running.output():
            seconds += _HASHING_SECONDS + _ALL_MODULES_SECONDS + MODULE_SECONDS
            code = running.wait(seconds - SETUP_SECONDS)
        ending = f"timed out after {seconds:g} s" if code is None else running.end_reason()
        if bytecode and code is not None:
            bytecode.add(running.written(ADDED, LARGEST))
        return _read(running.output(), ending, code, running.placement())


def _read(log: str, ending: str | None, code: int | None, place: Placement) -> Report:
    """Parse the probe's report from a container's log, or say why there is none."""
    lines = [line for line in log.splitlines() if line.strip()]
    reported = next((line for line in lines if line.startswith(REPORT)), None)
    if reported is None:
        said = [line for line in lines if line != STARTED]
        problem = ending or (said[-1] if said else f"exit code {code}")
        return Report(STARTED in lines, problem, "\n".join(said), place)
    answer = json.loads(reported.removeprefix(REPORT))
    imports = {name: it and ImportFailure(**it) for name, it in answer.get("imports", {}).items()}
    return Report(True, "\n".join(answer["faults"]), "", place, answer.get("server", ()), imports)
