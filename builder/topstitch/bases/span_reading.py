"""Read verified bytes at any offset of a layer's tar, by fetching ranges of its blob."""

import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable
from functools import lru_cache

from topstitch.layers.listing import Listing, Window
from topstitch.oci.digest import digest_of, hex_of
from topstitch.oci.image import RangeSource
from topstitch.oci.manifest import Descriptor
from topstitch.store.cache import Cache

_SPANS = "spans"
# For all layers together. A span inflates to about 3 MB.
_INFLATED_SPANS = 16


class NoSpansError(Exception):
    """Spans do not work for this layer, and it must be read whole."""


class SpanReader:
    """Reads a layer's tar through spans: compressed ranges that can be inflated separately.

    It is safe to use from several threads. Spans are cached in their compressed form.
    """

    def __init__(
        self,
        listing: Listing,
        block: Callable[[int], bytes | None],
        blob: Descriptor,
        source: RangeSource,
        cache: Cache,
    ):
        self.spans = listing.spans()
        self._starts = [span.tar_start for span, _ in self.spans]
        self._locks = [threading.Lock() for _ in self.spans]
        self._block, self._blob, self._source, self._cache = block, blob, source, cache
        self._has_ranges: bool | None = None
        self._first_request = threading.Lock()

    def numbers(self, start: int, stop: int) -> range:
        """The spans that hold these bytes of the tar."""
        return range(bisect_right(self._starts, start) - 1, bisect_right(self._starts, stop - 1))

    def read(self, start: int, stop: int) -> bytes:
        """Return a byte range of the uncompressed tar, inflating only the spans that hold it."""
        parts = []
        for number in self.numbers(start, stop):
            with self._locks[number]:
                tar, first = _inflated(self, number), self._starts[number]
            parts.append(tar[max(start - first, 0) : stop - first])
        return b"".join(parts)

    def missing(self, numbers: Iterable[int]) -> list[int]:
        """Return those of the span numbers whose spans are not in the cache."""
        known = (number for number in numbers if 0 <= number < len(self.spans))
        return [n for n in known if not self._cache.has(_SPANS, hex_of(self.spans[n][0].digest))]

    def fetch(self, number: int) -> None:
        """Download one span, and the window that inflating it needs, into the cache."""
        with self._locks[number]:
            if self.missing([number]):
                self._stored(number)
        self._kept_window(self.spans[number][1])

    def inflate(self, number: int) -> bytes:
        """Decompress a span, given the window of bytes that comes before it."""
        span, window = self.spans[number]
        try:
            if window.size and window.block is None:
                # The window holds a credential, so the listing omits it. Read it from the span
                # before.
                before = self.read(span.tar_start - window.size, span.tar_start)
            else:
                before = self._kept_window(window)
            return span.inflated(self._stored(number), before)
        except (ValueError, RecursionError) as error:
            raise NoSpansError(str(error)) from error

    def _kept_window(self, window: Window) -> bytes:
        """Return a span's decompression window from the listing's blocks."""
        if window.block is None:
            return b""
        if (block := self._block(window.block)) is None:
            raise NoSpansError("its seek points cannot be read")
        return block[window.start : window.start + window.size]

    def _stored(self, number: int) -> bytes:
        """Return a span's compressed bytes from the cache, or fetch, verify and cache them."""
        span, _ = self.spans[number]
        if stored := self._cache.kept(_SPANS, span.digest):
            return stored
        stored = self._part(span.start, span.stop)
        if stored is None:
            raise NoSpansError("the registry does not send ranges")
        if digest_of(stored) != span.digest:
            raise NoSpansError("a range of it came back corrupt")
        self._cache.keep(_SPANS, stored)
        return stored

    def _part(self, start: int, stop: int) -> bytes | None:
        """Fetch a range of the blob. Return None if the server does not support ranges."""
        # One range goes first: a server that ignores ranges answers each with the whole layer.
        with self._first_request:
            if self._has_ranges is None:
                stored = self._source.part(self._blob, start, stop)
                self._has_ranges = stored is not None
                return stored
        return self._source.part(self._blob, start, stop) if self._has_ranges else None


_inflated = lru_cache(_INFLATED_SPANS)(SpanReader.inflate)
