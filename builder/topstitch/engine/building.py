"""Run commands on top of an image with Docker's own builder, and take the layers that they make."""

import hashlib
import io
import tarfile
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from isal import igzip

from topstitch.engine.client import Engine, docker_errors
from topstitch.engine.saving import saved
from topstitch.errors import CheckError, OutsideError
from topstitch.oci.compression import CHUNK, ChunkReader, decompressed
from topstitch.oci.digest import hex_of
from topstitch.progress import Progress

_TAIL_LINES = 30


def build_image(engine: Engine, dockerfile: str, progress: Progress) -> str:
    """Build a Dockerfile with no context in the daemon, and return the new image's ID."""
    tail: deque[str] = deque(maxlen=_TAIL_LINES)
    image_id = ""
    with docker_errors("build the `run` steps"):
        for event in engine.api.build(
            fileobj=io.BytesIO(dockerfile.encode()), rm=True, forcerm=True, decode=True
        ):
            image_id = event.get("aux", {}).get("ID", image_id)
            for line in filter(str.strip, event.get("stream", "").splitlines()):
                tail.append(f"  | {line}")
                if line.startswith("Step") and ": RUN " in line:
                    progress.step(line)
            if "error" in event:
                message = "\n".join([f"a `run` step failed: {event['error']}", *tail])
                raise CheckError(message, "Correct the step. It runs as root, in the base.")
    return image_id


def new_layers(engine: Engine, image_id: str, inherited: int) -> list[str]:
    """The diffIDs above the first `inherited` layers."""
    layers = (engine.inspect_image(image_id) or {}).get("RootFS", {}).get("Layers") or []
    return list(layers[inherited:])


def extract_layers(
    engine: Engine, image_id: str, diff_ids: Sequence[str], folder: Path, progress: Progress
) -> None:
    """Write each of these layers as gzip to a file in `folder`, named by its diffID's hex."""
    wanted = set(map(hex_of, diff_ids))
    stream = io.BufferedReader(ChunkReader(saved(engine, image_id, progress)), CHUNK)
    scratch = folder / "candidate"
    with tarfile.open(fileobj=stream, mode="r|", bufsize=CHUNK) as tar:
        # The classic store's file names do not tell which layer is which; only the hash does.
        for member in tar:
            if not (wanted and member.isreg() and (content := tar.extractfile(member))):
                continue
            hasher = hashlib.sha256()
            with scratch.open("wb") as raw, igzip.IGzipFile("", "wb", 2, raw, 0) as packed:  # type: ignore[no-untyped-call]
                for chunk in decompressed(_chunks(content), member.name):
                    hasher.update(chunk)
                    packed.write(chunk)  # type: ignore[no-untyped-call]
            if hasher.hexdigest() in wanted:
                wanted.remove(hasher.hexdigest())
                scratch.rename(folder / hasher.hexdigest())
    if wanted:
        raise OutsideError(
            "Docker saved the image without the layers of the `run` steps", "See the daemon's log."
        )


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    while chunk := file.read(CHUNK):
        yield chunk
