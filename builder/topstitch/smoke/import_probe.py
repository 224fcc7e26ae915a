"""Runs inside the image, on any Python 3: are the files that it would import the patched ones?

It imports none of them, so it needs no GPU.
"""

import hashlib
import importlib.util
import json
import os
import sys


def live_path(name: str) -> "str | None":
    top, _, rest = name.partition("/")
    spec = importlib.util.find_spec(top[:-3] if top.endswith(".py") else top)
    if spec is None or not rest:
        return spec.origin if spec else None
    paths = [os.path.join(folder, rest) for folder in spec.submodule_search_locations or []]
    return next(filter(os.path.exists, paths), None)


def runs_stale_bytecode(path: str, source: bytes) -> bool:
    bytecode = importlib.util.cache_from_source(path)
    if not path.endswith(".py") or not os.path.exists(bytecode):
        return False
    with open(bytecode, "rb") as file:
        header = file.read(16)
    is_unchecked = header[:5] == importlib.util.MAGIC_NUMBER + b"\x01"
    return is_unchecked and header[8:] != importlib.util.source_hash(source)


def fault(name: str, expected: "str | None") -> "str | None":
    path = live_path(name)
    if path is None:
        return None if expected is None else f"{sys.executable} finds no {name}"
    with open(path, "rb") as file:
        source = file.read()
    if hashlib.sha256(source).hexdigest() != expected:
        return f"{sys.executable} imports {path}, which is not the patched file"
    return f"stale bytecode hides {path}" if runs_stale_bytecode(path, source) else None


if __name__ == "__main__":
    with open(sys.argv[1]) as request_file:
        request = json.load(request_file)
    # `python -m` searches the working folder first; a console script does not.
    sys.path = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    if request["searches_workdir"] and not os.environ.get("PYTHONSAFEPATH"):
        sys.path.insert(0, os.getcwd())
    faults = list(filter(None, (fault(*item) for item in request["files"].items())))
    sys.exit("\n".join(faults) or 0)
