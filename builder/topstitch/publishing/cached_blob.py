"""Write a large blob of the layer index to the cache, so that it is never whole in memory."""

import hashlib
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from topstitch.oci.compression import CHUNK
from topstitch.oci.digest import hex_of
from topstitch.oci.image import Blob
from topstitch.oci.manifest import Descriptor
from topstitch.store.cache import Cache


def cached_blob(media_type: str, chunks: Iterable[bytes], cache: Cache, section: str) -> Blob:
    """Store the chunks under their digest, where this machine's later runs find them too."""
    hashed = hashlib.sha256()
    with cache.scratch(section) as scratch:
        with scratch.open("wb") as written:
            for chunk in chunks:
                hashed.update(chunk)
                written.write(chunk)
        blob = Descriptor(media_type, f"sha256:{hashed.hexdigest()}", scratch.stat().st_size)
        # Leased first, or a full cache would prune it as it is adopted.
        cache.adopt(cache.path(section, scratch.name), hex_of(blob.digest))
    return Blob(blob, partial(_chunks, cache.path(section, hex_of(blob.digest))))


def _chunks(file: Path) -> Iterator[bytes]:
    with file.open("rb") as opened:
        yield from iter(partial(opened.read, CHUNK), b"")
