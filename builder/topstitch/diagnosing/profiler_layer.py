"""A throwaway layer that brings py-spy into an image."""

import platform
import struct
import sys
import zipfile
from dataclasses import replace
from functools import partial
from importlib.metadata import distribution
from pathlib import Path

from topstitch.container import FILES_FOLDER
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import FileView, Kind
from topstitch.layers.writer import file_time, write_layer
from topstitch.oci.derive import with_layer
from topstitch.oci.image import Image
from topstitch.oci.platform import Platform
from topstitch.python_env.download import save_wheel
from topstitch.python_env.wheel_target import MACHINES, WheelTarget
from topstitch.store.cache import Cache

PY_SPY = f"{FILES_FOLDER}/py-spy"
# What `setcap cap_sys_ptrace=ep` writes: see vfs_cap_data in linux/capability.h.
_MAY_TRACE = ("security.capability", struct.pack("<5I", 0x02000001, 1 << 19, 0, 0, 0).decode())


def py_spy_for(image_platform: Platform, cache: Cache, settings_from: Path) -> bytes:
    """The py-spy program: the installed one, or the same release for another kind of machine."""
    installed = distribution("py-spy")
    machine = MACHINES.get(image_platform.architecture, image_platform.architecture)
    if (sys.platform, platform.machine()) == ("linux", machine):
        return next(file for file in installed.files or () if file.name == "py-spy").read_binary()

    # Its wheels hold no Python code, so any version of Python finds them.
    target = WheelTarget("3.12.0", "cp312", machine, glibc=17)
    download = partial(save_wheel, f"py-spy=={installed.version}", target, settings_from)
    cached = cache.file("wheels", f"py-spy-{installed.version}-{machine}.whl", download)
    with zipfile.ZipFile(cached) as wheel:
        return wheel.read(next(name for name in wheel.namelist() if name.endswith("/py-spy")))


def with_py_spy(image: Image, files: FileView, program: bytes, *, may_trace: bool) -> Image:
    """Add a layer with py-spy to the image.

    It is a layer because a cluster takes no file of that size. A user other than root gets a
    container's SYS_PTRACE only from a file that carries it. Linux refuses to run such a file in a
    container without it, so that takes `may_trace=False`.
    """
    changes = Overlay(files)
    entry = changes.new_entry(PY_SPY, Kind.FILE, 0o755)
    entry = replace(entry, size=len(program), xattrs=(_MAY_TRACE,) if may_trace else ())
    changes.put(PY_SPY, Write(entry, lambda: [program]))
    return with_layer(image, write_layer(changes, file_time(image)), "topstitch: py-spy")
