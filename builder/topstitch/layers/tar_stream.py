"""One strict pass over a layer's tar."""

import posixpath
import tarfile
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Self, cast

from topstitch.errors import OutsideError
from topstitch.oci.compression import decompressed
from topstitch.oci.digest import short, verified
from topstitch.oci.image import Layer
from topstitch.progress import Progress, metered

Member = tuple[tarfile.TarInfo, Callable[[], bytes]]


def members(layer: Layer, progress: Progress) -> Iterator[Member]:
    """Each entry, with a function that reads its content until the next one is taken.

    The digest and the diffID are known to be right only once the iterator has ended.
    """
    descriptor = layer.blob.descriptor
    what = f"layer {short(descriptor.digest)}"
    stored = metered(layer.blob.chunks(), progress, f"Reading {what}", descriptor.size)
    stream = _ForwardFile(verified(decompressed(stored, what), layer.diff_id, what))
    try:
        with tarfile.TarFile(
            fileobj=cast(IO[bytes], stream), tarinfo=_StrictTarInfo, encoding="utf-8"
        ) as tar:

            def content() -> bytes:
                return cast(IO[bytes], tar.extractfile(cast(tarfile.TarInfo, member))).read()

            while member := tar.next():
                yield member, content
                tar.members.clear()  # type: ignore[attr-defined]
    except (tarfile.TarError, ValueError) as error:
        stream.drain()  # A digest mismatch is the better explanation.
        raise OutsideError(
            f"{what} is not a whole tar archive: {error}", "The image is damaged; push it anew."
        ) from error
    stream.drain()


def image_path(name: str) -> str:
    """A member's path in the image. As in extractors, `..` cannot climb above the root."""
    return posixpath.normpath("/" + name.lstrip("/"))


class _StrictTarInfo(tarfile.TarInfo):
    """`tarfile` takes a damaged header for the end of the archive; here it is an error."""

    @classmethod
    def fromtarfile(cls, tar: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(tar)
        except tarfile.EmptyHeaderError:  # type: ignore[attr-defined]
            raise tarfile.EOFHeaderError from None  # type: ignore[attr-defined]
        except (tarfile.InvalidHeaderError, tarfile.TruncatedHeaderError) as error:  # type: ignore[attr-defined]
            raise tarfile.ReadError(str(error)) from error


class _ForwardFile:
    """Lets `tarfile` seek past contents without copying them, as its own stream mode does not."""

    def __init__(self, chunks: Iterable[bytes]):
        self._chunks = iter(chunks)
        self._chunk = b""
        self._chunk_start = 0
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seekable(self) -> bool:
        return True

    def seek(self, position: int) -> None:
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
        for _ in self._chunks:
            pass
