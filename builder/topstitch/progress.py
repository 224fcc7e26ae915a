"""Progress events. The library is silent unless its caller passes a subclass."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager


class Progress:
    """Receives events, possibly from several threads."""

    def step(self, text: str) -> None:
        """Report that a stage of the work begins."""

    def warn(self, text: str) -> None:
        """Report something that deserves attention but does not stop the work."""

    @contextmanager
    def transfer(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """Report a transfer of `total` bytes. Call the yielded function with each chunk's size."""
        yield lambda count: None


SILENT = Progress()


def metered(chunks: Iterable[bytes], progress: Progress, label: str, total: int) -> Iterator[bytes]:
    """Yield the chunks, and report their sizes as the progress of a transfer."""
    with progress.transfer(label, total) as advance:
        for chunk in chunks:
            yield chunk
            advance(len(chunk))
