"""A blob's bytes, across however many connections it takes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing

from topstitch.errors import OutsideError
from topstitch.progress import Progress
from topstitch.registry.reply import Reply
from topstitch.registry.retry import Backoff, TransientError

_DAMAGED = "The stored image is damaged and must be pushed anew."


def resumed(
    get: Callable[[Mapping[str, str]], Reply], size: int, what: str, progress: Progress
) -> Iterator[bytes]:
    """A blob's chunks. Each retry calls `get` again, since signed URLs expire."""
    backoff = Backoff(progress)
    delivered, use_ranges = 0, True
    while delivered < size:
        # Closed, because some servers reject open-ended ranges.
        ranged = {"Range": f"bytes={delivered}-{size - 1}"} if delivered and use_ranges else {}
        before = delivered
        try:
            with closing(get(ranged)) as reply:
                position = 0
                if reply.status in (206, 416):
                    if not reply.header("Content-Range").startswith(f"bytes {delivered}-"):
                        use_ranges = False
                        raise TransientError(f"the range of {what} came back wrong", _DAMAGED)
                    position = delivered
                elif (length := reply.header("Content-Length")) not in ("", str(size)):
                    raise OutsideError(f"{what} has {length} bytes, not {size}", _DAMAGED)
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
