"""Runs inside the image, on Python 3.8 or later: is what it would import what was built?

That is judged without importing anything, so it needs no GPU. The imports come after.
"""

import hashlib
import importlib.machinery
import importlib.util
import json
import os
import re
import shutil
import struct
import sys

HANDED_OVER = "--handed-over"


def hand_over(program: str, options: "list[str]") -> None:
    """Continue in the Python that the server's program names in its first line."""
    path = shutil.which(program)
    if path is None or not os.access(path, os.R_OK):
        return
    with open(path, "rb") as file:
        named = re.match(rb"#!\s*(/\S*/python[\d.t]*)\s", file.read(256))
    python = os.fsdecode(named[1]) if named else sys.executable
    if python != sys.executable and os.path.exists(python):
        os.execv(python, [python, *options, *sys.argv, HANDED_OVER])


def live_path(name: str) -> "str | None":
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
    """A compiled module or a package beside a source file takes its place."""
    stem = path[:-3]
    rivals = [stem + suffix for suffix in importlib.machinery.EXTENSION_SUFFIXES]
    return next(filter(os.path.isfile, [stem + "/__init__.py", *rivals]), None)


def runs_stale_bytecode(path: str, source: bytes, is_changed: bool) -> bool:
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
    hashed = hashlib.sha256()
    with open(path, "rb") as file:
        for chunk in iter(lambda: file.read(1 << 20), b""):
            hashed.update(chunk)
    return hashed.hexdigest()


def file_fault(name: str, expected: "str | None", is_changed: bool) -> "str | None":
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
    from importlib import metadata

    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        return None if expected is None else f"{sys.executable} has no {name}"
    if version == expected:
        return None
    instead = f"not {expected}" if expected else "which was to be uninstalled"
    return f"{sys.executable} has {name} {version}, {instead}"


if __name__ == "__main__":
    with open(sys.argv[1]) as request_file:
        request = json.load(request_file)
    if request["program"] and HANDED_OVER not in sys.argv:
        hand_over(request["program"], request["options"])
    import import_worker  # type: ignore[import-not-found]  # It lies beside this file.

    own_folder = os.path.dirname(__file__)
    sys.path = request["first_folders"] + [entry for entry in sys.path if entry != own_folder]
    faults = [file_fault(*file) for file in request["files"]]
    faults += [version_fault(*item) for item in request["versions"].items()]
    if any(faults):
        sys.exit("\n".join(filter(None, faults)))
    if "imports" in request:
        import_worker.report(*request["imports"])
