"""Layer compression, as streams of bounded chunks."""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import chain
from typing import TYPE_CHECKING

from topstitch.errors import OutsideError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

CHUNK = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZSTD_SKIPPABLE_MAGIC = b"\x2a\x4d\x18"
_STORED_BLOCK = 0xFFFF


class ChunkReader(io.RawIOBase):
    """A read-only file over an iterable of chunks."""

    def __init__(self, chunks: Iterable[bytes]):
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        """Fill a buffer from the current chunk, and return the number of bytes."""
        self._rest = self._rest or memoryview(next(self._chunks, b""))
        target = memoryview(buffer)
        count = min(len(target), len(self._rest))
        target[:count], self._rest = self._rest[:count], self._rest[count:]
        return count


def resized(chunks: Iterable[bytes], size: int) -> Iterator[bytes]:
    """Re-split a stream into chunks of `size` bytes. The last may be shorter."""
    reader = io.BufferedReader(ChunkReader(chunks))
    return iter(lambda: reader.read(size), b"")


class Compression(Enum):
    NONE = auto()
    GZIP = auto()
    ZSTD = auto()


def sniffed(chunks: Iterable[bytes]) -> tuple[Compression, Iterator[bytes]]:
    """Detect a stream's compression, and return it with the whole stream.

    The first bytes decide, since media types are often wrong.
    """
    source = iter(chunks)
    head = b""
    while len(head) < len(_ZSTD_MAGIC) and (more := next(source, None)) is not None:
        head += more
    whole = chain([head], source)
    if head.startswith(GZIP_MAGIC):
        return Compression.GZIP, whole
    is_zstd = head.startswith(_ZSTD_MAGIC) or head[1:4] == _ZSTD_SKIPPABLE_MAGIC
    return Compression.ZSTD if is_zstd else Compression.NONE, whole


def decompressed(chunks: Iterable[bytes], what: str) -> Iterator[bytes]:
    """Decompress a gzip or zstd stream, or pass a plain one through. `what` names it in errors."""
    import zstandard
    from isal import igzip, isal_zlib

    compression, whole = sniffed(chunks)
    try:
        if compression is Compression.GZIP:
            with igzip.open(io.BufferedReader(ChunkReader(whole), CHUNK)) as gzip:  # type: ignore[no-untyped-call]
                yield from iter(lambda: gzip.read(CHUNK), b"")
        elif compression is Compression.ZSTD:
            frames = zstandard.ZstdDecompressor().stream_reader(
                io.BufferedReader(ChunkReader(whole), CHUNK), CHUNK, read_across_frames=True
            )
            yield from iter(lambda: frames.read(CHUNK), b"")
        else:
            yield from whole
    except (EOFError, igzip.BadGzipFile, isal_zlib.error, zstandard.ZstdError) as error:  # type: ignore[misc]
        raise corrupt(what, error, whole) from error


def corrupt(what: str, error: Exception, rest: Iterable[bytes]) -> OutsideError:
    """Build the error for a stream that does not decompress, after reading the rest of it."""
    for _ in rest:  # A digest mismatch, raised at the end, is the better explanation.
        pass
    return OutsideError(f"{what} is corrupt: {error}", "The stored image is damaged; push it anew.")


def stored_gzip(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Wrap a stream in gzip framing without compressing it.

    Deflate libraries differ in their output from build to build, and that would change the digest.
    """
    yield GZIP_MAGIC + b"\x08\x00\x00\x00\x00\x00\x00\xff"
    checksum = size = 0
    reader = io.BufferedReader(ChunkReader(chunks), CHUNK)
    while block := reader.read(_STORED_BLOCK):
        checksum, size = zlib.crc32(block, checksum), size + len(block)
        yield struct.pack("<BHH", 0, len(block), len(block) ^ 0xFFFF) + block
    yield struct.pack("<BHHII", 1, 0, 0xFFFF, checksum, size & 0xFFFFFFFF)
