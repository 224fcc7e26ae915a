"""A layer's working set: the parts of its files that tests read, in a form that is quick to read.

An import touches scattered pages of large libraries. Their spans are several times as large, and
gzip is slow to inflate. The file is a zstd frame for each piece, then one for the table of pieces
as JSON, and then that frame's size.
"""

import json
import os
import threading
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import zstandard

_SIZE_BYTES = 8
# The most that the kernel reads through FUSE at once.
_LARGEST_PIECE = 128 << 10
# Passing on so many needless bytes costs less than another read.
_LARGEST_GAP = 16 << 10


class Piece(NamedTuple):
    """A range of a file that a test read."""

    member: int  # The file's position in the layer's tar.
    offset: int
    size: int
    path: str
    time: float  # When it was first read, which orders the pieces of all layers.


def joined(pieces: Iterable[Piece]) -> list[Piece]:
    """Join the pieces that overlap or lie close together, and sort them as in the tar."""
    result: list[Piece] = []
    for piece in sorted(pieces):
        last, stop = result[-1] if result else None, piece.offset + piece.size
        if (
            last
            and last.member == piece.member
            and piece.offset <= last.offset + last.size + _LARGEST_GAP
            and stop <= last.offset + _LARGEST_PIECE
        ):
            size = max(last.size, stop - last.offset)
            result[-1] = last._replace(size=size, time=min(last.time, piece.time))
        else:
            result.append(piece)
    return result


def packed(pieces: Iterable[tuple[Piece, bytes]]) -> Iterator[bytes]:
    """Yield the chunks of a working set, from its pieces and their content."""
    compressor, table = zstandard.ZstdCompressor(level=3, write_checksum=True), []
    for piece, content in pieces:
        yield (frame := compressor.compress(content))
        table.append([*piece, len(frame)])
    yield (frame := compressor.compress(json.dumps(table).encode()))
    yield len(frame).to_bytes(_SIZE_BYTES)


class WorkingSet:
    """An open working set. Several threads may read it, even after its file is pruned."""

    def __init__(self, file: Path):
        """Open the file. Raise ValueError if its table is damaged."""
        self._file = os.open(file, os.O_RDONLY)
        self._decompressor, self._lock = zstandard.ZstdDecompressor(), threading.Lock()
        self._frames: dict[Piece, tuple[int, int]] = {}
        self._of_member: defaultdict[int, list[Piece]] = defaultdict(list)
        try:
            end = os.fstat(self._file).st_size - _SIZE_BYTES
            size, start = min(int.from_bytes(os.pread(self._file, _SIZE_BYTES, end)), end), 0
            for *fields, stored in json.loads(self._frame(end - size, size)):
                self._frames[Piece(*fields)] = (start, stored)
                start += stored
        except (OSError, TypeError, zstandard.ZstdError) as error:
            raise ValueError(f"{file} is not a working set") from error
        self.pieces = sorted(self._frames)
        for piece in self.pieces:
            self._of_member[piece.member].append(piece)

    def __del__(self) -> None:
        if hasattr(self, "_file"):
            os.close(self._file)

    def read(self, member: int, start: int, stop: int) -> bytes | None:
        """Read a range of a file. None if a part of it is not here, or is damaged."""
        pieces, parts = self._of_member.get(member, []), []
        while start < stop:
            before = bisect_right(pieces, start, key=lambda each: each.offset)
            earlier = (pieces[number] for number in reversed(range(before)))
            piece = next((each for each in earlier if each.offset + each.size > start), None)
            if piece is None:
                return None
            try:
                content = self._frame(*self._frames[piece])
            except zstandard.ZstdError:
                return None
            parts.append(content[start - piece.offset : stop - piece.offset])
            start = piece.offset + piece.size
        return b"".join(parts)

    def _frame(self, start: int, size: int) -> bytes:
        """Decompress the frame at this place in the file."""
        with self._lock:
            return self._decompressor.decompress(os.pread(self._file, size, start))
