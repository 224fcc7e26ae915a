"""The bytecode that the built-in test keeps for a base, so that its modules are compiled once."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from topstitch.bases.reader import BaseReader
from topstitch.errors import OutsideError
from topstitch.oci.digest import hex_of
from topstitch.oci.image import Image
from topstitch.oci.reference import Reference
from topstitch.smoke.import_bytecode import Key, record, records

Records = dict[Key, memoryview]

_SECTION = "bytecode"
# Several times what vLLM and its dependencies need.
LARGEST = 128 << 20
# One test's records would otherwise replace those that another has just added.
_adding = threading.Lock()


class KeptBytecode:
    """The records of one platform's base: this machine's own, and those of the pinned index.

    The two are cached apart, so that only a project whose lock pins an index runs its code.
    """

    def __init__(self, base: Image, index: Reference | None, reader: BaseReader):
        self._base, self._cache = base.config.digest, reader.cache
        self._index = reader.index(index) if index else None
        self._name = f"{hex_of(self._base)}.v1"

    def published(self) -> Records:
        """Return the bytecode records that the pinned layer index holds for this base."""
        return dict(records(self._published()))

    def own(self) -> Records:
        """Return the bytecode records that this machine has cached for this base."""
        with suppress(OSError, OutsideError):
            if self._cache.has(_SECTION, self._name):
                data = self._cache.load(_SECTION, self._name, Path.touch, Path.read_bytes)
                return dict(records(data))
        return {}

    def for_test(self) -> bytes:
        """Return the published and this machine's own records, packed for a test's container."""
        published, own = self._published(), self.own()
        for key, _ in records(published) if own else ():
            own.pop(key, None)
        return b"".join([published, *packed(own)]) if own else published

    def _published(self) -> bytes:
        """Return the pinned index's blob of records, fetching it if the cache lacks it."""
        return self._index.bytecode(self._base) if self._index else b""

    def add(self, data: bytes) -> None:
        """Keep the records that a test made. If the cache takes none, that only costs time."""
        if not (added := dict(records(data))):
            return
        with _adding, suppress(OSError, OutsideError), self._cache.scratch(_SECTION) as file:
            merged = self.own() | added
            with file.open("wb") as written:
                written.writelines(packed(merged if size_of(merged) <= LARGEST else added))
            self._cache.adopt(file, self._name)


def packed(kept: Records) -> Iterator[bytes]:
    """Serialise bytecode records one by one, in the order of their keys."""
    return (record(key, kept[key]) for key in sorted(kept))


def size_of(kept: Records) -> int:
    return sum(map(len, kept.values()))
