"""Put an image into the daemon, sending only the layers that it lacks."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile

from docker.errors import APIError

from topstitch.engine.client import Engine, docker_errors
from topstitch.errors import OutsideError
from topstitch.oci.compression import CHUNK, decompressed
from topstitch.oci.digest import DIGEST, short
from topstitch.oci.image import Blob, Image, ImageSet, Layer
from topstitch.oci.labels import BASE_DIGEST
from topstitch.oci.manifest import OCI_INDEX, Manifest, to_json
from topstitch.progress import Progress, metered
from topstitch.store.layout import LAYOUT_MARKER
from topstitch.store.layout_tar import TAR_END, blob_path, tar_member

# Sending this many bytes again is quicker than looking further for an image that has them.
_TRIVIAL = 4 << 20


def image_id(engine: Engine, image: Image) -> str:
    """The ID that the daemon gives an image: its manifest's or config's digest, by store."""
    return image.manifest.digest if engine.uses_containerd_store else image.config.digest


def load(engine: Engine, image: Image, progress: Progress) -> str:
    """Load an image into the daemon unless it is there, and return its ID."""
    identifier = image_id(engine, image)
    if engine.inspect_image(identifier) and not engine.lacks_blobs(identifier):
        return identifier
    held = len(image.layers) - len(lacking_layers(engine, image))
    failure = _send(engine, image, held, progress)
    if held and not failure and engine.lacks_blobs(identifier):
        failure = "it holds them in another compression"
    if failure and held and "no space left" not in failure:
        # The image that had them may be gone by now, or be listed without being unpacked.
        progress.warn(f"Docker needs the base's layers after all: {failure}")
        failure = _send(engine, image, 0, progress)
    if failure:
        raise OutsideError(
            f"Docker could not load the image: {failure}",
            "Check the daemon's free disk space and its log.",
        )
    if engine.inspect_image(identifier) is None:
        raise OutsideError(
            f"Docker took the image but has none with the ID {identifier}", "See the daemon's log."
        )
    return identifier


def lacking_layers(engine: Engine, image: Image) -> tuple[Layer, ...]:
    """The layers that `load` must send."""
    held = _held_layers(engine, image)
    if engine.uses_containerd_store:
        # This store has the layers of `run` steps only in its own compression, not in ours.
        stored = takewhile(lambda layer: layer.blob.ranges, image.layers)
        held = min(held, len(list(stored)))
    return image.layers[held:]


def load_index(engine: Engine, images: ImageSet) -> str:
    """Give the containerd store the index above a loaded image, so that its digest is found.

    Return the index's ID in the daemon.
    """
    archive = b"".join([*_documents(images.root, {}), TAR_END])
    with docker_errors("load the image's index"):
        list(engine.api.load_image(archive, quiet=True) or [])
    if engine.inspect_image(images.digest) is None:
        raise OutsideError(f"Docker did not take the index {images.digest}", "See its log.")
    return images.digest


def _send(engine: Engine, image: Image, held: int, progress: Progress) -> str | None:
    """Load the image without its first `held` layers. Return the daemon's error, if any."""
    archive = _archive(image, held, engine.uses_containerd_store, progress)
    with docker_errors("load the image"):
        try:
            events = list(engine.api.load_image(archive, quiet=True) or [])
        except APIError as error:
            return str(error.explanation or error)
    for event in events:
        said = str(event.get("error") or event.get("stream") or "").strip()
        if "error" in event:
            return said
        # The containerd store reports a failed unpack as ordinary output, and keeps the image,
        # which the next run would take for a good one.
        if "Error unpacking" in said:
            with docker_errors("remove a broken image"), suppress(APIError):
                engine.api.remove_image(image_id(engine, image))
            return said
    return None


def _held_layers(engine: Engine, image: Image) -> int:
    """How many of the image's layers, from the bottom, some image in the daemon has too."""
    wanted, held = image.config.diff_ids, 0
    for name in _likely_holders(engine, image):
        theirs = ((engine.inspect_image(name) or {}).get("RootFS") or {}).get("Layers") or []
        shared = takewhile(lambda pair: pair[0] == pair[1], zip(wanted, theirs, strict=False))
        held = max(held, len(list(shared)))
        if held and sum(layer.blob.descriptor.size for layer in image.layers[held:]) < _TRIVIAL:
            break
    return held


def _likely_holders(engine: Engine, image: Image) -> Iterator[str]:
    """Yield the names of the daemon's images that may share layers with this one.

    The base comes first, since a host may have hundreds of images to ask about.
    """
    digest = image.config.labels.get(BASE_DIGEST, "")
    if image.layers and (origin := image.layers[0].blob.origin) and DIGEST.fullmatch(digest):
        yield f"{origin.name}@{digest}"
    with docker_errors("list its images"):
        identifiers = engine.api.images(quiet=True, all=True)
    yield from identifiers


def _archive(image: Image, held: int, reads_zstd: bool, progress: Progress) -> Iterator[bytes]:
    """Stream the tar for `docker load`, leaving out the first `held` layers.

    It has both manifest.json, for the classic store, and index.json, for the containerd store.
    """
    classic = {
        "Config": blob_path(image.config.digest),
        "RepoTags": None,
        "Layers": [blob_path(layer.blob.descriptor.digest) for layer in image.layers],
    }
    others = {"manifest.json": to_json([classic]), blob_path(image.config.digest): image.config.raw}
    yield from _documents(image.manifest, others)
    for blob in dict.fromkeys(layer.blob for layer in image.layers[held:]):
        yield from _layer_member(blob, reads_zstd, progress)
    yield TAR_END


def _documents(root: Manifest, others: dict[str, bytes]) -> Iterator[bytes]:
    """Stream the tar members of an OCI layout whose one entry is `root`, and `others`."""
    index = {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": [root.descriptor.to_json()]}
    own = {
        "oci-layout": LAYOUT_MARKER,
        "index.json": to_json(index),
        blob_path(root.digest): root.raw,
    }
    for name, data in (own | others).items():
        yield from tar_member(name, len(data), [data])


def _layer_member(blob: Blob, reads_zstd: bool, progress: Progress) -> Iterator[bytes]:
    """Stream a layer as a tar member, decompressing zstd unless the daemon can read it."""
    digest, size = blob.descriptor.digest, blob.descriptor.size
    chunks = metered(blob.chunks(), progress, f"Sending {short(digest)} to Docker", size)
    if reads_zstd or not blob.descriptor.media_type.endswith("zstd"):
        yield from tar_member(blob_path(digest), size, chunks)
        return
    # Engines before 23 cannot read zstd, and a tar header needs the size first.
    with tempfile.TemporaryFile() as plain:
        plain.writelines(decompressed(chunks, f"layer {short(digest)}"))
        size = plain.tell()
        plain.seek(0)
        yield from tar_member(blob_path(digest), size, iter(lambda: plain.read(CHUNK), b""))
