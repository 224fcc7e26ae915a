"""A program: `preload.py LIST FOLDER` reads parts of a mounted image into the kernel's cache.

It runs on another core ahead of the test, which then need not wait for each answer of FUSE. The
list is JSON, with a path, an offset and a size for each read.
"""

import contextlib
import json
import os
import sys


def _preload(reads: list[tuple[str, int, int]]) -> None:
    """Do each read, and list the folder of each file, as Python does before an import."""
    listed = set()
    for path, offset, size in reads:
        with contextlib.suppress(OSError):
            if (folder := os.path.dirname(path)) not in listed:
                listed.add(folder)
                os.listdir(folder)
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                # This reads just that range, and neither copies it nor waits for it.
                os.posix_fadvise(file, offset, size, os.POSIX_FADV_WILLNEED)
            finally:
                os.close(file)


if __name__ == "__main__":
    with open(sys.argv[1]) as listing:
        wanted = json.load(listing)
    os.chroot(sys.argv[2])  # So that no link leads out of the image.
    os.chdir("/")
    _preload(wanted)
