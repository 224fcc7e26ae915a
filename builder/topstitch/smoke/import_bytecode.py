"""Runs inside the image, on Python 3.8 or later: reuse what earlier tests compiled.

Python still finds each module, tries the image's own bytecode, and reads the source. Only where it
would then compile does a record take the compiler's place, and only one that was made from the same
bytes, at the same path, by the same interpreter. So no record can hide a patch.
"""

import builtins
import contextlib
import hashlib
import importlib.machinery
import marshal
import os
import struct
import sys
import types
import warnings
from collections.abc import Iterator
from typing import Any, NamedTuple

# Both are files of records, beside this one: those handed to the test, and those that it adds.
KEPT, ADDED = "bytecode", "state/bytecode"
# The hashes of the interpreter and the source, and the sizes of the path and the code that follow.
_HEADER = struct.Struct("<16s32sHI")


class Key(NamedTuple):
    """All that a module's bytecode depends on."""

    interpreter: bytes
    source: bytes  # Its SHA-256.
    path: bytes


def records(data: Any) -> "Iterator[tuple[Key, memoryview]]":
    """Yield each record's key and compressed code. One that was cut short ends them."""
    view, start = memoryview(data), 0
    while start + _HEADER.size <= len(view):
        interpreter, source, path_size, code_size = _HEADER.unpack_from(view, start)
        path = start + _HEADER.size
        code, start = path + path_size, path + path_size + code_size
        if code_size and start <= len(view):
            yield Key(interpreter, source, bytes(view[path:code])), view[code:start]


def record(key: Key, code: "bytes | memoryview") -> bytes:
    return _HEADER.pack(key.interpreter, key.source, len(key.path), len(code)) + key.path + code


def this_interpreter() -> bytes:
    """A hash of this Python's build, and of the settings that change what it compiles."""
    debug_ranges = os.environ.get("PYTHONNODEBUGRANGES")
    build = (sys.version, sys.implementation.cache_tag, tuple(sys.flags), sys._xoptions)
    return hashlib.sha256(repr((build, debug_ranges)).encode()).digest()[:16]


def reuse(patched: "list[str]") -> None:
    """Make this process's imports use the kept records, and add one for each unpatched module."""
    folder = os.path.dirname(__file__)
    loader: Any = next(
        each
        for each in importlib.machinery.SourceFileLoader.__mro__
        if "source_to_code" in vars(each)
    )
    compile_source = loader.source_to_code
    try:
        import mmap
        import zlib

        with open(os.path.join(folder, KEPT), "rb") as file:
            is_empty = not os.fstat(file.fileno()).st_size
            data = b"" if is_empty else mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
    except (ImportError, OSError):
        return
    # A `.pth` file or `sitecustomize` may have put its own compiler there.
    if not getattr(compile_source, "__code__", reuse.__code__).co_filename.startswith("<frozen"):
        return
    kept, interpreter = dict(records(data)), this_interpreter()

    def source_to_code(self: Any, source: Any, path: Any, *others: Any, **options: Any) -> Any:
        is_plain = type(source) is bytes and type(path) is str and not (others or options)
        if not (is_plain and isinstance(builtins.compile, types.BuiltinFunctionType)):
            return compile_source(self, source, path, *others, **options)
        key = Key(interpreter, hashlib.sha256(source).digest(), os.fsencode(path))
        with contextlib.suppress(KeyError, zlib.error):
            return marshal.loads(zlib.decompress(kept[key]))
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            code = compile_source(self, source, path)
        if warned:
            # Such a module is compiled in each test, since a filter can make a warning an error.
            return compile_source(self, source, path)
        if path not in patched:
            _append(os.path.join(folder, ADDED), record(key, zlib.compress(marshal.dumps(code), 1)))
        return code

    loader.source_to_code = source_to_code


def _append(path: str, data: bytes) -> None:
    with contextlib.suppress(OSError), open(path, "ab", buffering=0) as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(data)
