"""The layers of an image that the local daemon holds, byte for byte.

A container's merged files would be quicker to get, but they lose which layer holds what, and
with it the promise of one digest however the base was read.
"""

import tarfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import IO, Self, cast

from topstitch.engine.client import Engine, docker_errors
from topstitch.engine.quick_check import CONNECT_SECONDS
from topstitch.errors import OutsideError
from topstitch.oci.compression import CHUNK, ChunkReader, decompressed
from topstitch.oci.digest import hex_of
from topstitch.oci.image import Image, Layer

# The classic store copies a whole image to its own disk before it sends any of it.
_ALWAYS_SAVED_BYTES = 2e9
_SAVED_PER_DOWNLOADED_BYTE = 10


@dataclass(frozen=True)
class HeldImage:
    """An image that the local daemon holds, whose layers can be read instead of downloaded."""

    engine: Engine
    image: Image
    identifier: str
    size: int

    @classmethod
    def find(cls, image: Image, image_ids: Iterable[str]) -> Self | None:
        """Find the image in a local daemon under one of `image_ids`. None if it is not there."""
        try:
            engine = Engine(CONNECT_SECONDS)
            if not engine.is_local:
                return None
            patient, engine.api.timeout = engine.api.timeout, CONNECT_SECONDS
            for name in image_ids:
                found = engine.inspect_image(name) or {}
                if (found.get("RootFS") or {}).get("Layers") == image.config.diff_ids:
                    engine.api.timeout = patient
                    return cls(engine, image, name, found.get("Size") or 0)
        # Docker's client raises the last two for any malformed entry in its config.json.
        except (OutsideError, TypeError, ValueError):
            pass
        return None

    def is_worth_saving(self, layer: Layer) -> bool:
        """Whether `docker save` is likely to be cheaper than downloading this layer."""
        spared = layer.blob.descriptor.size * _SAVED_PER_DOWNLOADED_BYTE
        return self.engine.uses_containerd_store or self.size <= max(_ALWAYS_SAVED_BYTES, spared)

    def saved_tars(self, layers: Iterable[Layer]) -> Iterator[Iterator[bytes]]:
        """Run `docker save` once, and yield each uncompressed tar that may be one of `layers`.

        The caller must hash a tar to learn which layer it is.
        """
        names = {
            hex_of(name) for each in layers for name in (each.diff_id, each.blob.descriptor.digest)
        }
        with docker_errors("save the base"):
            stream = ChunkReader(self.engine.api.get_image(self.identifier, CHUNK))
            try:
                with closing(tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK)) as archive:
                    for member in archive:
                        name = member.name.rpartition("/")[2]
                        if member.isreg() and (name == "layer.tar" or name in names):
                            content = cast(IO[bytes], archive.extractfile(member))
                            yield decompressed(_saved_chunks(content), "a layer from Docker")
            except tarfile.TarError as error:
                raise OutsideError(f"Docker's copy of the base broke off: {error}") from error


def _saved_chunks(content: IO[bytes]) -> Iterator[bytes]:
    """Yield the output of `docker save` in chunks, with Docker's errors translated."""
    with docker_errors("save the base"):
        yield from iter(partial(content.read, CHUNK), b"")
