"""Read the files whose content a listing does not keep: binaries and very large texts."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

import zstandard

from topstitch.layers.listing import Listing, Row
from topstitch.layers.tar_stream import Member

_SMALLEST_BUDGET = 128 << 20
_NEAREST_BUDGET = 256 << 20


class Spool:
    """Temporary copies of a layer's large files, so that one pass serves several reads."""

    def __init__(self, folder: Path):
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._starts: dict[int, int] = {}

    def holds(self, row: Row) -> bool:
        """Whether the spool has a copy of this file."""
        return row.member in self._starts

    def fill(self, members: Iterable[Member], listing: Listing, wanted: Row) -> None:
        """Copy the wanted file out of a layer, with others that are likely to be read next.

        The whole layer is read, since its digest is checked at the end.
        """
        chosen, starts = _likely_wanted(listing, wanted), {}
        self._starts = {}
        self._file.seek(0)
        for position, (_, content) in enumerate(members):
            if position in chosen:
                starts[position] = self._file.tell()
                self._file.writelines(content())
        self._starts = starts

    def save(self, row: Row, file: Path) -> None:
        """Write a spooled file's content to `file`, compressed, for `read_saved`."""
        self._file.seek(self._starts[row.member])
        packer = zstandard.ZstdCompressor(level=1, write_checksum=True)
        with packer.stream_writer(file.open("wb"), row.size) as packed:
            for start in range(0, row.size, 1 << 20):
                packed.write(self._file.read(min(1 << 20, row.size - start)))


def read_saved(file: Path, row: Row) -> bytes:
    """Read a file that `Spool.save` wrote. Raise ValueError if it is damaged."""
    packed = file.read_bytes()
    try:
        if zstandard.frame_content_size(packed) == row.size:
            return zstandard.decompress(packed)
    except zstandard.ZstdError:
        pass
    raise ValueError(f"{file} is damaged")


def _likely_wanted(listing: Listing, wanted: Row) -> set[int]:
    """Choose the members to spool: the wanted one, the smallest, and those nearest to it."""
    files = sorted(listing.large_files(), key=lambda file: file[2])
    wanted_folder = next((folder for folder, member, _ in files if member == wanted.member), b"")
    nearest = sorted(files, key=lambda file: -len(os.path.commonpath([file[0], wanted_folder])))
    return {
        wanted.member,
        *_within(files, _SMALLEST_BUDGET),
        *_within([file for file in nearest if file[2] < _NEAREST_BUDGET // 4], _NEAREST_BUDGET),
    }


def _within(files: list[tuple[bytes, int, int]], budget: int) -> Iterator[int]:
    """Yield the members of the leading files whose sizes add up to at most `budget`."""
    totals = accumulate(size for _, _, size in files)
    return (member for (_, member, _), total in zip(files, totals, strict=True) if total <= budget)
