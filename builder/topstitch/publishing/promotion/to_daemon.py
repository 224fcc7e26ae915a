"""Load a published image into a Docker daemon, sending only the layers that it lacks."""

from contextlib import closing

from topstitch.engine.client import Engine
from topstitch.engine.loading import lacking_layers, load, load_index
from topstitch.engine.ports import daemon_address
from topstitch.errors import CheckError
from topstitch.oci.reference import Reference
from topstitch.progress import Progress
from topstitch.publishing.promotion.published_image import PublishedImage


def copy_to_daemon(
    image: PublishedImage, name: Reference, progress: Progress, *, force: bool
) -> str:
    """Load the image of the daemon's platform, and give it the tags under `name`.

    Return `docker-daemon:` for this machine's daemon, followed by its address for any other.
    """
    engine = Engine()
    with closing(engine.api):
        _load(image, engine, name, force, progress)
        address = daemon_address(engine)
    if address.scheme not in ("ssh", "http", "https"):
        return "docker-daemon:"
    return f"docker-daemon:{address.scheme}://{address.netloc.rpartition('@')[2]}"


def _load(
    image: PublishedImage, engine: Engine, name: Reference, force: bool, progress: Progress
) -> None:
    """Load the image for the daemon's platform into it. Raise if there is no such image."""
    images = image.images
    native = next((each for each in images.images if engine.runs(each.platform)), None)
    if native is None:
        raise CheckError(
            f"the image is for {', '.join(str(each.platform) for each in images.images)}, and "
            f"Docker runs on {engine.info['OSType']}/{engine.info['Architecture']}",
            "Add that platform to the recipe's `platforms`, or point DOCKER_HOST at another host.",
        )
    if not force:
        own_ids = (images.digest, native.manifest.digest, native.config.digest)
        found = {tag: engine.inspect_image(f"{name.name}:{tag}") for tag in image.tags}
        taken = {tag: old["Id"] for tag, old in found.items() if old and old["Id"] not in own_ids}
        image.require_free_tags(taken, name.name)
    if image.absent_layers:
        needed = {layer.blob.descriptor.digest for layer in lacking_layers(engine, native)}
        image.require_layers(needed, "Docker")
    identifier = load(engine, native, progress)
    if not engine.uses_containerd_store:
        progress.warn(
            "this Docker uses the classic image store, which keeps no manifest digest: start the "
            "image by its tag, or pull the digest once, which then downloads no layer"
        )
    elif images.root.is_index:
        identifier = load_index(engine, images)
    for tag in image.tags:
        engine.tag(identifier, name.name, tag)
