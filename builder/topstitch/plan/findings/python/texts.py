"""Hold much source text in little memory."""

import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Generic, TypeVar

import zstandard

from topstitch.errors import OutsideError

_MOST_IN_MEMORY = 1 << 20

Held = TypeVar("Held")
Text = TypeVar("Text")


def packed(data: bytes) -> bytes:
    """Compress a text to about a quarter. Equal texts stay equal."""
    # Without the copy, the result keeps a buffer as large as the text.
    return bytes(memoryview(zstandard.compress(data, 1)))


def unpacked(data: bytes) -> bytes:
    return zstandard.decompress(data)


class LazyTexts(Mapping[str, Text], Generic[Held, Text]):
    """Texts by name, each of which is made from what is held for it whenever it is asked for."""

    def __init__(self, held: Mapping[str, Held], make: Callable[[Held], Text]):
        self._held, self._make = held, make

    def __getitem__(self, name: str) -> Text:
        return self._make(self._held[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)


def on_disk(texts: Iterable[tuple[str, bytes]]) -> Mapping[str, bytes]:
    """Keep named texts in a temporary file, which reads five times faster than packed ones.

    A few stay in memory, or an image of many small packages would use up the file descriptors.
    """
    file = tempfile.SpooledTemporaryFile(_MOST_IN_MEMORY, prefix="topstitch-")  # noqa: SIM115

    def read(place: tuple[int, int]) -> bytes:
        file.seek(place[0])
        return file.read(place[1])

    def write(text: bytes) -> tuple[int, int]:
        try:
            place = file.tell(), file.write(text)
            file.flush()
        except OSError as failure:
            with suppress(OSError):  # Closing tries to write the rest once more.
                file.close()
            raise scratch_error(failure) from None
        return place

    weakref.finalize(read, file.close)
    return LazyTexts({name: write(text) for name, text in texts}, read)


def scratch_error(failure: OSError) -> OutsideError:
    """The error for texts that cannot be written to the temporary folder."""
    return OutsideError(
        f"{tempfile.gettempdir()}: {failure.strerror or failure}",
        "The findings copy source there. Free some space, or set TMPDIR to another folder.",
    )
