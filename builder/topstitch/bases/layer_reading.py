"""Read a layer's files from the cache, the published index, Docker, or the layer itself."""

import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import groupby
from pathlib import Path

import zstandard

from topstitch.bases.daemon_copy import LISTINGS, DaemonCopy, listing_name
from topstitch.bases.published_index import PublishedIndex, key_of
from topstitch.bases.span_reading import NoSpansError, SpanReader
from topstitch.errors import OutsideError
from topstitch.layers import inflater, listing
from topstitch.layers.large_files import Spool, read_saved
from topstitch.layers.listing import Block, Listing, Row
from topstitch.layers.scan import scan
from topstitch.layers.spans import SpanCutter
from topstitch.layers.tar_stream import members, tar_of
from topstitch.layers.unpacked import UnpackedTar, write_unpacked
from topstitch.layers.working_set import Piece, WorkingSet
from topstitch.oci.digest import hex_of, short
from topstitch.oci.image import Layer
from topstitch.oci.parallel import in_parallel
from topstitch.progress import Progress
from topstitch.store.cache import Cache

_FILES = "files"
_UNPACKED = "unpacked"
SPANS_AT_ONCE = 16


class CachedLayer:
    """A layer whose listing is found or made on first use. It is safe to use from several threads.

    `before_listing` is called when the cache has no listing, to read ahead in lower layers.
    """

    def __init__(
        self,
        layer: Layer,
        daemon: DaemonCopy | None,
        index: PublishedIndex | None,
        cache: Cache,
        progress: Progress,
        before_listing: Callable[[bool], None],
    ):
        self.layer = layer
        # The numbers of the spans and blocks that were read, to fetch ahead another time.
        self.used_spans: set[int] = set()
        self.used_blocks: set[int] = set()
        # What tests read that the working set lacks.
        self.missed: list[tuple[Piece, Row]] = []
        self._daemon, self._index = daemon, index
        self._cache, self._progress = cache, progress
        self._before_listing = before_listing
        self._lock = threading.RLock()
        self._listing: Listing | None = None
        self._own: Listing | None = None
        self._published: Listing | None = None
        self._blocks: list[Block] = []
        self._spans: SpanReader | None = None
        self._spans_failed = False
        self._read_failure: OutsideError | None = None
        self._unpacked: UnpackedTar | None = None
        self._spool: Spool | None = None

    @property
    def is_listed(self) -> bool:
        """Whether this machine has read the layer."""
        return self._cache.has(LISTINGS, listing_name(self.layer.diff_id))

    @property
    def listing(self) -> Listing:
        """The layer's file listing: from the cache or the published index, or else by a scan."""
        if self._listing is None:
            with self._lock:
                self._listing = self._listing or self._published_listing() or self.own_listing()
        return self._listing

    def own_listing(self) -> Listing:
        """Return the listing that this machine made from the layer, and make it if needed."""
        with self._lock:
            if self._own is None:
                if self._daemon and not self.is_listed:
                    try:
                        self._daemon.list_by_saving(self.layer)
                    except OutsideError as error:
                        self._pass_over_daemon(error)
                name = listing_name(self.layer.diff_id)
                self._own = self._cache.load(LISTINGS, name, self._scan, Listing)
                self._listing = self._listing or self._own
            return self._own

    def read(self, row: Row) -> bytes:
        """Read a whole file. Unlike `read_at`, this never keeps a copy of the whole layer."""
        if (kept := self._kept(row)) is not None:
            return kept
        name = f"{hex_of(self.layer.diff_id)}.{row.member}.v{listing.FORMAT}.zst"
        if row.tar_start is not None and not self._cache.has(_FILES, name):
            data = self._from_spans(row.tar_start, row.tar_start + row.size, rescan=False)
            if data is not None:
                return data
        read = partial(read_saved, row=row)
        with self._lock:
            return self._cache.load(_FILES, name, partial(self._save, row), read)

    def read_at(self, row: Row, offset: int, size: int) -> bytes:
        """Read a verified part of a file, cut short at its end. Raise OutsideError on failure."""
        stop = min(offset + size, row.size)
        if offset >= stop:
            return b""
        with self._failing_once():
            if row.block is not None or row.tar_start is None:
                return self.read(row)[offset:stop]
            start, stop = row.tar_start + offset, row.tar_start + stop
            data = self._from_spans(start, stop, rescan=True)
            return self._from_unpacked(start, stop) if data is None else data

    def working_set(self) -> WorkingSet | None:
        """Return what earlier tests read of this layer, if the pinned index has that."""
        return self._index.working_set(key_of(self.layer)).result() if self._index else None

    def read_again(self, path: str, row: Row, offset: int, size: int) -> bytes | None:
        """Read a part of a file from the working set. If that lacks it, note it and return None."""
        stop, working_set = min(offset + size, row.size), self.working_set()
        if offset >= stop:
            return b""
        if working_set and (data := working_set.read(row.member, offset, stop)):
            return data
        self.missed.append((Piece(row.member, offset, stop - offset, path, time.time()), row))
        return None

    def spans_of(self, row: Row, offset: int, size: int) -> range:
        """The spans that `read_at` would need; none for small text, and in a zstd layer."""
        stop = min(offset + size, row.size)
        if row.block is not None or row.tar_start is None or offset >= stop:
            return range(0)
        reader = self._span_reader(rescan=True)
        return reader.numbers(row.tar_start + offset, row.tar_start + stop) if reader else range(0)

    def fetches(self, spans: Iterable[int]) -> list[Callable[[], None]]:
        """Return a function that fetches each uncached span among these, and ignores failures."""
        reader = self._span_reader(rescan=False)

        def fetch(reader: SpanReader, number: int) -> None:
            """Download one span ahead of time. A failure is left for the real read to report."""
            # The read that needs the span will meet the failure too, and report it.
            with suppress(NoSpansError, OutsideError):
                reader.fetch(number)

        return (
            [partial(fetch, reader, number) for number in reader.missing(spans)] if reader else []
        )

    def block_fetches(self, numbers: Collection[int]) -> list[Callable[[], object]]:
        """Return a fetch function for each consecutive run of these index blocks not yet cached."""
        if not (self._index and self.listing is self._published):
            return []
        wanted = [b for b in self._blocks if b.number in numbers and not self._index.holds(b)]
        rows = groupby(enumerate(wanted), lambda each: (each[1].number - each[0], each[1].page))
        return [partial(self._index.fetch, self.layer, [b for _, b in row]) for _, row in rows]

    @contextmanager
    def _failing_once(self) -> Iterator[None]:
        """Remember the first failure of a read, and raise it at once on later reads.

        A program reads again and again, and each failure costs retries or a whole download.
        """
        if self._read_failure:
            raise OutsideError.of(self._read_failure.problems)
        try:
            yield
        except OutsideError as error:
            self._read_failure = error
            raise

    def _published_listing(self) -> Listing | None:
        """Fetch the layer's listing from the published index, unless this machine has its own."""
        if self._index and not self.is_listed:
            self._before_listing(False)
            self._published = self._index.listing(self.layer)
            self._blocks = self._published.blocks() if self._published else []
        return self._published

    def _kept(self, row: Row) -> bytes | None:
        """Return a file's content if the listing's blocks store it, otherwise None."""
        if row.size == 0:
            return b""
        if row.block is None:
            return None
        self.used_blocks.add(row.block)
        if (block := self._block(self.listing, row.block)) is None:
            # The index has failed, and another machine's blocks may differ from this one's.
            row = self.own_listing().same_file(row)
            if row.block is None or (block := self._block(self.own_listing(), row.block)) is None:
                return None
        return block[row.start : row.start + row.size]

    def _block(self, source: Listing, number: int) -> bytes | None:
        """Return one decompressed block of a listing's stored content, through a cache."""
        return _block(self, source, number)

    def _read_block(self, source: Listing, number: int) -> bytes | None:
        """Read and decompress one block of stored content, from the index or the local listing."""
        if self._index and source is self._published:
            block = self._blocks[number]
            page = [each for each in self._blocks if each.page == block.page]
            packed = self._index.packed_block(self.layer, block, page)
        else:
            packed = source.packed_block(number)
        return zstandard.decompress(packed) if packed else None

    def _span_reader(self, *, rescan: bool) -> SpanReader | None:
        """Return a reader of the layer's spans, or None if it cannot be read in ranges.

        With `rescan`, a listing that came from Docker's tar, and so has no spans, is made again
        from the blob.
        """
        blob = self.layer.blob
        if self._spans_failed or not blob.ranges or not inflater.is_available():
            return None
        with self._lock:
            if self._spans is None:
                source = self._own or self.listing
                if source.blob_digest != blob.descriptor.digest:
                    if not rescan:
                        return None
                    name = listing_name(self.layer.diff_id)
                    source = self._cache.load(LISTINGS, name, self._scan_blob, self._of_blob)
                    self._own = source
                block = partial(self._block, source)
                self._spans = SpanReader(source, block, blob.descriptor, blob.ranges, self._cache)
            return self._spans if self._spans.spans else None

    def _from_spans(self, start: int, stop: int, *, rescan: bool) -> bytes | None:
        """Read a range of the layer's tar through its spans. Return None if they do not work."""
        if not (reader := self._span_reader(rescan=rescan)):
            return None
        numbers = reader.numbers(start, stop)
        self.used_spans.update(numbers)
        try:
            if len(numbers) > 1:
                in_parallel(reader.fetch, reader.missing(numbers), SPANS_AT_ONCE)
            return reader.read(start, stop)
        except NoSpansError as error:
            if not self._spans_failed:
                self._spans_failed = True
                digest = short(self.layer.blob.descriptor.digest)
                self._progress.warn(f"reading all of layer {digest}: {error}")
            return None

    def _from_unpacked(self, start: int, stop: int) -> bytes:
        """Read a range of the layer's tar from a cached copy of the whole, made if needed."""
        if self._unpacked:
            with suppress(ValueError):
                return self._unpacked.read(start, stop)

        def make(file: Path) -> None:
            """Download the layer, and store its tar in a form that can be read at any offset."""
            write_unpacked(tar_of(self.layer, self._progress), file)

        def read(file: Path) -> tuple[UnpackedTar, bytes]:
            """Open the stored tar, and read the wanted range from it."""
            return (unpacked := UnpackedTar(file)), unpacked.read(start, stop)

        name = f"{hex_of(self.layer.diff_id)}.v1"
        with self._lock, self._failing_once():
            self._unpacked, data = self._cache.load(_UNPACKED, name, make, read)
        return data

    def _of_blob(self, file: Path) -> Listing:
        """Open a listing. Raise ValueError if it was not made from this layer's stored blob."""
        if (found := Listing(file)).blob_digest != self.layer.blob.descriptor.digest:
            raise ValueError(f"{file} has no spans for this blob")
        return found

    def _scan(self, file: Path) -> None:
        """Announce that the layer must be read whole, and write its listing to `file`."""
        self._before_listing(True)
        self._scan_blob(file)

    def _scan_blob(self, file: Path) -> None:
        """Read the layer's blob once, and write its listing and spans to `file`."""
        with SpanCutter(file.parent) as cutter:
            entries = members(self.layer, self._progress, cutter.decompressed)
            scan(entries, file, self.layer.blob.descriptor.digest, cutter.spans())

    def _save(self, row: Row, file: Path) -> None:
        """Save one file of the layer to `file`, reading through the layer if it is not spooled."""
        spool = self._spool = self._spool or Spool(file.parent)
        if not spool.holds(row):
            spool.fill(members(self.layer, self._progress), self._own or self.listing, row)
        spool.save(row, file)

    def _pass_over_daemon(self, error: OutsideError) -> None:
        """Warn that reading from Docker failed, and stop using it for this layer."""
        self._progress.warn(f"reading from the registry instead: {error.problems[0].message}")
        self._daemon = None


# For all layers together. A block inflates to about half a megabyte.
_block = lru_cache(32)(CachedLayer._read_block)
