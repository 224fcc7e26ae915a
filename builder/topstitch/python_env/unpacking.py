"""Unpack a wheel into an image's files. Its content stays on disk until a layer is written."""

import configparser
import posixpath
import shlex
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO

import installer
from installer.destinations import WheelDestination
from installer.exceptions import InstallerError
from installer.records import Hash, InvalidRecordEntry, RecordEntry
from installer.sources import WheelFile
from installer.utils import Scheme

from topstitch.errors import InputError
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import Kind
from topstitch.python_env.interpreter import Interpreter
from topstitch.python_env.records import record_hash, record_line
from topstitch.python_env.removal import remove_bytecode, unlinked_parents

_CHUNK = 1 << 20
_LARGEST_UNPACKED = 32 << 30
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, configparser.Error),
    # `installer` reports a missing file as KeyError, and asserts that entry points are sound.
    *(InstallerError, InvalidRecordEntry, KeyError, ValueError, AssertionError),
)
_CONSOLE_SCRIPT = """\
import sys

from {module} import {first}

if __name__ == "__main__":
    sys.exit({attribute}())
"""


def unpack_wheel(
    changed: Overlay, file: Path, filename: str, interpreter: Interpreter, site: str
) -> dict[str, str]:
    """Install a wheel into `changed`. Returns the written paths, with hashes as in RECORD."""
    try:
        archive = zipfile.ZipFile(file)  # Open for as long as the changes refer to it.
        archive.filename = filename
        if sum(member.file_size for member in archive.infolist()) > _LARGEST_UNPACKED:
            raise ValueError(f"it unpacks to more than the limit of {_LARGEST_UNPACKED >> 30} GiB")
        source = WheelFile(archive)
        destination = _ImageDestination(changed, archive, interpreter, site, source.distribution)
        # `installer` warns of the bytecode that it skips.
        with warnings.catch_warnings(action="ignore"):
            installer.install(source, destination, {"INSTALLER": b"topstitch\n", "REQUESTED": b""})
    except _DAMAGE as error:
        raise InputError(
            f"{filename} is not a sound wheel: {error}", "Build or download it again."
        ) from error
    return destination.written


class _ImageDestination(WheelDestination):
    """A destination for the `installer` library that writes into an image's files."""

    def __init__(
        self,
        changed: Overlay,
        archive: zipfile.ZipFile,
        interpreter: Interpreter,
        site: str,
        name: str,
    ):
        self.written: dict[str, str] = {}
        self._changed, self._archive, self._site = changed, archive, site
        self._first_line = _first_line(interpreter.path)
        self._folders = {
            "purelib": site,
            "platlib": site,
            "scripts": f"{interpreter.prefix}/bin",
            "headers": f"{interpreter.prefix}/include/python{interpreter.version}/{name}",
            "data": interpreter.prefix,
        }

    def write_script(self, name: str, module: str, attr: str, section: str) -> RecordEntry:
        """Write a console script that calls an entry point."""
        code = _CONSOLE_SCRIPT.format(module=module, first=attr.partition(".")[0], attribute=attr)
        return self._put("scripts", name, lambda: [self._first_line, code.encode()], True)

    def write_file(
        self, scheme: Scheme, path: object, stream: BinaryIO, is_executable: bool
    ) -> RecordEntry:
        """Write one file of the wheel into the image's files."""
        is_script = scheme == "scripts"
        if isinstance(stream, zipfile.ZipExtFile):
            chunks = partial(self._member, stream.name, is_script)
            return self._put(scheme, str(path), chunks, is_executable or is_script)
        data = stream.read()
        return self._put(scheme, str(path), lambda: [data], is_executable)

    def finalize_installation(
        self, scheme: Scheme, record_file_path: str, records: Iterable[tuple[Scheme, RecordEntry]]
    ) -> None:
        """Write the installed distribution's RECORD."""
        rows = {entry.path: entry.to_row() for _, entry in records}
        record = b"".join(map(record_line, sorted(rows.values())))
        self._put(scheme, record_file_path, lambda: [record], False)

    def _member(self, name: str, is_script: bool) -> Iterator[bytes]:
        """Stream a file of the wheel. A script's `#!python` line is pointed at the interpreter."""
        with self._archive.open(name) as stream:
            if is_script:
                line = stream.readline(_CHUNK)
                yield self._first_line if line.startswith(b"#!python") else line
            yield from iter(partial(stream.read, _CHUNK), b"")

    def _put(
        self, scheme: str, name: str, chunks: Callable[[], Iterable[bytes]], is_executable: bool
    ) -> RecordEntry:
        """Add one file to the image, and return its RECORD entry."""
        if name.startswith("/") or ".." in name.split("/"):
            raise ValueError(f"its file {name} would lie outside the environment")
        listed = posixpath.normpath(f"{self._folders[scheme]}/{name}")
        path = unlinked_parents(self._changed, listed)
        size = 0

        def counted() -> Iterator[bytes]:
            """Yield the file's chunks, and add up their size."""
            nonlocal size
            for chunk in chunks():
                size += len(chunk)
                yield chunk

        hashed = self.written[path] = record_hash(counted())
        entry = self._changed.new_entry(path, Kind.FILE, 0o755 if is_executable else 0o644)
        remove_bytecode(self._changed, path)
        self._changed.put(path, Write(replace(entry, size=size), chunks))
        return RecordEntry(posixpath.relpath(listed, self._site), Hash.parse(hashed), size)


def _first_line(python: str) -> bytes:
    """The `#!` line for a script that runs with this Python.

    A long path, or one with a space, goes behind /bin/sh: Linux splits the line at a space, and old
    kernels cut it at 127 bytes.
    """
    if " " not in python and len(python) < 125:
        return f"#!{python}\n".encode()
    return f"#!/bin/sh\n'''exec' {shlex.quote(python)} \"$0\" \"$@\"\n' '''\n".encode()
