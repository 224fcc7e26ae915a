"""Spans: parts of a stored layer that can be fetched, verified and inflated on their own."""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from topstitch.layers import inflater
from topstitch.layers.inflater import InflateError, Inflater
from topstitch.oci.compression import Compression, corrupt, decompressed, resized, sniffed

# A span ends at the first deflate block past either size.
_STORED_BYTES = 1 << 20
_TAR_BYTES = 6 << 20
# A span is inflated in memory, and a deflate block may be of any size.
_LARGEST = 32 << 20


@dataclass(frozen=True)
class Span:
    """A range of a stored layer, and the range of the tar that it inflates to."""

    start: int  # Its offset in the stored layer.
    stop: int
    tar_start: int
    tar_stop: int
    digest: str  # The digest of the stored bytes.
    # For gzip: how many bits of the byte before `start` belong to it, and their value.
    bits: int | None = None
    value: int = 0

    def inflated(self, stored: bytes, window: bytes) -> bytes:
        """Inflate the span's stored bytes to its part of the tar.

        `window` is the tar's bytes just before it. Raise ValueError if they do not fit the span.
        """
        if self.bits is None:
            return stored
        stream, parts, missing = Inflater(), [], self.tar_stop - self.tar_start
        if self.start:
            stream.resume(self.bits, self.value, window)
        stream.feed(stored)
        while missing > 0 and not stream.needs_input:
            parts.append(stream.inflate())
            missing -= len(parts[-1])
        if missing:
            raise InflateError("a span has another size than its index says")
        return b"".join(parts)


class SpanCutter:
    """Decompresses a layer, and records its spans on the way. A zstd layer has none."""

    def __init__(self, scratch: Path):
        self._scratch = scratch
        self._spans: list[tuple[Span, int]] = []
        self._open = Span(0, 0, 0, 0, "")
        self._hasher = hashlib.sha256()
        self._window_size = self._stored = self._tar = 0

    def __enter__(self) -> "SpanCutter":
        # On disk, since windows add up to a thirtieth of the layer.
        self._windows = tempfile.TemporaryFile(dir=self._scratch)
        return self

    def __exit__(self, *_: object) -> None:
        self._windows.close()

    def decompressed(self, chunks: Iterable[bytes], what: str) -> Iterator[bytes]:
        """Yield a layer's tar from its stored chunks, recording spans if its compression allows."""
        compression, whole = sniffed(chunks)
        if compression is Compression.NONE:
            yield from self._plain(whole)
        elif compression is Compression.GZIP and inflater.is_available():
            try:
                yield from self._gzip(whole)
            except InflateError as error:
                raise corrupt(what, error, whole) from error
        else:
            yield from decompressed(whole, what)

    def spans(self) -> Iterator[tuple[Span, bytes]]:
        """Yield each span with its window, or none at all if any span is too large.

        Call this after the whole layer has been decompressed.
        """
        sizes = chain.from_iterable(
            (span.stop - span.start, span.tar_stop - span.tar_start) for span, _ in self._spans
        )
        if max(sizes, default=0) <= _LARGEST:
            self._windows.seek(0)
            for span, size in self._spans:
                yield span, self._windows.read(size)

    def _plain(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Pass an uncompressed layer through, cutting a span after each piece."""
        for piece in resized(chunks, _STORED_BYTES):
            self._advance(memoryview(piece), len(piece))
            self._cut(None)
            yield piece

    def _gzip(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Inflate a gzip layer, cutting a span at a deflate block's end whenever one is due."""
        stream = Inflater()
        self._open = replace(self._open, bits=0)
        # Pieces of one size, so that how the bytes arrived does not move a span.
        for piece in resized(chunks, _STORED_BYTES // 4):
            stream.feed(piece)
            while not stream.needs_input:
                # Stopping at every block is slow, so that begins only when a span is full.
                before, is_due = stream.position, self._is_due()
                tar = stream.inflate(stop_at_block=is_due)
                self._advance(memoryview(piece)[before : stream.position], len(tar))
                if is_due and (boundary := stream.boundary()):
                    self._cut(*boundary)
                yield tar
        if not stream.is_between_members:
            raise InflateError("it ends before its end-of-stream marker")
        self._cut(None)

    def _is_due(self) -> bool:
        """Whether the open span is large enough to end at the next deflate block."""
        stored, tar = self._stored - self._open.start, self._tar - self._open.tar_start
        return stored >= _STORED_BYTES or tar >= _TAR_BYTES

    def _advance(self, stored: memoryview, tar_bytes: int) -> None:
        """Count more stored and inflated bytes, and hash the stored ones for the open span."""
        self._hasher.update(stored)
        self._stored += len(stored)
        self._tar += tar_bytes

    def _cut(self, bits: int | None, value: int = 0, window: bytes = b"") -> None:
        """End the open span here. The arguments describe the start of the next."""
        if self._tar > self._open.tar_start:
            digest = f"sha256:{self._hasher.hexdigest()}"
            ended = replace(self._open, stop=self._stored, tar_stop=self._tar, digest=digest)
            self._spans.append((ended, self._window_size))
            self._open = Span(self._stored, 0, self._tar, 0, "", bits, value)
            self._hasher = hashlib.sha256()
            self._window_size = self._windows.write(window)
