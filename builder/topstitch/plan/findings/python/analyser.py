"""Run `ty` on a set of modules."""

import keyword
import posixpath
import re
import selectors
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ty import find_ty_bin

from topstitch.errors import TopstitchError
from topstitch.plan.findings.python.texts import scratch_error
from topstitch.results.findings import FindingKind, Severity

# ty renames rules between releases, so its version is bounded and each of these has a test.
RULES = {
    "import-not-found": FindingKind.UNRESOLVED_IMPORT,
    "missing-module-member": FindingKind.UNRESOLVED_IMPORT,
    "unresolved-reference": FindingKind.UNRESOLVED_NAME,
    "missing-attribute": FindingKind.MISSING_ATTRIBUTE,
    "missing-union-attribute": FindingKind.MISSING_ATTRIBUTE,
    "missing-argument": FindingKind.BAD_CALL,
    "unknown-argument": FindingKind.BAD_CALL,
    "too-many-positional-arguments": FindingKind.BAD_CALL,
    "parameter-already-assigned": FindingKind.BAD_CALL,
    "positional-only-parameter-as-kwarg": FindingKind.BAD_CALL,
    "invalid-syntax": FindingKind.SYNTAX,
}
VERSIONS = tuple(f"3.{minor}" for minor in range(7, 16))
_SECONDS = 120
_SETTINGS = """\
[environment]
root = ["."]
python-version = "{version}"
python-platform = "linux"
[src]
respect-ignore-files = false
[rules]
all = "ignore"
{rules}
"""
# A line of ty's GitHub output: the only one-line format that keeps a message's notes.
_REPORTED = re.compile(
    r"^::\w+ title=ty \(([\w-]+)\),.*?::([\w/]+\.py):(\d+):(\d+): [\w-]+: (.*)", re.MULTILINE
)
# Comments that would silence the analyser, or make it take a file for a project of its own.
_DIRECTIVE = re.compile(r"# *(?:(?:type|ty): *ignore|/// script)")
_MODULE_GETATTR = re.compile(
    r"__getattr__\b(?:(?<=^def __getattr__)|(?<=global __getattr__))", re.M
)


class AnalyserError(TopstitchError):
    """The type checker could not be run on the code."""


@dataclass(frozen=True)
class Diagnostic:
    """A problem that ty, or one of our own checks, reports at a place in a module."""

    file: str  # The path under which ty saw the module.
    line: int
    column: int
    rule: str
    message: str
    notes: str = ""
    severity: Severity | None = None  # Our checks state it; for ty's, a verdict decides.
    package: str = ""  # For our checks: the top-level package whose interface is misused.

    @property
    def kind(self) -> FindingKind:
        """The kind of finding that this diagnostic's rule leads to."""
        return RULES.get(self.rule) or FindingKind(self.rule)

    @property
    def names(self) -> list[str]:
        """The names that the message quotes in backticks."""
        return re.findall("`(.+?)`", self.message)


class Analysis:
    """A run of ty in a temporary folder, which goes on while its caller does other work.

    No thread attends it: beside a busy one, a thread waits milliseconds for each file it writes.
    """

    def __init__(self, sources: Mapping[str, str], checked: Sequence[str], version: str):
        """Start ty on the `checked` files, of which there must be some.

        `sources` has the text of every file that ty may read, by its path from one import root.
        """
        self._folder = Path(tempfile.mkdtemp(prefix="topstitch-"))
        cleanup = ExitStack()
        cleanup.callback(shutil.rmtree, self._folder, ignore_errors=True)
        self._end = weakref.finalize(self, cleanup.close)
        try:
            options = _write_project(self._folder, sources, version)
        except OSError as failure:
            self.stop()
            raise scratch_error(failure) from None
        # With a file for its output, a full disk would pass for code that ty cannot judge.
        self._process = subprocess.Popen(
            [find_ty_bin(), "check", "--exit-zero", *options, *checked],
            cwd=self._folder,
            env={},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
        )
        cleanup.enter_context(self._process)
        cleanup.callback(self._process.kill)

    @property
    def is_ready(self) -> bool:
        """Whether ty has ended, or has begun the report that it writes last."""
        with selectors.DefaultSelector() as selector:
            selector.register(self._process.stdout or -1, selectors.EVENT_READ)
            return bool(selector.select(0))

    def stop(self) -> None:
        """End ty if it still runs, and remove its folder."""
        self._end()

    def diagnostics(self, rules: Container[str] = RULES) -> list[Diagnostic]:
        """Wait for ty to end, remove its folder, and return what it reports under these rules."""
        try:
            output, errors = self._process.communicate(timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            raise AnalyserError(f"ty took more than {_SECONDS} s") from None
        finally:
            self.stop()
        if code := self._process.returncode:
            said = (errors or output).strip().partition("\n")[0]
            raise AnalyserError(f"ty ended with code {code}: {said}")
        # Drop the temporary folder's name from the notes, so that two runs can be compared.
        reported = _REPORTED.findall(output.replace(self._folder.name, ""))
        return [
            Diagnostic(file, int(line), int(column), rule, *text.partition("%0A")[::2])
            for rule, file, line, column, text in reported
            if rule in rules
        ]


@lru_cache(1 << 6)
def some_python_has(module: str, name: str) -> bool:
    """Whether a standard module has this name in the oldest or the newest Python, on Linux."""
    sources = {"asking.py": f"from {module} import {name}\n"}
    runs = (Analysis(sources, [*sources], each) for each in (VERSIONS[-1], VERSIONS[0]))
    return any(not run.diagnostics() for run in runs)


def standard_names(module: str, names: Iterable[str], version: str) -> list[str]:
    """Those of these names that a standard module has."""
    asked = [name for name in names if not keyword.iskeyword(name)]
    sources = {"asking.py": "".join(f"from {module} import {name}\n" for name in asked)}
    missing = {each.line for each in Analysis(sources, [*sources], version).diagnostics()}
    return [name for line, name in enumerate(asked, 1) if line not in missing]


def revealed_types(sources: Mapping[str, str], checked: Sequence[str], version: str) -> list[str]:
    """The types of the arguments of `reveal_type` in the `checked` files."""
    found = Analysis(sources, checked, version).diagnostics(["revealed-type"])
    return [each.names[0] for each in found if each.names]


def _write_project(folder: Path, sources: Mapping[str, str], version: str) -> list[str]:
    """Write the sources and ty's settings to a folder, and return the options that go with it."""
    for parent in {posixpath.dirname(name) for name in sources}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    for name, source in sources.items():
        text = source if name.endswith(".pyi") else _without_suppressions(source)
        (folder / name).write_text(text, "utf-8", "replace")
    rules = "\n".join(f'{rule} = "error"' for rule in RULES if rule != "invalid-syntax")
    (folder / "ty.toml").write_text(_SETTINGS.format(version=version, rules=rules))
    # An empty environment keeps this machine's Python and settings out of the result.
    empty = folder / ".python"
    (empty / f"lib/python{version}/site-packages").mkdir(parents=True)
    return ["--config-file=ty.toml", f"--python={empty}", "--output-format=github"]


def _without_suppressions(source: str) -> str:
    """The source without what would hide errors from ty.

    Comments such as `type: ignore` are disabled. A module's `__getattr__` is renamed, or ty would
    take the module to have every name.
    """
    return _MODULE_GETATTR.sub("__getattr_x", _DIRECTIVE.sub("#", source))
