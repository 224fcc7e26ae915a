"""Copy the running interpreter into an image's files, so that no registry is needed."""

import os
import re
import shutil
import stat
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from topstitch.errors import OutsideError
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import Entry, Kind

VERSION = "{}.{}".format(*sys.version_info)
INTERPRETER = f"/usr/local/bin/python{VERSION}"
VENV = "/opt/venv"
SITE_PACKAGES = f"{VENV}/lib/python{VERSION}/site-packages"
ENV = {"PATH": f"{VENV}/bin:/usr/local/bin:/usr/bin:/bin", "LD_LIBRARY_PATH": "/usr/local/lib"}

_NOT_NEEDED = re.compile(
    r"__pycache__|(site|dist)-packages|tests?|idlelib|tkinter|turtledemo|ensurepip|lib2to3"
    r"|pydoc_data|distutils|config-.*|(_test|_tkinter|_ctypes_test|_curses|_g?dbm|xx).*\.so"
)


def add_python(files: Overlay) -> None:
    """Add this machine's Python, a shell, their shared libraries and an empty venv to `files`."""
    programs = {INTERPRETER: Path(sys.executable).resolve(), "/bin/sh": Path("/bin/sh").resolve()}
    stdlib = Path(sysconfig.get_path("stdlib"))
    copied = programs | {
        f"/usr/local/{sys.platlibdir}/python{VERSION}/{file.relative_to(stdlib)}": file
        for file in _needed_files(stdlib)
    }
    binaries = [file for path, file in copied.items() if path in programs or path.endswith(".so")]
    for path, file in (copied | _shared_libraries(binaries)).items():
        mode = 0o755 if file.stat().st_mode & stat.S_IXUSR else 0o644
        files.write(path, file.read_bytes(), mode)
    files.write(
        f"{VENV}/pyvenv.cfg", b"home = /usr/local/bin\ninclude-system-site-packages = false\n"
    )
    files.put(SITE_PACKAGES, Write(Entry(Kind.FOLDER, 0o755)))
    files.put("/tmp", Write(Entry(Kind.FOLDER, 0o1777)))
    for link in (f"{VENV}/bin/python", f"{VENV}/bin/python3", "/usr/local/bin/python3"):
        files.put(link, Write(Entry(Kind.SYMLINK, 0o777, link=INTERPRETER)))


def _needed_files(folder: Path) -> Iterator[Path]:
    """Yield the standard library's files, without tests, GUI modules and caches."""
    for path in sorted(folder.iterdir()):
        if not _NOT_NEEDED.fullmatch(path.name):
            yield from _needed_files(path) if path.is_dir() else filter(Path.is_file, [path])


def _shared_libraries(binaries: list[Path]) -> dict[str, Path]:
    """Find with `ldd` the libraries that binaries load, as a map from image path to host file."""
    if sys.platform != "linux" or not shutil.which("ldd"):
        raise OutsideError(
            "the demo makes its base from this machine's Python, which needs Linux and `ldd`",
            "Run it on Linux, or start from a real base with `topstitch init`.",
        )
    listing = subprocess.run(["ldd", *binaries], capture_output=True, text=True).stdout
    libraries = {}
    for name, found in re.findall(r"(?m)^\s+(\S+)(?: => (/\S+))? \(0x", listing):
        if os.path.isabs(name):  # The loader, which must be where the programs look for it.
            libraries[os.path.normpath(name)] = Path(found or name)
        if found:
            libraries[f"/usr/local/lib/{os.path.basename(name)}"] = Path(found)
    return libraries
