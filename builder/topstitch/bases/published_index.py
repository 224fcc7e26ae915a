"""Read the layer index that a lock pins. A missing, damaged or mismatched table is skipped."""

import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import TypeVar

import zstandard

from topstitch.bases.daemon_copy import LISTINGS
from topstitch.errors import OutsideError, TopstitchError
from topstitch.layers.index_format import (
    IndexEntry,
    LayerKey,
    read_bytecode,
    read_index,
    unpack_table,
)
from topstitch.layers.listing import Block, Listing
from topstitch.layers.working_set import WorkingSet
from topstitch.oci.compression import ChunkReader
from topstitch.oci.digest import digest_of, hex_of, short
from topstitch.oci.image import Layer
from topstitch.oci.manifest import Descriptor
from topstitch.oci.parallel import in_background
from topstitch.oci.reference import ImageReference, Reference
from topstitch.progress import Progress
from topstitch.recipe.lock import Lock
from topstitch.recipe.recipe import Recipe
from topstitch.registry.repository import Repository
from topstitch.registry.transport import Hosts
from topstitch.store.cache import Cache

# These are cached apart from this machine's own listings, and named by their digests, so that a
# project whose lock does not pin them never finds them.
_TABLES = "index-tables"
_BLOCKS = "index-blocks"
BYTECODE_BLOBS = "index-bytecode"
WORKING_SETS = "index-working-sets"
_ROWS = ("SELECT * FROM entries", "SELECT * FROM whiteouts", "SELECT * FROM repeats")

T = TypeVar("T")


def pinned_index(recipe: Recipe, lock: Lock, base: ImageReference) -> Reference | None:
    """The reference of the layer index that the lock records for this base, if any."""
    target = recipe.destination
    if recipe.keys.layer_index and isinstance(target, Reference) and isinstance(base, Reference):
        return target.at(digest) if (digest := lock.layer_index(target.name, str(base))) else None
    return None


def key_of(layer: Layer) -> LayerKey:
    """Return the key of a layer in the index: its blob digest and its diff ID."""
    return layer.blob.descriptor.digest, layer.diff_id


def confirm(layer: Layer, table: Descriptor, cache: Cache) -> None:
    """Remember that a table agrees with this machine's own listing of the layer."""
    with suppress(OSError, OutsideError):  # A read-only cache only costs the comparison again.
        cache.path(LISTINGS, _confirmation(layer, table)).touch()


def _confirmation(layer: Layer, table: Descriptor) -> str:
    """Return the name of the empty file that marks a table as confirmed.

    It is hidden, so it does not count as an entry of the cache.
    """
    return f".{hex_of(layer.diff_id)}.{hex_of(table.digest)}.confirmed"


def _checked(table: Listing, layer: Layer) -> Listing:
    """Return the table, or raise if it is for another layer, as mixed-up annotations can cause."""
    blob = layer.blob.descriptor
    names = {table.blob_digest, table.diff_id} - {None}
    # The spans of a table may be of another compression of the layer, and are then not used.
    if not (table.diff_id == layer.diff_id or names == {blob.digest}):
        made = "was made for another layer" if names else "does not say which layer it is for"
        raise OutsideError(f"its table for layer {short(blob.digest)} {made}")
    return table


class PublishedIndex:
    """A layer index in a registry, whose tables and blocks are fetched on demand. Thread-safe."""

    def __init__(self, reference: Reference, hosts: Hosts, cache: Cache, progress: Progress):
        self._reference = reference
        self._repository = Repository(reference, progress, hosts)
        self._cache = cache
        self._progress = progress
        self._lock = threading.RLock()
        self._entries: dict[LayerKey, IndexEntry] | None = None
        self._bytecode: dict[str, Descriptor] = {}
        self._bytecode_lock = threading.Lock()
        self._tables: dict[LayerKey, Future[Listing]] = {}
        self._working_sets: dict[LayerKey, Future[WorkingSet | None]] = {}
        self._page_locks: dict[tuple[str, int], threading.Lock] = {}
        self._opened_pages: set[tuple[str, int]] = set()
        self._is_unread = self._has_warned = False

    def entries(self) -> dict[LayerKey, IndexEntry]:
        """Return the index's entries by layer, without those that have failed so far."""
        with self._lock:
            if self._entries is None:
                self._entries, self._is_unread = {}, False
                try:
                    manifest = self._repository.manifest(self._reference.digest)
                    self._entries, self._bytecode = read_index(manifest), read_bytecode(manifest)
                except TopstitchError as error:
                    self._is_unread = True
                    self._warn(error)
            return dict(self._entries)

    def entries_to_keep(self) -> dict[LayerKey, IndexEntry]:
        """Return the entries to carry into the next index, retrying a failed read of this one.

        Otherwise one failed request would drop all the layers that the index knew.
        """
        with self._lock:
            if self._is_unread:
                self._entries = None
            return self.entries()

    def bytecode_blob(self, config: str) -> Descriptor | None:
        """Return the blob of bytecode for the image with this config, unless it has failed."""
        self.entries()
        return self._bytecode.get(config)

    def bytecode(self, config: str) -> bytes:
        """Return that blob's content from the cache or the registry. Empty if it cannot be had."""
        if (blob := self.bytecode_blob(config)) is None:
            return b""
        return self._load_bytecode(config, partial(_verified, blob)) or b""

    def fetch_for_tests(self, *, streamed: bool) -> None:
        """Fetch all bytecode into the cache, and for `streamed` tests begin on the working sets."""
        for key in self.entries() if streamed else ():
            self.working_set(key)
        for config in list(self._bytecode):
            self._load_bytecode(config, Path.stat)

    def working_set(self, key: LayerKey) -> "Future[WorkingSet | None]":
        """Begin to open a layer's working set. It is None if there is none that can be had."""
        with self._lock:
            if key not in self._working_sets:
                self._working_sets[key] = in_background(partial(self._working_set, key))
            return self._working_sets[key]

    def read_ahead(self, layers: Iterable[Layer]) -> None:
        """Begin to fetch these layers' tables, which are small."""
        with self._lock:
            entries = self.entries()
            for key in map(key_of, layers):
                if key in entries and key not in self._tables:
                    self._tables[key] = in_background(partial(self._table, entries[key].table))

    def listing(self, layer: Layer) -> Listing | None:
        """Return a layer's published listing, or None if it is missing or unusable."""
        self.read_ahead([layer])
        try:
            table = self._tables.get(key_of(layer))
            return _checked(table.result(), layer) if table else None
        except OutsideError as error:
            self._give_up(layer, error)
            return None

    def is_right(self, layer: Layer, own: Listing) -> bool:
        """Whether the layer's entry agrees with this machine's own listing. A match is cached."""
        if (entry := self.entries().get(key_of(layer))) is None:
            return False
        if self._cache.has(LISTINGS, _confirmation(layer, entry.table)):
            return True
        table = self.listing(layer)
        if not (
            table
            and _listings_agree(table, own, lambda block: self.packed_block(layer, block, [block]))
        ):
            return False
        confirm(layer, entry.table, self._cache)
        return True

    def holds(self, block: Block) -> bool:
        """Whether a block is in the local cache already."""
        return self._cache.has(_BLOCKS, hex_of(block.digest))

    def packed_block(self, layer: Layer, block: Block, page: list[Block]) -> bytes | None:
        """Return a compressed block from the cache or the registry, or None on failure.

        The first block wanted from a page is fetched alone; a second one brings the rest of the
        page.
        """
        if found := self._cache.kept(_BLOCKS, block.digest):
            return found
        place = (layer.diff_id, block.page)
        with self._page_locks.setdefault(place, threading.Lock()):
            if found := self._cache.kept(_BLOCKS, block.digest):
                return found
            rest = [each for each in page if each == block or not self.holds(each)]
            wanted = rest if place in self._opened_pages else [block]
            self._opened_pages.add(place)
            return self.fetch(layer, wanted).get(block)

    def fetch(self, layer: Layer, blocks: list[Block]) -> dict[Block, bytes]:
        """Fetch and cache blocks of one page in one request. Return nothing on failure."""
        entry = self.entries().get(key_of(layer))
        if not (entry and entry.pack):
            return {}
        try:
            start = blocks[0].start
            data = self._repository.part(entry.pack, start, blocks[-1].stop)
            if data is None:
                return self._from_whole_pack(layer, entry.pack, blocks)
            found = {block: data[block.start - start : block.stop - start] for block in blocks}
            for block, packed in found.items():
                if digest_of(packed) != block.digest:
                    raise OutsideError(f"a part of {entry.pack.digest} is corrupt")
                self._cache.keep(_BLOCKS, packed)
            return found
        except OutsideError as error:
            self._give_up(layer, error)
            return {}

    def _from_whole_pack(
        self, layer: Layer, pack: Descriptor, wanted: list[Block]
    ) -> dict[Block, bytes]:
        """Download a whole pack, cache its blocks and return the wanted ones.

        This is for a server without ranges. The pack is still far smaller than the layer.
        """
        stream, found = BufferedReader(ChunkReader(self._repository.blob(pack))), {}
        for block in self._tables[key_of(layer)].result().blocks():
            packed = stream.read(block.stop - block.start)
            if digest_of(packed) != block.digest:
                raise OutsideError(f"a part of {pack.digest} is corrupt")
            self._cache.keep(_BLOCKS, packed)
            if block in wanted:
                found[block] = packed
        return found

    def _table(self, table: Descriptor) -> Listing:
        """Open a layer's published listing, downloading it into the cache if needed."""
        name = f"{hex_of(table.digest)}.sqlite"
        try:
            return self._cache.load(
                _TABLES,
                name,
                lambda file: unpack_table(self._repository.blob(table), file),
                Listing,
            )
        except ValueError:
            raise OutsideError(f"{table.digest} is not a layer's table") from None

    def _load_bytecode(self, config: str, read: Callable[[Path], T]) -> T | None:
        """Read a blob of bytecode, downloading it into the cache if needed. None on failure."""
        with self._bytecode_lock:
            try:
                blob = self._bytecode.get(config)
                return self._load(BYTECODE_BLOBS, blob, read) if blob else None
            except (OSError, OutsideError) as error:
                self._bytecode.pop(config, None)
                self._warn(error if isinstance(error, OutsideError) else OutsideError(str(error)))
                return None

    def _load(self, section: str, blob: Descriptor, read: Callable[[Path], T]) -> T:
        """Read a blob's file in the cache, downloading it first if that is absent or damaged."""

        def download(file: Path) -> None:
            with file.open("wb") as written:
                written.writelines(self._repository.blob(blob))

        return self._cache.load(section, hex_of(blob.digest), download, read)

    def _working_set(self, key: LayerKey) -> WorkingSet | None:
        """Open a layer's working set, downloading it into the cache if needed."""
        entry = self.entries().get(key)
        if entry is None or (blob := entry.working_set) is None:
            return None
        try:
            return self._load(WORKING_SETS, blob, WorkingSet)
        except ValueError:
            failure = OutsideError(f"{blob.digest} is not a working set")
        except OutsideError as error:
            failure = error
        with self._lock:
            if self._entries and key in self._entries:
                self._entries[key] = replace(entry, working_set=None)
            self._warn(failure)
        return None

    def _give_up(self, layer: Layer, error: OutsideError) -> None:
        """Stop using the index for this layer, and warn once."""
        with self._lock:
            (self._entries or {}).pop(key_of(layer), None)
            self._warn(error)

    def _warn(self, error: TopstitchError) -> None:
        """Warn, only once, that the layer index is not used because of this error."""
        if not self._has_warned:
            self._has_warned = True
            self._progress.warn(f"passing over the layer index: {error.problems[0].message}")


def _verified(blob: Descriptor, file: Path) -> bytes:
    """Read a blob's file in the cache. Raise ValueError if it is damaged."""
    if digest_of(data := file.read_bytes()) != blob.digest:
        raise ValueError(f"{file} is damaged")
    return data


def _listings_agree(
    published: Listing, own: Listing, packed_block: Callable[[Block], bytes | None]
) -> bool:
    """Whether a published listing and this machine's own describe the same files.

    `packed_block` fetches a block of the published one.
    """
    if any(published.query(rows) != own.query(rows) for rows in _ROWS):
        return False
    if own.blob_digest == published.blob_digest and own.spans() != published.spans():
        return False
    # Another version of zstd packs the same text into other bytes.
    return all(
        ours.digest == theirs.digest
        or _same_content(packed_block(theirs), own.packed_block(ours.number))
        for ours, theirs in zip(own.blocks(), published.blocks(), strict=False)
    )


def _same_content(theirs: bytes | None, ours: bytes) -> bool:
    """Whether two zstd blocks decompress to the same bytes."""
    try:
        return zstandard.decompress(theirs or b"") == zstandard.decompress(ours)
    except zstandard.ZstdError:
        return False
