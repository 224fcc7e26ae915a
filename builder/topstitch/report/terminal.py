"""Progress on stderr: bars on a terminal, plain lines elsewhere."""

import atexit
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from topstitch.progress import Progress

if TYPE_CHECKING:
    import rich.progress

# Smaller transfers are over before a line about them could be read.
_NOTABLE_BYTES = 1 << 20
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    """Replace control characters, so that logs and file contents cannot steer the terminal."""
    return _CONTROL.sub("\ufffd", text.replace("\r\n", "\n"))


def megabytes(size: int) -> str:
    """Format a number of bytes as megabytes, like 1,234.5 MB."""
    return f"{size / 1e6:,.1f} MB"


class LineProgress(Progress):
    """Reports progress as plain lines on stderr."""

    def step(self, text: str) -> None:
        """Print one line of progress on stderr."""
        # In one write, or the lines of two threads run together.
        print(f"{printable(text)}\n", end="", file=sys.stderr, flush=True)

    def warn(self, text: str) -> None:
        self.step(f"warning: {text}")

    @contextmanager
    def transfer(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """Announce a large transfer on one line, and ignore its progress."""
        if total >= _NOTABLE_BYTES:
            self.step(f"{label} ({megabytes(total)})")
        yield lambda count: None


class BarProgress(LineProgress):
    """Reports progress as lines on stderr, with a bar for each large transfer."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bars: rich.progress.Progress | None = None

    @contextmanager
    def transfer(self, label: str, total: int) -> Iterator[Callable[[int], None]]:
        """Show a bar for a large transfer during the block, and provide the function to advance
        it.
        """
        if total < _NOTABLE_BYTES:
            yield lambda count: None
            return
        with self._lock:
            bars = self._bars = self._bars or _start_bars()
            task = bars.add_task(label, total=total)
        try:
            yield lambda count: bars.advance(task, count)
        finally:
            with self._lock:
                bars.remove_task(task)
                if not bars.tasks:
                    bars.stop()
                    self._bars = None


def stderr_progress() -> Progress:
    """Return a progress reporter for stderr: with bars on a terminal, and else plain lines."""
    return BarProgress() if sys.stderr.isatty() else LineProgress()


def _start_bars() -> "rich.progress.Progress":
    """Start Rich's display of transfer bars on stderr."""
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    bars.start()
    atexit.register(bars.stop)  # Ctrl-C can strand a transfer, and with it a hidden cursor.
    return bars
