"""Runs inside an image: upstream's tests under pytest, on a base that may be older than they are.

It uses the standard library and pytest alone, and works on Python 3.9 and later.
"""

from __future__ import annotations

import ast
import json
import os
import re
import shutil
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

REPORT = "topstitch-pytest: "
SHOWS = "the bug shows in its tests"
PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
LACKS = "lacks"  # The test uses code that the image does not have.
BROKEN = "broken"  # An import or a fixture raised another error.

_SECONDS = 120  # For one test. The bug may be a hang.
_NEEDS_A_DEVICE = re.compile(
    r"no (NVIDIA driver|(CUDA|HIP) GPUs|[GXN]PU|CUDA-capable)|not compiled with (CUDA|XPU|ROCm)"
    r"|0 active drivers|Failed to infer device|lib(cuda|ascend|hccl|amdhip|ze_loader)\S*\.so"
    r"|(requires?|needs?) (an? )?(CUDA|[GXN]PU)|(CUDA|[GXN]PU)s? (is |are )?(not |un)available",
    re.IGNORECASE,
)
_NEEDS_A_TOOL = re.compile(r"async def functions are not natively|No module named '\w+'")
_ADVISES_A_PACKAGE = re.compile(r"ImportError: .*(not installed|pip install)")
_NEWER_NAME = re.compile(
    r"cannot import name|No module named|does not have the attribute|unexpected keyword"
    r"|(module|type object) '[\w.]+' has no attribute|positional argument"
)
_undefined: dict[str, tuple[str, str]] = {}  # Why each name could not be defined.


def note_undefined(names: list[str]) -> None:
    """Record that the current exception left these names undefined.

    The handlers that `_tolerant` writes call it.
    """
    error = sys.exc_info()[1]
    assert error
    outcome, reason = _verdict(error)
    for name in names:
        _undefined[name] = (BROKEN if outcome == FAILED else outcome, reason)


def _make_tolerant(tests: list[str]) -> None:
    """Rewrite the test files, each conftest.py and the modules that they import.

    Other Python files are data, whose text or whose failure a test may rely on.
    """
    names = {"conftest", *(part for each in tests for part in Path(each).with_suffix("").parts)}
    files = Path().rglob("*.py")
    waiting = {it: it.parent.name if it.stem == "__init__" else it.stem for it in files}
    while file := next((it for it, name in waiting.items() if name in names), None):
        del waiting[file]
        try:
            tree = ast.parse(file.read_bytes())
        except SyntaxError:
            continue
        for node in ast.walk(tree):
            is_plugins = isinstance(node, ast.Assign) and _bound(node) == ["pytest_plugins"]
            if is_plugins or isinstance(node, (ast.Import, ast.ImportFrom)):
                names.update(re.findall(r"\w+", ast.unparse(node)))
        tree.body = _tolerant(tree.body)
        file.write_text(ast.unparse(ast.fix_missing_locations(tree)), "utf-8")


def _tolerant(body: list[ast.stmt]) -> list[ast.stmt]:
    """Wrap each statement in a `try`, so that one import which fails does not stop every test."""
    guarded: list[ast.stmt] = []
    for node in body:
        parts = [node]
        if isinstance(node, ast.ClassDef):
            node.body = _tolerant(node.body)
        elif isinstance(node, ast.ImportFrom):
            parts = [ast.ImportFrom(node.module, [each], node.level) for each in node.names]
        for part in parts:
            handler = f"__import__('__main__').note_undefined({_bound(part)!r})"
            wrapper: Any = ast.parse(f"try: pass\nexcept Exception: {handler}").body[0]
            wrapper.body = [part]
            is_fixed = getattr(part, "module", "") == "__future__" or (
                isinstance(part, ast.Expr) and isinstance(part.value, ast.Constant)
            )
            guarded.append(part if is_fixed else wrapper)
    return guarded


def _bound(node: ast.stmt) -> list[str]:
    """Return the names that a statement defines."""
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return [each.asname or each.name.partition(".")[0] for each in node.names]
    if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)):
        return [node.name]
    names = (each for each in ast.walk(node) if isinstance(each, ast.Name))
    return [each.id for each in names if isinstance(each.ctx, ast.Store)]


def _verdict(error: BaseException) -> tuple[str, str]:
    """Classify a test's exception as failed, skipped or lacking code, and give the reason."""
    reason = f"{type(error).__name__}: {error}".strip().partition("\n")[0][:300]
    name = re.search(r"name '(\w+)' is not defined", reason)
    frames = [each.filename for each in traceback.extract_tb(error.__traceback__)]
    own = [
        each for each in frames if not re.search(r"unittest/mock|_pytest/|<frozen|pkgutil", each)
    ]
    is_in_test = not own or own[-1].startswith(os.getcwd())
    if is_in_test and name and name[1] in _undefined:
        return _undefined[name[1]]
    if _NEEDS_A_DEVICE.search(reason) and not isinstance(error, AssertionError):
        return SKIPPED, f"it needs a GPU: {reason}"
    # Libraries reword the error of an optional package's import.
    original = error.__context__ if isinstance(error, ImportError) else None
    lacks_package = _NEEDS_A_TOOL.search(f"{reason} {original}") or _ADVISES_A_PACKAGE.match(reason)
    if lacks_package or type(error).__name__ == "FixtureLookupError":
        missing = getattr(error, "argname", "")
        reason = f"no fixture {missing}" if missing else reason
        return _undefined.get(missing) or (SKIPPED, f"it needs a package: {reason}")
    is_lookup = isinstance(error, (ImportError, AttributeError, TypeError))
    is_absent = "has no attribute" in reason and "'NoneType'" not in reason
    if is_in_test and is_lookup and (is_absent or _NEWER_NAME.search(reason)):
        return LACKS, f"it needs code that the image lacks: {reason}"
    return FAILED, reason


def _watch_programs(absent: list[str]) -> None:
    """From now on, list in `absent` each program that is looked for or started in vain."""
    which = shutil.which

    def noting(program: Any, *more: Any, **options: Any) -> Any:
        found = which(program, *more, **options)
        absent.extend(() if found else [os.fsdecode(program)])
        return found

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "subprocess.Popen":
            noting(arguments[0])

    shutil.which = noting  # type: ignore[assignment]
    sys.addaudithook(audit)


class _Plugin:
    """A pytest plugin that runs only the wanted tests, and records an outcome for each."""

    def __init__(self, wanted: list[str]):
        self.wanted, self.outcomes = wanted, dict[str, tuple[str, str]]()
        self.absent_programs: list[str] = []  # Of the running test.

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        """Keep only the wanted tests."""
        wanted = set(self.wanted)
        items[:] = [it for it in items if {it.nodeid, it.nodeid.partition("[")[0]} & wanted]

    def pytest_runtest_logstart(self) -> None:
        """Start the time limit of a test."""
        self.absent_programs.clear()
        signal.signal(signal.SIGALRM, _time_out)
        signal.alarm(_SECONDS)

    def pytest_runtest_makereport(self, item: Any, call: Any) -> None:
        """Record the outcome of a test that raised."""
        error = call.excinfo and call.excinfo.value
        if error is not None and call.when != "teardown":
            outcome, reason = _verdict(error)
            if outcome == FAILED and (program := self._needed_program(item)):
                outcome, reason = SKIPPED, f"it needs a program that the image lacks: {program}"
            is_broken = outcome == FAILED and call.when == "setup"
            self.outcomes[item.nodeid] = (BROKEN if is_broken else outcome, reason)

    def _needed_program(self, item: Any) -> str | None:
        """A program that the test's file names, and that was not on PATH when the test ran.

        Libraries look for optional programs, such as `nvcc`, and go on without them.
        """
        words = re.findall(r"['\"] *([\w.+-]+)", item.path.read_text("utf-8"))
        return next((each for each in self.absent_programs if each in words), None)

    def pytest_runtest_logreport(self, report: Any) -> None:
        """Record the outcome of a test that was skipped or ran to its end."""
        if report.skipped:
            why = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it may fail"
            self.outcomes[report.nodeid] = (SKIPPED, why)
        elif report.when == "call":
            self.outcomes.setdefault(report.nodeid, (PASSED if report.passed else FAILED, ""))

    def all_outcomes(self) -> dict[str, tuple[str, str]]:
        """Return each test's outcome and reason, those that pytest did not collect included."""
        seen = {*self.outcomes, *(name.partition("[")[0] for name in self.outcomes)}
        for name in (each for each in self.wanted if each not in seen):
            causes = (_undefined.get(part) for part in name.partition("[")[0].split("::"))
            self.outcomes[name] = next(filter(None, causes), (SKIPPED, "pytest did not collect it"))
        return self.outcomes


def _time_out(*_: object) -> None:
    """Raise TimeoutError in the running test. It handles SIGALRM."""
    raise TimeoutError(f"the test took more than {_SECONDS} s")


def main(layer: str, work: str, selection: str) -> int:
    """Run the selected tests on a copy of their files, print the outcomes, return the exit code."""
    sys.path[0] = f"{work}/files"
    sys.path.append(f"{layer}/tools")  # Last, so that the image's own packages are what is tested.
    shutil.copytree(f"{layer}/files", f"{work}/files")
    os.chdir(f"{work}/files")
    Path("pytest.ini").write_text("[pytest]\nasyncio_mode = auto\n")
    plugin = _Plugin(json.loads(Path(selection).read_bytes()))
    _watch_programs(plugin.absent_programs)
    files = sorted({name.partition("::")[0] for name in plugin.wanted})
    _make_tolerant(files)
    options = ["-q", "--tb=short", "--continue-on-collection-errors", "--disable-warnings"]
    pytest = __import__("pytest")
    status = pytest.main([*options, f"--basetemp={work}/temp", *files], [plugin])
    signal.alarm(0)
    if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
        return 1  # Without a report, the caller shows pytest's own message.
    outcomes = plugin.all_outcomes()
    kinds = {outcome for outcome, _ in outcomes.values()}
    print(f"\n{REPORT}{json.dumps(outcomes)}")
    if kinds - {PASSED, SKIPPED}:
        print(SHOWS)
    return int(kinds != {PASSED})


if __name__ == "__main__":
    status = main(*sys.argv[1:])
    sys.stdout.flush()
    os._exit(status)  # A thread that a test left running must not keep the container alive.
