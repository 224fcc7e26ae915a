"""A local copy of a layer's tar that can be read at any offset, for layers that have no spans."""

import os
import weakref
from array import array
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

import zstandard

from topstitch.oci.compression import resized

_FRAME = 1 << 20
_OFFSET_BYTES = 8


def write_unpacked(tar: Iterable[bytes], file: Path) -> None:
    """Write a tar as zstd frames of one uncompressed size, followed by a table of their offsets."""
    packer, offsets = zstandard.ZstdCompressor(level=1, write_checksum=True), array("Q", [0])
    with file.open("wb") as written:
        for frame in resized(tar, _FRAME):
            offsets.append(offsets[-1] + written.write(packer.compress(frame)))
        offsets.tofile(written)


class UnpackedTar:
    """Reads any range of a tar that `write_unpacked` wrote, and raises ValueError on damage.

    It keeps working if its file is pruned meanwhile.
    """

    def __init__(self, file: Path):
        self._descriptor = os.open(file, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        size = os.fstat(self._descriptor).st_size
        last = os.pread(self._descriptor, _OFFSET_BYTES, max(size - _OFFSET_BYTES, 0))
        if not last or (end := array("Q", last)[0]) >= size:
            raise ValueError(f"{file} is damaged")
        self._offsets = array("Q", os.pread(self._descriptor, size - end, end))
        self._frame = lru_cache(16)(self._read_frame)

    def read(self, start: int, stop: int) -> bytes:
        """Return a byte range of the tar, decompressing only the frames that hold it."""
        return b"".join(
            self._frame(first // _FRAME)[max(start - first, 0) : stop - first]
            for first in range(start - start % _FRAME, stop, _FRAME)
        )

    def _read_frame(self, number: int) -> bytes:
        """Decompress one frame of the file, or raise ValueError if it is damaged."""
        start, stop = self._offsets[number : number + 2]
        try:
            if 0 < stop - start < 2 * _FRAME:
                return zstandard.decompress(os.pread(self._descriptor, stop - start, start))
        except (zstandard.ZstdError, OverflowError):
            pass
        raise ValueError("an unpacked layer is damaged")
