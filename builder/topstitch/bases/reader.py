"""Resolve bases and read their files."""

from collections.abc import Sequence
from dataclasses import dataclass

from topstitch.bases.layer_reading import CachedLayer, DaemonCopy
from topstitch.bases.sources import open_source
from topstitch.errors import NotFoundError
from topstitch.files.view import FileView
from topstitch.layers.view import LayeredView
from topstitch.oci.image import Image, ImageSet, ImageSource, Layer, read_images
from topstitch.oci.platform import Platform
from topstitch.oci.reference import ImageReference, Reference
from topstitch.progress import Progress
from topstitch.registry.mirrors import MirroredRepository
from topstitch.store.cache import Cache


@dataclass(frozen=True)
class Base:
    reference: ImageReference  # With its digest.
    images: ImageSet


class BaseReader:
    """Reads each base and each layer once, however many recipes share it."""

    def __init__(self, cache: Cache, progress: Progress):
        self._progress = progress
        self.cache = cache
        self._bases: dict[tuple[ImageReference, tuple[Platform, ...]], Base] = {}
        self._layers: dict[Layer, CachedLayer] = {}
        self._in_daemon: dict[str, DaemonCopy] = {}

    def open(self, reference: ImageReference, platforms: Sequence[Platform] = ()) -> Base:
        """A digest in the reference wins over its tag."""
        key = (reference, tuple(platforms))
        if key not in self._bases:
            self._progress.step(f"Resolving {reference}")
            source = self._source(reference)
            try:
                root = source.manifest(reference.digest or reference.tag)
            except NotFoundError as error:
                if reference.digest is None:
                    raise
                raise NotFoundError(
                    f"the pinned base {reference} is gone: {error.problems[0].message}",
                    "Restore it, or move to another base with `topstitch bump`.",
                ) from error
            images = read_images(source, root, platforms)
            self._bases[key] = Base(reference.at(root.digest), images)
            for image in images.images if isinstance(reference, Reference) else ():
                copy = DaemonCopy(image, root.digest, self.cache, self._progress)
                self._in_daemon.update((layer.diff_id, copy) for layer in image.layers)
        return self._bases[key]

    def files(self, image: Image) -> FileView:
        return LayeredView([self._cached(layer) for layer in reversed(image.layers)])

    def _cached(self, layer: Layer) -> CachedLayer:
        # By origin too: a layer that one repository has lost may still be in another.
        if layer not in self._layers:
            daemon = self._in_daemon.get(layer.diff_id)
            self._layers[layer] = CachedLayer(layer, daemon, self.cache, self._progress)
        return self._layers[layer]

    def _source(self, reference: ImageReference) -> ImageSource:
        if isinstance(reference, Reference):
            return MirroredRepository(reference, self._progress)
        return open_source(reference, self.cache, self._progress)
