"""A program: `fuse_mount.py FD DEVICE FOLDER` mounts FUSE and sends the connection to a socket.

It runs as root of the runner's namespaces, because the kernel takes a connection only from the
user namespace that opened it. `fusermount3` would do the same, but Ubuntu's AppArmor profile for
that program demands `nosuid`, under which an image's setuid programs would not work as in Docker.
"""

import ctypes
import os
import socket
import stat
import sys

_READ_ONLY, _NO_DEVICES = 1, 4


def _mount(device: str, folder: str) -> int:
    """Mount a read-only FUSE file system on a folder, and return the connection's descriptor."""
    connection = os.open(device, os.O_RDWR)
    options = (
        f"fd={connection},rootmode={stat.S_IFDIR:o},user_id=0,group_id=0,"
        "allow_other,default_permissions"
    )
    flags = ctypes.c_ulong(_READ_ONLY | _NO_DEVICES)
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.mount(b"topstitch", os.fsencode(folder), b"fuse", flags, options.encode()):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return connection


if __name__ == "__main__":
    try:
        socket.send_fds(socket.socket(fileno=int(sys.argv[1])), [b"."], [_mount(*sys.argv[2:])])
    except OSError as error:
        sys.exit(f"cannot mount FUSE: {error.strerror}")
