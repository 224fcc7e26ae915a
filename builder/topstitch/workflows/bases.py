"""Resolve bases and read their files."""

from collections.abc import Sequence
from dataclasses import dataclass

from topstitch.errors import NotFoundError
from topstitch.files.view import FileView
from topstitch.layers import listing
from topstitch.layers.listing import Listing
from topstitch.layers.scan import scan
from topstitch.layers.view import LayeredView, LazyLayer
from topstitch.oci.digest import hex_of
from topstitch.oci.image import Image, ImageSet, Layer, read_images
from topstitch.oci.platform import Platform
from topstitch.oci.reference import ImageReference
from topstitch.progress import Progress
from topstitch.store.cache import Cache
from topstitch.workflows.sources import open_source


@dataclass(frozen=True)
class Base:
    reference: ImageReference  # With its digest.
    images: ImageSet


class BaseReader:
    """Reads each base and each layer once, however many recipes share it."""

    def __init__(self, progress: Progress):
        self._progress = progress
        self._cache = Cache.default()
        self._bases: dict[tuple[ImageReference, tuple[Platform, ...]], Base] = {}
        self._layers: dict[str, LazyLayer] = {}

    def open(self, reference: ImageReference, platforms: Sequence[Platform] = ()) -> Base:
        """A digest in the reference wins over its tag."""
        key = (reference, tuple(platforms))
        if key not in self._bases:
            self._progress.step(f"Resolving {reference}")
            source = open_source(reference, self._progress)
            try:
                root = source.manifest(reference.digest or reference.tag)
            except NotFoundError as error:
                if reference.digest is None:
                    raise
                raise NotFoundError(
                    f"the pinned base {reference} is gone: {error.problems[0].message}",
                    "Restore it, or move to another base with `topstitch bump`.",
                ) from error
            self._bases[key] = Base(reference.at(root.digest), read_images(source, root, platforms))
        return self._bases[key]

    def files(self, image: Image) -> FileView:
        for layer in image.layers:
            if layer.diff_id not in self._layers:
                self._layers[layer.diff_id] = LazyLayer(layer, self._listing, self._progress)
        return LayeredView([self._layers[layer.diff_id] for layer in reversed(image.layers)])

    def _listing(self, layer: Layer) -> Listing:
        name = f"{hex_of(layer.diff_id)}.v{listing.FORMAT}.sqlite"
        return Listing(self._cache.file("layers", name, lambda to: scan(layer, to, self._progress)))
