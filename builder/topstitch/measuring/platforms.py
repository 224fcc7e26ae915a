"""Choose the platform on which an image is measured."""

from topstitch.container import CannotRunError
from topstitch.oci.image import Image, ImageSet
from topstitch.runners.runner import Runner


def native_image(images: ImageSet, runner: Runner) -> Image:
    """Return the first image that runs without emulation, which would distort any measurement."""
    for image in images.images:
        if not runner.is_foreign(image.platform):
            return image
    raise CannotRunError(
        "this Docker host could run the image only under emulation",
        "Point DOCKER_HOST at a host of the image's platform.",
    )
