"""A recipe's `run` steps, as layers on the base. They are kept while their inputs stand."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from topstitch.errors import TopstitchError
from topstitch.oci.compression import CHUNK
from topstitch.oci.derive import with_layer
from topstitch.oci.digest import digest_of, hex_of, short, verified
from topstitch.oci.image import Blob, Image, Layer
from topstitch.oci.manifest import OCI_LAYER, Descriptor, to_json
from topstitch.progress import Progress
from topstitch.recipe.dockerfile import render_dockerfile
from topstitch.store.cache import Cache


class _NotBuiltError(TopstitchError):
    pass


def with_run_steps(
    image: Image, steps: Sequence[str], may_build: bool, cache: Cache, progress: Progress
) -> Image:
    """Without `may_build`, Docker is not used, and steps that were never built are left out."""

    def make(file: Path) -> None:
        if not may_build:
            raise _NotBuiltError("the `run` steps have not been built here")
        _build(image, steps, file, progress)

    inputs = digest_of(to_json([image.config.digest, steps]))
    try:
        file = cache.file("run", hex_of(inputs), make)
    except _NotBuiltError as error:
        progress.warn(f"{error}, so the patches are judged without them")
        return image
    if may_build:
        progress.warn("the layers of `run` steps are not reproducible; a rebuild can change them")
    # One file, so that the cache keeps or drops it whole: a line of JSON, then the blobs.
    with file.open("rb") as stream:
        listed, start = json.loads(stream.readline()), stream.tell()
    for fields in listed:
        descriptor = Descriptor.from_json(fields)
        layer = Layer(Blob(descriptor, partial(_read, file, start, descriptor)), fields["diff_id"])
        image = with_layer(image, layer, "topstitch: run")
        start += descriptor.size
    return image


def _build(image: Image, steps: Sequence[str], file: Path, progress: Progress) -> None:
    from topstitch.runners.docker.building import build_image, extract_layers, new_layers
    from topstitch.runners.docker.client import Engine
    from topstitch.runners.docker.loading import load

    engine = Engine()
    dockerfile = render_dockerfile(load(engine, image, progress), image.config, steps)
    image_id = build_image(engine, dockerfile, progress)
    diff_ids = new_layers(engine, image_id, len(image.layers))
    with tempfile.TemporaryDirectory(prefix="topstitch-") as scratch, file.open("wb") as out:
        if diff_ids:
            extract_layers(engine, image_id, diff_ids, Path(scratch), progress)
        blobs = [Path(scratch, hex_of(diff_id)) for diff_id in diff_ids]
        listed = [
            {**_describe(blob).to_json(), "diff_id": diff_id}
            for blob, diff_id in zip(blobs, diff_ids, strict=True)
        ]
        out.write(to_json(listed) + b"\n")
        for blob in blobs:
            with blob.open("rb") as content:
                shutil.copyfileobj(content, out)


def _describe(blob: Path) -> Descriptor:
    with blob.open("rb") as content:
        digest = hashlib.file_digest(content, "sha256").hexdigest()
    return Descriptor(OCI_LAYER, f"sha256:{digest}", blob.stat().st_size)


def _read(file: Path, start: int, descriptor: Descriptor) -> Iterator[bytes]:
    with file.open("rb") as stream:
        stream.seek(start)
        size = descriptor.size
        chunks = (stream.read(min(CHUNK, size - done)) for done in range(0, size, CHUNK))
        yield from verified(
            chunks, descriptor.digest, f"layer {short(descriptor.digest)} in {file}"
        )
