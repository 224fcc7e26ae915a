"""Write changes as a layer whose bytes depend on nothing but the changes and the base."""

import hashlib
import posixpath
import tarfile
from collections.abc import Iterable, Iterator

from topstitch.files.changes import WHITEOUT_PREFIX, Overlay, Removal, Write
from topstitch.files.view import DEFAULT_FOLDER, Entry, Kind, ancestors
from topstitch.layers.scan import OPAQUE_MARKER, XATTR_PREFIX
from topstitch.oci.compression import stored_gzip
from topstitch.oci.digest import verified
from topstitch.oci.image import Blob, Image, Layer
from topstitch.oci.manifest import OCI_LAYER, Descriptor

_MARKER = Write(Entry(Kind.FILE, 0))
_TAR_TYPES = {
    Kind.FILE: tarfile.REGTYPE,
    Kind.FOLDER: tarfile.DIRTYPE,
    Kind.SYMLINK: tarfile.SYMTYPE,
}


def write_layer(changed: Overlay, mtime: int) -> Layer:
    """Build the layer that holds an overlay's changes.

    It is generated again whenever it is read, so it takes no disk and little memory.
    """
    entries = _entries(changed)
    tar_hash, blob_hash, size = hashlib.sha256(), hashlib.sha256(), 0

    def hashed_tar() -> Iterator[bytes]:
        """Yield the layer's tar, and hash it on the way for the diff ID."""
        for chunk in _tar(entries, mtime):
            tar_hash.update(chunk)
            yield chunk

    for chunk in stored_gzip(hashed_tar()):
        blob_hash.update(chunk)
        size += len(chunk)
    digest = f"sha256:{blob_hash.hexdigest()}"

    def chunks() -> Iterable[bytes]:
        """Write the compressed layer again, and check that it has the same digest."""
        return verified(stored_gzip(_tar(entries, mtime)), digest, "the new layer")

    return Layer(
        Blob(Descriptor(OCI_LAYER, digest, size), chunks), f"sha256:{tar_hash.hexdigest()}"
    )


def _entries(changed: Overlay) -> list[tuple[str, Write]]:
    """List a layer's tar entries in order: the changes, their parent folders and whiteouts."""
    entries: dict[str, Write] = {}
    for path, change in changed.changes.items():
        # overlay2 unpacks each layer alone, and would make missing parents root's, mode 0755.
        for folder in ancestors(path):
            if folder not in entries:
                entries[folder] = Write(changed.entry(folder) or DEFAULT_FOLDER)
        if isinstance(change, Removal):
            folder, name = posixpath.split(path)
            entries[posixpath.join(folder, WHITEOUT_PREFIX + name)] = _MARKER
        else:
            entries[path] = change
            if change.opaque:
                entries[posixpath.join(path, OPAQUE_MARKER)] = _MARKER
    return sorted(entries.items(), key=lambda item: _whiteouts_first(item[0]))


def _whiteouts_first(path: str) -> list[tuple[bool, str]]:
    """Sort key for paths that puts a folder's whiteouts before its other entries."""
    return [(not part.startswith(WHITEOUT_PREFIX), part) for part in path.split("/")]


def _tar(entries: Iterable[tuple[str, Write]], mtime: int) -> Iterator[bytes]:
    """Yield a tar archive of these entries, all with one modification time."""
    for path, write in entries:
        entry = write.entry
        header = tarfile.TarInfo(path.lstrip("/"))
        header.type, header.linkname = _TAR_TYPES[entry.kind], entry.link
        header.mode, header.uid, header.gid = entry.mode, entry.uid, entry.gid
        header.size, header.mtime = entry.size, mtime
        header.pax_headers = {XATTR_PREFIX + name: value for name, value in entry.xattrs}
        yield header.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
        yield from write.chunks()
        yield bytes(-entry.size % tarfile.BLOCKSIZE)
    yield bytes(2 * tarfile.BLOCKSIZE)


def file_time(image: Image) -> int:
    """The mtime of changed files: just after the base's, so JIT builds see them as newer."""
    return image.config.created + 1
