"""Read a layer's tar in one pass, treating any damage as an error."""

import logging
import posixpath
import tarfile
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import IO, Self, cast

from topstitch.errors import OutsideError
from topstitch.layers.read_ahead import read_ahead
from topstitch.oci.compression import CHUNK, decompressed
from topstitch.oci.digest import short, verified
from topstitch.oci.image import Layer
from topstitch.progress import Progress, metered

# Long names and xattrs take kilobytes, and `tarfile` holds such a header in memory.
_LARGEST_HEADER = 1 << 20
_HEADER_TYPES = (b"x", b"g", b"X", tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK)

Member = tuple[tarfile.TarInfo, Callable[[], Iterator[bytes]]]
Decompress = Callable[[Iterable[bytes], str], Iterator[bytes]]

_log = logging.getLogger(__name__)


def members(
    layer: Layer, progress: Progress, decompress: Decompress = decompressed
) -> Iterator[Member]:
    """A layer's tar entries. Its digest and diffID are verified only when the iterator ends."""
    with closing(tar_of(layer, progress, decompress)) as tar:
        yield from tar_members(tar, f"layer {short(layer.blob.descriptor.digest)}")


def tar_of(
    layer: Layer, progress: Progress, decompress: Decompress = decompressed
) -> Generator[bytes, None, None]:
    """Yield a layer's decompressed tar, verified against its diffID at the end."""
    descriptor = layer.blob.descriptor
    what = f"layer {short(descriptor.digest)}"

    def stored() -> Generator[bytes, None, None]:
        """Yield the layer's compressed chunks, and report progress."""
        yield from metered(layer.blob.chunks(), progress, f"Reading {what}", descriptor.size)

    def inflated() -> Generator[bytes, None, None]:
        """Yield the layer's tar, while another thread reads the compressed chunks ahead."""
        with closing(read_ahead(stored())) as packed:
            yield from filter(None, decompress(packed, what))

    # Inflating takes one core; the download and both hashes share the other with the parsing.
    with closing(read_ahead(inflated())) as tar:
        yield from verified(tar, layer.diff_id, what)


def tar_members(chunks: Iterable[bytes], what: str) -> Iterator[Member]:
    """Yield each tar entry with a function that reads its content, valid until the next entry."""
    started, outcome = time.monotonic(), "stopped reading"
    _log.debug("reading %s", what)
    try:
        yield from _entries(chunks, what)
        outcome = "read"
    finally:
        _log.debug("%s %s in %.3f s", outcome, what, time.monotonic() - started)


def _entries(chunks: Iterable[bytes], what: str) -> Iterator[Member]:
    """Yield each member of a tar stream with a function that reads its content."""
    stream = _ForwardFile(chunks)
    try:
        with tarfile.TarFile(
            fileobj=cast(IO[bytes], stream), tarinfo=_StrictTarInfo, encoding="utf-8"
        ) as tar:
            while member := tar.next():
                yield member, partial(_content, tar, member, stream, what)
                tar.members.clear()  # type: ignore[attr-defined]
    except (tarfile.TarError, ValueError, RecursionError) as error:
        raise _broken(stream, what, error) from error
    stream.drain()


def _content(
    tar: tarfile.TarFile, member: tarfile.TarInfo, stream: "_ForwardFile", what: str
) -> Iterator[bytes]:
    """Yield one tar member's content in chunks. Raise if the archive ends early."""
    # An ordinary file follows its header, and needs none of `extractfile`'s buffering.
    source = cast(IO[bytes], tar.extractfile(member)) if member.issparse() else stream
    try:
        for start in range(0, member.size, CHUNK):
            size = min(CHUNK, member.size - start)
            if len(chunk := source.read(size)) < size:
                raise tarfile.ReadError("unexpected end of data")
            yield chunk
    except tarfile.TarError as error:
        raise _broken(stream, what, error) from error


def _broken(stream: "_ForwardFile", what: str, error: Exception) -> OutsideError:
    """Read the stream to its end, and return the error for a damaged tar."""
    stream.drain()  # A digest mismatch is the better explanation.
    return OutsideError(
        f"{what} is not a whole tar archive: {error}", "The image is damaged; push it anew."
    )


def image_path(name: str) -> str:
    """A member's path in the image. As in extractors, `..` cannot climb above the root."""
    return posixpath.normpath("/" + name.lstrip("/"))


class _StrictTarInfo(tarfile.TarInfo):
    """A `TarInfo` that raises on a damaged header, which `tarfile` takes for the archive's end."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        """Read the next header, and raise ReadError if it is damaged or cut short."""
        try:
            return super().fromtarfile(tar)
        except tarfile.EmptyHeaderError:  # type: ignore[attr-defined]
            raise tarfile.EOFHeaderError from None  # type: ignore[attr-defined]
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from error

    def _proc_member(self, tar: tarfile.TarFile) -> Self:
        """Refuse an extended header of an absurd size before `tarfile` reads it into memory."""
        if self.type in _HEADER_TYPES and not 0 <= self.size <= _LARGEST_HEADER:
            raise tarfile.ReadError(f"an extended header claims {self.size} bytes")
        return cast(Self, super()._proc_member(tar))  # type: ignore[misc]


class _ForwardFile:
    """A forward-only file over chunks.

    It lets `tarfile` seek past contents without copying them, which its own stream mode does not.
    """

    def __init__(self, chunks: Iterable[bytes]):
        self._chunks = filter(None, chunks)
        self._chunk = b""
        self._chunk_start = 0
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
        """Skip forward to a position. Going back raises."""
        if position < self._position:
            raise tarfile.ReadError("an entry overlaps the one before it")
        self._position = position

    def read(self, size: int) -> bytes:
        parts = []
        while size:
            offset = self._position - self._chunk_start
            if offset >= len(self._chunk):
                self._chunk_start += len(self._chunk)
                self._chunk = next(self._chunks, b"")
                if not self._chunk:
                    # Some writers leave out the last entry's padding, and extractors accept that.
                    padding = -self._chunk_start % tarfile.BLOCKSIZE
                    if size == 1 and self._position == self._chunk_start + padding - 1:
                        self._position += 1
                        return b"\0"
                    break
                continue
            part = self._chunk[offset : offset + size]
            parts.append(part)
            self._position += len(part)
            size -= len(part)
        return b"".join(parts)

    def drain(self) -> None:
        """Consume the remaining chunks."""
        for _ in self._chunks:
            pass
