"""Run `ty` on a set of modules."""

import keyword
import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from ty import find_ty_bin

from topstitch.errors import TopstitchError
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


def analyse(sources: Mapping[str, str], checked: Sequence[str], version: str) -> list[Diagnostic]:
    """Run ty on the `checked` files, and return its diagnostics for the rules in `RULES`.

    `sources` has the text of every file that ty may read. Paths are relative to one import root.
    """
    return [each for each in _run(sources, checked, version) if each.rule in RULES]


@lru_cache(1 << 6)
def some_python_has(module: str, name: str) -> bool:
    """Whether a standard module has this name in the oldest or the newest Python, on Linux."""
    sources = {"asking.py": f"from {module} import {name}\n"}
    return any(not analyse(sources, [*sources], each) for each in (VERSIONS[-1], VERSIONS[0]))


def standard_names(module: str, names: Iterable[str], version: str) -> list[str]:
    """Those of these names that a standard module has."""
    asked = [name for name in names if not keyword.iskeyword(name)]
    sources = {"asking.py": "".join(f"from {module} import {name}\n" for name in asked)}
    missing = {each.line for each in analyse(sources, [*sources], version)}
    return [name for line, name in enumerate(asked, 1) if line not in missing]


def revealed_types(sources: Mapping[str, str], checked: Sequence[str], version: str) -> list[str]:
    """The types of the arguments of `reveal_type` in the `checked` files."""
    found = _run(sources, checked, version)
    return [each.names[0] for each in found if each.rule == "revealed-type" and each.names]


def _run(sources: Mapping[str, str], checked: Sequence[str], version: str) -> list[Diagnostic]:
    """Write the sources to a temporary folder, run ty there, and parse all that it reports."""
    if not checked:
        return []
    with tempfile.TemporaryDirectory(prefix="topstitch-") as scratch:
        for name, source in sources.items():
            (file := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
            text = source if name.endswith(".pyi") else _without_suppressions(source)
            file.write_text(text, "utf-8", "replace")
        rules = "\n".join(f'{rule} = "error"' for rule in RULES if rule != "invalid-syntax")
        Path(scratch, "ty.toml").write_text(_SETTINGS.format(version=version, rules=rules))
        # An empty environment keeps this machine's Python and settings out of the result.
        empty = Path(scratch, ".python")
        (empty / f"lib/python{version}/site-packages").mkdir(parents=True)
        options = ["--config-file=ty.toml", f"--python={empty}", "--output-format=github"]
        try:
            done = subprocess.run(
                [find_ty_bin(), "check", "--exit-zero", *options, *checked],
                cwd=scratch,
                env={},
                capture_output=True,
                encoding="utf-8",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise AnalyserError(f"ty took more than {_SECONDS} s") from None
    if done.returncode:
        said = (done.stderr or done.stdout).strip().partition("\n")[0]
        raise AnalyserError(f"ty ended with code {done.returncode}: {said}")
    # Drop the temporary folder's name from the notes, so that two runs can be compared.
    reported = done.stdout.replace(Path(scratch).name, "")
    return [
        Diagnostic(file, int(line), int(column), rule, *text.partition("%0A")[::2])
        for rule, file, line, column, text in _REPORTED.findall(reported)
    ]


def _without_suppressions(source: str) -> str:
    """The source without what would hide errors from ty.

    Comments such as `type: ignore` are disabled. A module's `__getattr__` is renamed, or ty would
    take the module to have every name.
    """
    return _MODULE_GETATTR.sub("__getattr_x", _DIRECTIVE.sub("#", source))
