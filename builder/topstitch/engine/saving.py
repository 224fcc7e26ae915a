"""Get an image's layers back out of the daemon."""

from collections.abc import Iterator

from topstitch.engine.client import Engine, docker_errors
from topstitch.oci.compression import CHUNK
from topstitch.progress import Progress, metered


def saved(engine: Engine, image_id: str, progress: Progress) -> Iterator[bytes]:
    """Stream the bytes of `docker save`. The daemon has no way to send only some layers."""
    size = (engine.inspect_image(image_id) or {}).get("Size", 0)
    with docker_errors("save an image"):
        chunks = engine.api.get_image(image_id, CHUNK)
        yield from metered(chunks, progress, "Reading the image from Docker", size)
