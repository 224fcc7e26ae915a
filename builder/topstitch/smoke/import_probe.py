"""Runs inside the image, on Python 3.8 or later: check that Python finds the patched files.

That is judged without importing anything, so it needs no GPU. The imports come after.
"""

import contextlib
import hashlib
import importlib.machinery
import importlib.util
import json
import os
import re
import shutil
import struct
import sys
from typing import Any

STARTED = "topstitch: Python has started"
REPORT = "topstitch imports: "
# An entrypoint that runs its server in a subshell goes on afterwards, and starts this again.
FINISHED = "state/finished"
_HANDED_OVER = "TOPSTITCH_HANDED_OVER"


def python_of(program: str) -> "str | None":
    """Return the Python that a program's `#!` line names, or None if it names none.

    Installers put a long path on the second line.
    """
    if not os.access(program, os.R_OK):
        return None
    with open(program, "rb") as file:
        first = re.match(rb"#!(?:/bin/sh\n'''exec' )?(.*)", file.read(1024))
    for word in re.findall(r"[^\s'\"]+", os.fsdecode(first[1]) if first else ""):
        if re.fullmatch(r"python[\d.t]*", os.path.basename(word)):
            beside = os.path.join(os.path.dirname(os.path.realpath(program)), word)
            return (
                shutil.which(word if first and b"/env " in first[0] else beside) or sys.executable
            )
    return None


def first_folder(kind: str, target: str) -> "list[str]":
    """Return the folder that the server's command would put first in sys.path, if any."""
    if sys.flags.isolated or getattr(sys.flags, "safe_path", False) or not kind:
        return []
    is_file = kind in ("script", "program")
    return [os.path.dirname(os.path.realpath(target)) if is_file else os.getcwd()]


def live_path(name: str) -> "str | None":
    """Find the file that Python would use for a name such as vllm/envs.py, importing nothing."""
    parts = name.split("/")
    found = None
    for depth, part in enumerate(parts, 1):
        is_module = part.endswith(".py")
        stem = part[:-3] if is_module else part
        dotted = ".".join([*parts[: depth - 1], stem])
        spec = None if "." in stem else importlib.util.find_spec(dotted)
        if spec is None:
            break
        if is_module:
            return spec.origin
        folders = spec.submodule_search_locations or []
        paths = [os.path.join(folder, *parts[depth:]) for folder in folders]
        found = next(filter(os.path.lexists, paths), None)
        if spec.origin is not None:
            break
        # A namespace package has no code, and its parts can be found only through it.
        sys.modules[dotted] = importlib.util.module_from_spec(spec)
    if found is None and "." in parts[0]:  # Such as torch.libs or a dist-info folder.
        return next(filter(os.path.exists, (os.path.join(e, name) for e in sys.path)), None)
    return found


def hidden_by(path: str) -> "str | None":
    """Return the compiled module or package that Python imports in place of a source file."""
    stem = path[:-3]
    compiled = [stem + suffix for suffix in importlib.machinery.EXTENSION_SUFFIXES]
    return next(filter(os.path.isfile, [stem + "/__init__.py", *compiled]), None)


def runs_stale_bytecode(path: str, source: bytes, is_changed: bool) -> bool:
    """Whether Python would accept a cached .pyc that was not compiled from this source."""
    try:
        with open(importlib.util.cache_from_source(path), "rb") as file:
            header = file.read(16)
    except OSError:
        return False
    if header[:5] == importlib.util.MAGIC_NUMBER + b"\x01":
        return header[8:] != importlib.util.source_hash(source)
    stamp = struct.pack("<III", 0, int(os.stat(path).st_mtime) & 0xFFFFFFFF, len(source))
    return is_changed and header == importlib.util.MAGIC_NUMBER + stamp


def file_hash(path: str) -> str:
    """Return a file's SHA-256, in hex."""
    hashed = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            hashed.update(chunk)
    return hashed.hexdigest()


def file_fault(name: str, expected: "str | None", is_changed: bool) -> "str | None":
    """Say why Python would not use the patched file with the expected hash, or return None."""
    path = live_path(name)
    if path is None:
        return None if expected is None else f"{sys.executable} finds no {name}"
    if expected == "" and (os.path.isdir(path) or os.path.islink(path)):
        return None
    if os.path.isdir(path) or file_hash(path) != expected:
        return f"{sys.executable} imports {path}, which is not the patched file"
    if not path.endswith(".py"):
        return None
    with open(path, "rb") as file:
        source = file.read()
    if hidden_by(path):
        return f"{sys.executable} imports {hidden_by(path)} instead of {path}"
    return f"stale bytecode hides {path}" if runs_stale_bytecode(path, source, is_changed) else None


def version_fault(name: str, expected: "str | None") -> "str | None":
    """Say how a distribution's version differs from the expected one, or return None."""
    from importlib import metadata

    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        return None if expected is None else f"{sys.executable} has no {name}"
    if version == expected:
        return None
    instead = f"not {expected}" if expected else "which was to be uninstalled"
    return f"{sys.executable} has {name} {version}, {instead}"


def second_copy_fault(name: str, expected: "str | None", patched: "list[str]") -> "str | None":
    """Report an unpatched copy of a file in the working folder, or return None.

    A child that the server starts with `python -m` looks in that folder first.
    """
    top, folder = name.partition("/")[0], os.getcwd()
    path, live = os.path.join(folder, name), live_path(name)
    is_copy = os.path.isfile(top if top.endswith(".py") else os.path.join(top, "__init__.py"))
    is_safe = os.environ.get("PYTHONSAFEPATH") and sys.version_info >= (3, 11)
    if is_safe or not is_copy or expected == "" or os.path.realpath(path) in patched:
        return None
    if (file_hash(path) if os.path.isfile(path) else None) == expected:
        return None
    return (
        f"the working folder holds a second copy, {os.path.join(folder, top)}, which a child "
        f"started with `python -m` imports in place of {live or name}; set `config.workdir` to "
        f"another folder, or patch {path} too"
    )


def find_faults(request: "dict[str, Any]") -> "list[str]":
    """Check the requested files and versions, and return a message for each that is wrong."""
    files = [file for file in request["files"] if request["must_find"] or live_path(file[0])]
    faults = [file_fault(*file) for file in files]
    faults += [version_fault(*item) for item in request["versions"].items()]
    if not any(faults):
        copies = (second_copy_fault(name, hashed, request["paths"]) for name, hashed, _ in files)
        faults = [next(filter(None, copies), None)]
    return list(filter(None, faults))


def main(request_file: str, kind: str = "", target: str = "") -> None:
    """Check the files, run the imports if they are right, and print the report as JSON.

    `kind` and `target` name the server's entry, as the entrypoint would have started it.
    """
    own_folder = os.path.dirname(__file__)
    if os.path.exists(os.path.join(own_folder, FINISHED)):
        return
    print(f"\n{STARTED}", flush=True)
    with open(request_file) as file:
        request = json.load(file)
    if kind == "program":
        target = shutil.which(target) or target
        python = python_of(target) if os.path.isfile(target) else None
        is_settled = request["keep_python"] or os.environ.pop(_HANDED_OVER, None)
        if python and python != sys.executable and not is_settled:
            os.execve(python, [python, "-B", *sys.argv], {**os.environ, _HANDED_OVER: "1"})
        kind = kind if python else ""
    search_path = [entry for entry in sys.path if entry != own_folder]
    sys.path = [own_folder, *search_path]
    import import_order  # type: ignore[import-not-found]  # It lies beside this file.

    sys.path = first_folder(kind, target) + search_path
    report: dict[str, Any] = {"faults": find_faults(request)}
    if not report["faults"] and request["modules"] is not None:
        report.update(import_order.import_all(request, kind, target))
    print(REPORT + json.dumps(report), flush=True)
    with contextlib.suppress(OSError):
        os.mkdir(os.path.join(own_folder, FINISHED))


if __name__ == "__main__":
    main(*sys.argv[1:])
