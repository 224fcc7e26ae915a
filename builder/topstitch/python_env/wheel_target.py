"""Which wheels fit an image's Python, processor and C library."""

import re
from dataclasses import dataclass
from functools import cached_property

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename

from topstitch.errors import InputError
from topstitch.files.view import FileView, kind_at, read_file, real_path
from topstitch.oci.platform import Platform
from topstitch.python_env.interpreter import Interpreter

MACHINES = {"amd64": "x86_64", "arm64": "aarch64", "386": "i686", "arm": "armv7l"}
_LEGACY_NAMES = {17: "manylinux2014", 12: "manylinux2010", 5: "manylinux1"}
# For an image that shows no C library: the oldest that current serving wheels are built for.
_ASSUMED_GLIBC = 28


@dataclass(frozen=True)
class WheelTarget:
    """The Python version, ABI, processor and C library that a wheel must fit."""

    python: str  # Such as "3.12.3".
    abi: str
    machine: str
    glibc: int | None  # Its minor version; None for musl.

    @property
    def platforms(self) -> list[str]:
        """The platform tags that fit, best first."""
        if self.glibc is None:
            names = ["musllinux_1_2", "musllinux_1_1"]
        else:
            minors = range(self.glibc, 4, -1)
            names = [n for m in minors for n in (f"manylinux_2_{m}", _LEGACY_NAMES.get(m)) if n]
        return [f"{name}_{self.machine}" for name in (*names, "linux")]

    @property
    def markers(self) -> dict[str, str]:
        """The values of PEP 508's environment markers for the image's Python."""
        return {
            "implementation_name": "cpython",
            "implementation_version": self.python,
            "os_name": "posix",
            "platform_machine": self.machine,
            "platform_python_implementation": "CPython",
            "platform_release": "",
            "platform_system": "Linux",
            "platform_version": "",
            "python_full_version": self.python,
            "python_version": self.python.rpartition(".")[0],
            "sys_platform": "linux",
        }

    def accepts(self, filename: str) -> bool:
        """Whether a wheel's file name has a tag that fits this target."""
        return not self._tags.isdisjoint(parse_wheel_filename(filename)[3])

    @cached_property
    def _tags(self) -> set[Tag]:
        """All wheel tags that this target can install."""
        version = tuple(map(int, self.python.split(".")[:2]))
        return {
            *cpython_tags(version, [self.abi], self.platforms),
            *compatible_tags(version, self.abi.rstrip("t"), self.platforms),
        }

    def __str__(self) -> str:
        library = "musl" if self.glibc is None else f"glibc 2.{self.glibc}"
        return f"Python {self.markers['python_version']} on {self.machine} with {library}"


def wheel_target(files: FileView, interpreter: Interpreter, platform: Platform) -> WheelTarget:
    """Work out which wheels fit an image's interpreter: version, ABI, processor and glibc."""
    if "." not in interpreter.version:
        raise InputError(
            f"cannot tell which version of Python {interpreter.path} is",
            "Set `python` in the recipe to the real interpreter, such as /usr/bin/python3.12.",
        )
    machine = MACHINES.get(platform.architecture, platform.architecture)
    abi = "cp" + interpreter.version.replace(".", "")
    return WheelTarget(_full_version(files, interpreter), abi, machine, _glibc(files, machine))


def _full_version(files: FileView, interpreter: Interpreter) -> str:
    """Python's version with its patch level, such as "3.12.3". An unknown level counts as 0."""
    short = interpreter.version.rstrip("t")
    header = f"{interpreter.home}/include/python{interpreter.version}/patchlevel.h"
    text = b"\n".join(
        read_file(files, path) or b"" for path in (header, f"{interpreter.prefix}/pyvenv.cfg")
    )
    stated = re.search(rf"(?i)version\w*[\s=\"]+({re.escape(short)}\.\d+)".encode(), text)
    return stated[1].decode() if stated else f"{short}.0"


def _glibc(files: FileView, machine: str) -> int | None:
    """The minor version of the image's glibc, or None for musl."""
    status = read_file(files, "/var/lib/dpkg/status") or b""
    if listed := re.search(rb"(?m)^Package: libc6\n(?:.+\n)*?Version: 2\.(\d+)", status):
        return int(listed[1])
    if kind_at(files, f"/lib/ld-musl-{machine}.so.1"):
        return None
    for folder in ("/lib64", "/usr/lib64", f"/lib/{machine}-linux-gnu", "/lib", "/usr/local/lib"):
        path = real_path(files, f"{folder}/libc.so.6")
        if named := re.search(r"libc-2\.(\d+)\.so$", path):
            return int(named[1])
        if stated := re.search(rb"release version 2\.(\d+)", read_file(files, path) or b""):
            return int(stated[1])
    return _ASSUMED_GLIBC
