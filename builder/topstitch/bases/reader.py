"""Resolve bases and read their files."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from topstitch.bases.daemon_copy import DaemonCopy
from topstitch.bases.layer_reading import SPANS_AT_ONCE, CachedLayer
from topstitch.bases.published_copy import Location, PublishedCopies, read_copy
from topstitch.bases.published_index import PublishedIndex, key_of
from topstitch.bases.recovery import RecoveredRoot
from topstitch.bases.sources import open_source, open_store
from topstitch.errors import NotFoundError, OutsideError
from topstitch.layers.index_format import ReadHints
from topstitch.layers.view import LayeredView
from topstitch.oci.image import Image, ImageSet, ImageSource, Layer, read_images
from topstitch.oci.manifest import Descriptor, Manifest
from topstitch.oci.parallel import in_background, in_parallel
from topstitch.oci.platform import Platform
from topstitch.oci.reference import ImageReference, LayoutReference, Reference
from topstitch.progress import Progress
from topstitch.registry.download import RANGE_BYTES
from topstitch.registry.mirrors import MirroredRepository
from topstitch.registry.transport import Hosts
from topstitch.store.cache import Cache

# Each pass over a layer keeps two cores busy and holds some 80 MB.
_PASSES_AT_ONCE = 2
# The most ranges to fetch ahead from lower layers, which may not be needed.
_RANGES_AHEAD = 3
_MANIFESTS = "manifests"


@dataclass(frozen=True)
class Base:
    """An opened base: its pinned reference, its images, and where they are read from."""

    reference: ImageReference  # With its digest.
    images: ImageSet
    index: Reference | None = None  # The layer index that the lock pins.
    copy: Location | None = None  # If the base is gone: the published image that it is read from.

    @property
    def location(self) -> ImageReference:
        """The reference under which its signatures are found."""
        return self.copy.at(self.reference.digest) if self.copy else self.reference

    @property
    def is_recovered(self) -> bool:
        """Whether it was recovered from a published image, so that only its files are exact."""
        return isinstance(self.images.root, RecoveredRoot)


class BaseReader:
    """Reads each base and each layer once, however many recipes share it."""

    def __init__(self, cache: Cache, progress: Progress):
        self._progress = progress
        self.cache = cache
        self.hosts: Hosts = {}
        self._bases: dict[tuple[ImageReference, tuple[Platform, ...]], Base] = {}
        self._copies: dict[tuple[ImageReference, tuple[Platform, ...], PublishedCopies], Base] = {}
        self._early: dict[ImageReference, tuple[ImageSource, Future[Manifest]]] = {}
        self._tags: dict[Reference | LayoutReference, list[str]] = {}
        self._layers: dict[Layer, CachedLayer] = {}
        self._in_daemon: dict[str, DaemonCopy] = {}
        self._indexes: dict[Reference, PublishedIndex] = {}
        self._below: dict[Layer, Sequence[Layer]] = {}
        self._passed: set[Layer] = set()
        self._mounted: set[Layer] = set()

    def open(
        self,
        reference: ImageReference,
        platforms: Sequence[Platform] = (),
        index: Reference | None = None,
        copies: PublishedCopies | None = None,
    ) -> Base:
        """Resolve a base, by its digest if the reference has one and otherwise by its tag.

        `index` is the layer index that the lock pins. A base that is gone, or whose registry does
        not answer, is read from one of `copies`.
        """
        try:
            base = self._open(reference, platforms)
        except OutsideError as error:
            copied = self._open_copy(reference, platforms, copies, error) if copies else None
            if copied is None:
                raise
            base = copied
        if index is None:
            return base
        images = tuple(
            replace(image, layers=tuple(replace(layer, index=index) for layer in image.layers))
            for image in base.images.images
        )
        return replace(base, images=replace(base.images, images=images), index=index)

    def look_ahead(self, reference: ImageReference) -> None:
        """Begin to fetch the manifest of a base in a registry, for a later `open`."""
        is_asked = reference in self._early or any(reference == it for it, _ in self._bases)
        if isinstance(reference, Reference) and not is_asked:
            source = self._source(reference)
            fetch = partial(source.manifest, reference.digest or reference.tag)
            self._early[reference] = source, in_background(fetch)

    def known_layers(self, digest: str) -> list[Descriptor]:
        """The layers of the base with this digest, if it was opened before. No request is made."""
        raw = self.cache.kept(_MANIFESTS, digest)
        fields = Manifest(raw).fields if raw else {}
        platforms = map(Descriptor.from_json, fields.get("manifests") or [])
        below = [layer for each in platforms for layer in self.known_layers(each.digest)]
        return [*map(Descriptor.from_json, fields.get("layers") or []), *below]

    def tags(self, base: Reference | LayoutReference) -> list[str]:
        """All tags of a base's repository."""
        repository = replace(base, tag=None, digest=None)
        if repository not in self._tags:
            self._progress.step(f"Listing the tags of {base.name}")
            self._tags[repository] = open_store(base, self._progress, self.hosts).tags()
        return self._tags[repository]

    def files(self, image: Image) -> LayeredView[CachedLayer]:
        """Return a view of the image's files, whose layers are read on demand."""
        top_down = image.layers[::-1]
        self._below.update((layer, top_down[depth:]) for depth, layer in enumerate(top_down, 1))
        return LayeredView([self.layer(layer) for layer in top_down])

    def layer(self, layer: Layer) -> CachedLayer:
        """Return the one cached reader for a layer, creating it on first use."""
        # The key includes the origin: a layer that one repository has lost may still be in another.
        if layer not in self._layers:
            daemon = self._in_daemon.get(layer.diff_id)
            index = self.index(layer.index) if layer.index else None
            ahead = partial(self._read_ahead, layer)
            cached = CachedLayer(layer, daemon, index, self.cache, self._progress, ahead)
            self._layers.setdefault(layer, cached)
        return self._layers[layer]

    def index(self, reference: Reference) -> PublishedIndex:
        """Return the one client for a published layer index, creating it on first use."""
        if reference not in self._indexes:
            index = PublishedIndex(reference, self.hosts, self.cache, self._progress)
            self._indexes.setdefault(reference, index)
        return self._indexes[reference]

    def list_all(self, image: Image) -> None:
        """Get every layer's listing, several at a time."""
        self.files(image)
        layers = sorted(image.layers, key=lambda layer: -layer.blob.descriptor.size)
        self._read_tables(layers)
        in_parallel(lambda layer: self.layer(layer).listing, layers, _PASSES_AT_ONCE)

    def for_mounting(self, image: Image) -> list[CachedLayer]:
        """Return the image's layers, top first, and prefetch what the last tests read of them."""
        self.list_all(image)
        hints = {}
        for layer in set(image.layers) - self._mounted:
            self._mounted.add(layer)
            (cached := self.layer(layer)).used_spans.clear()
            cached.used_blocks.clear()
            if layer.index and (entry := self.index(layer.index).entries().get(key_of(layer))):
                hints[cached] = entry.reads
        # Blocks are waited for, since they are few and hold the source files, which are read first.
        blocks = [f for cached, reads in hints.items() for f in cached.block_fetches(reads.blocks)]
        spans = {cached: sorted(reads.spans) for cached, reads in hints.items() if reads.spans}
        in_background(partial(self.prefetch, spans))
        in_parallel(lambda fetch: fetch(), blocks)
        return [self.layer(layer) for layer in reversed(image.layers)]

    def reads(self, layer: Layer) -> ReadHints | None:
        """What tests have read of a layer. None if it was not mounted."""
        cached = self.layer(layer)
        reads = ReadHints(frozenset(cached.used_spans), frozenset(cached.used_blocks))
        return reads if layer in self._mounted else None

    def prefetch(self, spans: Mapping[CachedLayer, Iterable[int]]) -> None:
        """Fetch spans into the cache, several at a time. Those that fail are left out."""
        fetches = [fetch for layer, numbers in spans.items() for fetch in layer.fetches(numbers)]
        in_parallel(lambda fetch: fetch(), fetches, SPANS_AT_ONCE)

    def _read_ahead(self, layer: Layer, is_pass: bool) -> None:
        """Start fetching for the layers below this one, which are likely to be needed next.

        Fetch their index tables or, if this layer is being read whole (`is_pass`), their first
        bytes.
        """
        below = self._below.get(layer, ())
        if not is_pass:
            self._read_tables([layer, *below])
            return
        self._passed.add(layer)
        # The guess grows with what was needed so far, so a small base is read no further.
        needed = sum(each.blob.descriptor.size for each in list(self._passed))
        count = len(below) if needed > RANGE_BYTES else 2 * (len(self._passed) - 1)
        budget = min(_RANGES_AHEAD * RANGE_BYTES, max(needed // 4, RANGE_BYTES // 64))
        for lower in below[:count]:
            indexed = lower.index and key_of(lower) in self.index(lower.index).entries()
            if indexed or lower in self._passed or self.layer(lower).is_listed:
                continue
            budget -= min(lower.blob.descriptor.size, RANGE_BYTES)
            if budget < 0 or not lower.blob.ranges:
                return
            lower.blob.ranges.read_ahead(lower.blob.descriptor)

    def _read_tables(self, layers: Iterable[Layer]) -> None:
        """Start fetching the published listings of the layers that have none in the cache."""
        for layer in layers:
            if layer.index and not self.layer(layer).is_listed:
                self.index(layer.index).read_ahead([layer])

    def _open(self, reference: ImageReference, platforms: Sequence[Platform]) -> Base:
        """Resolve a reference to its images for these platforms, once for each reference."""
        key = (reference, tuple(platforms))
        if key not in self._bases:
            self._progress.step(f"Resolving {reference}")
            source, early = self._early.pop(reference, None) or (self._source(reference), None)
            try:
                root = (
                    early.result() if early else source.manifest(reference.digest or reference.tag)
                )
            except NotFoundError as error:
                if reference.digest is None:
                    raise
                raise NotFoundError(
                    f"the pinned base {reference} is gone: {error.problems[0].message}",
                    "Restore it, or move to another base with `topstitch bump`.",
                ) from error
            configs = partial(self._config, source) if isinstance(reference, Reference) else None
            images = read_images(source, root, platforms, configs)
            self._bases[key] = Base(reference.at(root.digest), images)
            self._look_in_daemon(self._bases[key])
            if isinstance(reference, Reference):
                self._keep_manifests(images)
        return self._bases[key]

    def _open_copy(
        self,
        reference: ImageReference,
        platforms: Sequence[Platform],
        copies: PublishedCopies,
        cause: OutsideError,
    ) -> Base | None:
        """Read a base that could not be opened from a published image.

        Return None if none has it.
        """
        if reference.digest is None and isinstance(cause, NotFoundError):
            reference = reference.at(copies.locked_digest())
        key = (reference, tuple(platforms), copies)
        if key not in self._copies and reference.digest:
            found = read_copy(copies, reference.digest, platforms, self.hosts, self._progress)
            if found is None:
                return None
            self._copies[key] = base = Base(reference, found[1], copy=found[0])
            if key[:2] not in self._bases:
                self._progress.warn(f"{cause.problems[0].message}; reading it from {base.copy}")
            if not base.is_recovered:
                self._bases[key[:2]] = base
                self._look_in_daemon(base)
        return self._copies.get(key)

    def _look_in_daemon(self, base: Base) -> None:
        """Let the base's layers be listed from Docker's copy, if it turns out to have one."""
        for image in base.images.images if isinstance(base.reference, Reference) else ():
            copy = DaemonCopy(image, base.images.digest, self.cache, self._progress)
            self._in_daemon.update((layer.diff_id, copy) for layer in image.layers)

    def _keep_manifests(self, images: ImageSet) -> None:
        """Cache a base's manifests, for `known_layers`."""
        for manifest in {images.root, *(image.manifest for image in images.images)}:
            if self.cache.kept(_MANIFESTS, manifest.digest) is None:
                with suppress(OutsideError):
                    self.cache.keep(_MANIFESTS, manifest.raw)

    def _config(self, source: ImageSource, descriptor: Descriptor) -> list[bytes]:
        """Return an image's config, cached to save a round trip.

        The manifest is always fetched, since that shows that the base still exists.
        """
        if (data := self.cache.kept("configs", descriptor.digest)) is None:
            data = b"".join(source.blob(descriptor))
            with suppress(OutsideError):
                self.cache.keep("configs", data)
        return [data]

    def _source(self, reference: ImageReference) -> ImageSource:
        """Return the store to read a base from: a registry with its mirrors, or a local one."""
        if isinstance(reference, Reference):
            return MirroredRepository(reference, self._progress, self.hosts)
        return open_source(reference, self.cache, self._progress)
