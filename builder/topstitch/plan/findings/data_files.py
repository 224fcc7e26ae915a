"""JSON, YAML, TOML, shell and Jinja files that a patch leaves unparsable."""

import json
import re
import shutil
import subprocess
import tomllib
from collections.abc import Callable

import yaml

from topstitch.files.view import FileView, Kind
from topstitch.results.findings import Finding, FindingKind, Severity

_Complaint = tuple[int | None, str]  # A parse error's line and message.
_SHELL_SCRIPT = re.compile(rb"#![^\n]*\b(?:ba|da|a)?sh\b")


def data_file_finding(before: FileView, after: FileView, path: str) -> Finding | None:
    """A finding if a patched data file or script does not parse, unless it did not before."""
    data = after.read(path)
    form = form_of(path, data)
    if form is None or not can_parse(form) or (complaint := _complaint(form, data)) is None:
        return None
    old = before.entry(path)
    if old and old.kind is Kind.FILE and _complaint(form, before.read(path)):
        return None
    # A new file may be a template, or a dialect, that its own reader takes.
    is_dialect = not old and re.search(rb"\{\{|\{%|^\s*//", data, re.M) and form != "Jinja"
    severity = Severity.WARNING if is_dialect else Severity.ERROR
    line, reason = complaint
    return Finding(severity, FindingKind.SYNTAX, path, line, f"not valid {form}: {reason}")


def form_of(path: str, data: bytes) -> str | None:
    """The name of a file's format, such as "JSON", from its extension or its shebang line."""
    by_name = (form for form, (endings, _) in _FORMS.items() if path.lower().endswith(endings))
    return next(by_name, "shell" if _SHELL_SCRIPT.match(data) else None)


def can_parse(form: str) -> bool:
    """Whether this machine can parse the format. Shell scripts need bash."""
    return form != "shell" or bool(shutil.which("bash"))


def _complaint(form: str, data: bytes) -> _Complaint | None:
    """The parse error in a file of the given format, or None if it parses."""
    try:
        return _FORMS[form][1](data)
    except UnicodeDecodeError as error:
        return data.count(b"\n", 0, error.start) + 1, "it is not UTF-8"
    except RecursionError:
        return None, "it nests too deeply"


def _json(data: bytes) -> _Complaint | None:
    """Return the line and message of a syntax error in JSON, or None."""
    try:
        # As text, the way that `json.load(open(...))` reads it: a byte order mark is refused.
        json.loads(data.decode(), parse_int=str)
    except json.JSONDecodeError as error:
        return error.lineno, error.msg
    return None


def _yaml(data: bytes) -> _Complaint | None:
    """Return the line and message of a syntax error in YAML, or None."""
    try:
        list(yaml.compose_all(data, yaml.SafeLoader))
    except yaml.MarkedYAMLError as error:
        return error.problem_mark.line + 1 if error.problem_mark else None, str(error.problem)
    except yaml.YAMLError as error:
        return None, str(error).partition("\n")[0]
    return None


def _toml(data: bytes) -> _Complaint | None:
    """Return the line and message of a syntax error in TOML, or None."""
    try:
        tomllib.loads(data.decode())
    except tomllib.TOMLDecodeError as error:
        line = re.search(r"at line (\d+)", str(error))
        return int(line[1]) if line else data.rstrip().count(b"\n") + 1, str(error).partition(
            " (at "
        )[0]
    return None


def _shell(data: bytes) -> _Complaint | None:
    """Return the line and message of a syntax error that `bash -n` finds, or None."""
    # -n reads and runs nothing, so a script cannot turn on extended patterns by itself.
    command = [shutil.which("bash") or "bash", "--norc", "-n", "-O", "extglob"]
    done = subprocess.run(command, input=data, env={}, capture_output=True)
    if not done.returncode:
        return None
    said = re.search(r"line (\d+): (?!warning)(.*)", done.stderr.decode(errors="replace"))
    return (int(said[1]), said[2].replace("`", "'")) if said else (None, "bash refuses it")


def _jinja(data: bytes) -> _Complaint | None:
    """Return the line and message of a syntax error in a Jinja template, or None."""
    import jinja2

    # Transformers adds this tag for chat templates.
    text = re.sub(r"(\{%[-+]?\s*(?:end)?)generation\b", r"\1with", data.decode())
    extensions = ["jinja2.ext.do", "jinja2.ext.loopcontrols", "jinja2.ext.i18n"]
    try:
        jinja2.Environment(extensions=extensions).parse(text)
    except jinja2.TemplateSyntaxError as error:
        return error.lineno, str(error.message)
    return None


_FORMS: dict[str, tuple[tuple[str, ...], Callable[[bytes], _Complaint | None]]] = {
    "JSON": ((".json",), _json),
    "YAML": ((".yaml", ".yml"), _yaml),
    "TOML": ((".toml",), _toml),
    "shell": ((".sh", ".bash"), _shell),
    "Jinja": ((".jinja", ".jinja2", ".j2"), _jinja),
}
