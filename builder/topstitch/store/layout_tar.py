"""An OCI image layout in an uncompressed tar file: reading it in place, and writing its parts."""

import posixpath
import re
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from topstitch.errors import NotFoundError
from topstitch.oci.compression import CHUNK
from topstitch.oci.digest import hex_of, verified
from topstitch.oci.manifest import LARGEST_DOCUMENT, Descriptor, Manifest
from topstitch.progress import Progress

TAR_END = bytes(2 * tarfile.BLOCKSIZE)
_BLOBS = "blobs/sha256/"
# No digest names another file there, such as the `._NAME` that tar adds on macOS.
_BLOB_PATH = re.compile(_BLOBS + "[0-9a-f]{64}")


def blob_path(digest: str) -> str:
    """Return the name of a blob inside a layout's tar."""
    return _BLOBS + hex_of(digest)


def tar_member(name: str, size: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A file's header, content and padding."""
    header = tarfile.TarInfo(name)
    header.size = size
    yield header.tobuf()
    yield from chunks
    if padding := -size % tarfile.BLOCKSIZE:
        yield bytes(padding)


class LayoutTar:
    """An `ImageSource` that reads a layout's tar in place. A malformed tar raises ValueError."""

    origin = None

    def __init__(self, file: Path):
        self._file = file
        try:
            with tarfile.open(file, "r:") as tar:
                self._members = {posixpath.normpath(m.name): m for m in tar if m.isreg()}
        except tarfile.TarError as error:
            raise ValueError(f"it is not a whole tar file ({error})") from error

    def document(self, name: str) -> bytes:
        """Read a small file such as index.json whole. Raise if it is too large."""
        if self._member(name).size > LARGEST_DOCUMENT:
            raise ValueError(f"{name} is past the limit of {LARGEST_DOCUMENT >> 20} MiB")
        return b"".join(self._read(name))

    def manifest(self, tag_or_digest: str | None) -> Manifest:
        """Read a manifest by its digest. Tags are not supported."""
        digest = str(tag_or_digest)
        raw = self.document(blob_path(digest))
        return Manifest(b"".join(verified([raw], digest, f"a manifest in {self._file}")))

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        """Yield a blob's chunks, and check its digest at the end."""
        digest = descriptor.digest
        return verified(self._read(blob_path(digest)), digest, f"a blob in {self._file}")

    def part(self, descriptor: Descriptor, start: int, stop: int) -> bytes:
        """Read a byte range of a blob."""
        return b"".join(self._read(blob_path(descriptor.digest), start, stop))

    def read_ahead(self, descriptor: Descriptor) -> None:
        """Do nothing: a local file needs no prefetching."""

    def size_of(self, digest: str) -> int | None:
        """Return a blob's size, or None if the tar lacks it."""
        member = self._members.get(blob_path(digest))
        return member.size if member else None

    def verify(self, progress: Progress) -> None:
        """Check each blob against the digest in its name."""
        blobs = {name: each for name, each in self._members.items() if _BLOB_PATH.fullmatch(name)}
        total = sum(member.size for member in blobs.values())
        with progress.transfer(f"Checking {self._file.name}", total) as advance:
            for name in blobs:
                digest = f"sha256:{name.removeprefix(_BLOBS)}"
                for chunk in verified(self._read(name), digest, "a blob"):
                    advance(len(chunk))

    def _member(self, name: str) -> tarfile.TarInfo:
        """Return the tar's member of this name, or raise NotFoundError."""
        if name not in self._members:
            raise NotFoundError(f"{self._file.name} lacks {name}")
        return self._members[name]

    def _read(self, name: str, start: int = 0, stop: int | None = None) -> Iterator[bytes]:
        """Yield a range of a member's content, straight from the tar file."""
        member = self._member(name)
        stop = member.size if stop is None else min(stop, member.size)
        with self._file.open("rb") as file:
            file.seek(member.offset_data + start)
            yield from (file.read(min(CHUNK, stop - done)) for done in range(start, stop, CHUNK))
