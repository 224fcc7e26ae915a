"""Download a blob, in parallel ranges where possible, resuming after lost connections."""

from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass

from topstitch.errors import OutsideError
from topstitch.oci.parallel import in_order
from topstitch.progress import Progress
from topstitch.registry.reply import Reply
from topstitch.registry.retry import Backoff, TransientError, retrying

# Registries limit each connection's speed. These two also bound a download's memory.
RANGE_BYTES = 4 << 20
_RANGES_AT_ONCE = 8
_DAMAGED = "The stored image is damaged and must be pushed anew."


@dataclass(frozen=True)
class Download:
    """The download of one blob.

    The caller must verify its bytes. Each retry calls `get` again, since signed URLs expire.
    """

    get: Callable[[Mapping[str, str]], Reply]
    size: int
    what: str
    progress: Progress

    def head(self) -> bytes | None:
        """Fetch the blob's first range, for reading ahead."""
        return self.part(0, min(self.size, RANGE_BYTES))

    def whole(self, head: "Future[bytes | None] | None" = None) -> Iterator[bytes]:
        """The blob's chunks. `head` is what reading ahead has fetched, if that worked."""
        delivered, opened = 0, None
        if head and not head.exception() and (first := head.result()):
            delivered = yield from self._in_ranges(first)
        elif self.size > RANGE_BYTES:
            # One range goes first: a cache that lacks the blob answers each with all of it.
            opened = retrying(lambda: self.get(_range(0, RANGE_BYTES)), self.progress)
            if opened.status != 200:
                delivered, opened = (yield from self._in_ranges(opened)), None
        yield from self._in_one_stream(delivered, opened)

    def part(self, start: int, stop: int, opened: Reply | None = None) -> bytes | None:
        """Fetch a byte range, with retries. None if the server ignores or mishandles ranges."""
        if stop - start == self.size:
            return b"".join(self._in_one_stream(0, opened))
        backoff, chunks = Backoff(self.progress), []
        while start < stop:
            before, reply, opened = start, opened, None
            try:
                with closing(reply or self.get(_range(start, stop))) as reply:
                    if not self._starts_at(reply, start):
                        return None
                    for chunk in reply.chunks():
                        chunks.append(chunk)
                        if (start := start + len(chunk)) > stop:
                            return None
                if start == before:
                    raise TransientError(f"a range of {self.what} came back empty", _DAMAGED)
            except TransientError as error:
                if start > before:
                    backoff.reset()
                backoff.wait_after(error)
        return b"".join(chunks)

    def _in_ranges(self, first: bytes | Reply) -> Generator[bytes, None, int]:
        """Yield the blob from parallel range requests, and return the number of bytes yielded.

        That is less than the blob's size if the server refuses a range.
        """

        def fetch(start: int) -> bytes | None:
            """Download the range that starts here, reusing the first response for the first
            range.
            """
            if start == 0 and isinstance(first, bytes):
                return first
            opened = first if start == 0 and isinstance(first, Reply) else None
            return self.part(start, min(start + RANGE_BYTES, self.size), opened)

        if isinstance(first, Reply) and not self._starts_at(first, 0):
            first.close()
            return 0
        delivered = 0
        for data in in_order(fetch, range(0, self.size, RANGE_BYTES), _RANGES_AT_ONCE):
            if data is None:
                break
            # In small chunks, since the queues of a layer's pass are bounded by their count.
            step = max(RANGE_BYTES // 8, 1)
            yield from (data[start : start + step] for start in range(0, len(data), step))
            delivered += len(data)
        return delivered

    def _starts_at(self, reply: Reply, start: int) -> bool:
        """Whether a reply is a partial one that begins at this offset of a blob of our size."""
        sent, _, total = reply.header("Content-Range").partition("/")
        is_there = reply.status == 206 and sent.startswith(f"bytes {start}-")
        return is_there and total in ("*", str(self.size))

    def _in_one_stream(self, delivered: int, opened: Reply | None) -> Iterator[bytes]:
        """Yield the blob from offset `delivered` over one connection, resuming if it breaks."""
        size, what, backoff, use_ranges = self.size, self.what, Backoff(self.progress), True
        while delivered < size:
            ranged = _range(delivered, size) if delivered and use_ranges else {}
            before, reply, opened = delivered, opened, None
            try:
                with closing(reply or self.get(ranged)) as reply:
                    position = self._start_of(reply, delivered)
                    if position is None:
                        use_ranges = False
                        raise TransientError(f"the range of {what} came back wrong", _DAMAGED)
                    for chunk in reply.chunks():
                        position += len(chunk)
                        if position > size:
                            raise OutsideError(f"{what} has more than its {size} bytes", _DAMAGED)
                        if position > delivered:
                            fresh, delivered = chunk[delivered - position :], position
                            yield fresh
                if delivered < size:
                    raise TransientError(f"{what} ends after {delivered} of {size} bytes", _DAMAGED)
            except TransientError as error:
                if delivered > before:
                    backoff.reset()
                backoff.wait_after(error)

    def _start_of(self, reply: Reply, asked: int) -> int | None:
        """The offset in the blob at which a reply starts. None for a range other than `asked`."""
        if reply.status in (206, 416):
            return asked if reply.header("Content-Range").startswith(f"bytes {asked}-") else None
        if (length := reply.header("Content-Length")) not in ("", str(self.size)):
            raise OutsideError(f"{self.what} has {length} bytes, not {self.size}", _DAMAGED)
        return 0


def _range(start: int, stop: int) -> dict[str, str]:
    """Return the Range header for the bytes from `start` up to `stop`."""
    # Closed, because some servers reject open-ended ranges.
    return {"Range": f"bytes={start}-{stop - 1}"}
