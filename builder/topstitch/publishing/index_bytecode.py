"""Choose the bytecode that is published with the layer index."""

import hashlib
from contextlib import suppress
from itertools import takewhile

from topstitch.bases.layer_reading import CachedLayer
from topstitch.bases.published_index import BYTECODE_BLOBS
from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError
from topstitch.files.view import real_path
from topstitch.layers.index_format import BYTECODE
from topstitch.layers.listing import decode
from topstitch.layers.view import LayeredView
from topstitch.oci.image import Blob, Image
from topstitch.oci.reference import Reference
from topstitch.publishing.cached_blob import cached_blob
from topstitch.smoke.bytecode import KeptBytecode, packed, size_of
from topstitch.smoke.import_bytecode import Key

# Less than this is compiled in a few tenths of a second, and is not worth a change to the lock.
SMALLEST_GAIN = 1 << 20


def bytecode_to_publish(
    base: Image, index: Reference | None, known: list[CachedLayer], reader: BaseReader
) -> Blob | None:
    """The pinned index's records for a base, with this machine's. None if those add too little.

    `known` are the layers that the index lists. No other is read.
    """
    kept = KeptBytecode(base, index, reader)
    if size_of(own := kept.own()) < SMALLEST_GAIN:
        return None
    published = kept.published()
    layers = map(reader.layer, reversed(base.layers))
    files = LayeredView(list(takewhile(known.__contains__, layers)))
    added = {key: own[key] for key in own.keys() - published.keys() if _is_indexed(key, files)}
    if size_of(added) < SMALLEST_GAIN:
        return None
    return cached_blob(BYTECODE, packed(published | added), reader.cache, BYTECODE_BLOBS)


def _is_indexed(key: Key, files: LayeredView[CachedLayer]) -> bool:
    """Whether a record's source is a file of the base whose text the index holds.

    That leaves out what the recipe adds, and what looks like a credential.
    """
    with suppress(InputError):
        path = decode(key.path)
        found = files.lookup(path) or files.lookup(real_path(files, path))
        if found and (found[1].block is not None or not found[1].size):
            return hashlib.sha256(found[0].read(found[1])).digest() == key.source
    return False
