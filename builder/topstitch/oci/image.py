"""Images as values whose blobs are read on demand, and the stores that they come from and go to."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Protocol, Self, runtime_checkable

from topstitch.errors import InputError, OutsideError
from topstitch.oci.config import Config
from topstitch.oci.manifest import LARGEST_DOCUMENT, Descriptor, Json, Manifest
from topstitch.oci.parallel import in_parallel
from topstitch.oci.platform import Platform
from topstitch.oci.reference import Reference

_DEEPEST_INDEX = 4

ReadBlob = Callable[[Descriptor], Iterable[bytes]]


@runtime_checkable
class RangeSource(Protocol):
    """A store that can read byte ranges of a blob."""

    def part(self, descriptor: Descriptor, start: int, stop: int) -> bytes | None:
        """Read a byte range, which the caller must verify. None if ranges are unsupported."""

    def read_ahead(self, descriptor: Descriptor) -> None:
        """Begin to fetch the blob's first few megabytes, since it may be read next."""


@dataclass(frozen=True)
class Blob:
    """A blob's descriptor, and a way to read its content on demand."""

    descriptor: Descriptor
    # Each call reads from the start, and raises if the bytes do not match the digest.
    chunks: Callable[[], Iterable[bytes]] = field(compare=False, repr=False)
    # Where a push can mount it from.
    origin: Reference | None = None
    ranges: RangeSource | None = field(default=None, compare=False, repr=False)
    # Just made, so a push skips the check for whether it exists.
    is_new: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, media_type: str, data: bytes) -> Self:
        """Make a blob from bytes in memory."""
        return cls(Descriptor.of(media_type, data), lambda: [data])


# The config of an artifact that has none.
EMPTY_BLOB = Blob.of("application/vnd.oci.empty.v1+json", b"{}")


@dataclass(frozen=True)
class Layer:
    """A layer's blob, with the digest of its uncompressed tar."""

    blob: Blob
    diff_id: str
    # The published layer index that may describe this layer, by the digest that a lock pins.
    index: Reference | None = None


@dataclass(frozen=True)
class Image:
    """One platform's image."""

    manifest: Manifest
    config: Config
    layers: tuple[Layer, ...]
    # Its entry in the index that it came from; the platform there may say more than the config.
    index_entry: Json = field(default_factory=dict, compare=False)

    @property
    def platform(self) -> Platform:
        """The platform that the index lists for the image, or else the one in its config."""
        listed = self.index_entry.get("platform")
        return Platform.from_json(listed) if listed else self.config.platform

    @property
    def blobs(self) -> list[Blob]:
        """The image's layers, and then its config."""
        config = Blob.of(self.manifest.fields["config"].get("mediaType", ""), self.config.raw)
        return [*(layer.blob for layer in self.layers), config]


@dataclass(frozen=True)
class ImageSet:
    """What a tag names: one image, or an index of them."""

    root: Manifest
    images: tuple[Image, ...]

    @property
    def digest(self) -> str:
        """The digest of the index, or of the only manifest."""
        return self.root.digest


class ImageSource(Protocol):
    """A store from which manifests and blobs can be read."""

    @property
    def origin(self) -> Reference | None:
        """The repository that holds these blobs, if they are in a registry."""

    def manifest(self, tag_or_digest: str | None) -> Manifest:
        """Read a manifest, or the default image's for None. Raise NotFoundError if absent."""

    def blob(self, descriptor: Descriptor) -> Iterable[bytes]:
        """The stored bytes, verified against the digest."""


class HeldBackError(OutsideError):
    """A registry's policy hides a manifest, as Harbor's does until it has been scanned."""


class ImageDestination(Protocol):
    """A store to which blobs and manifests can be written."""

    blobs_at_once: int

    def put_blob(self, blob: Blob) -> None:
        """Store the blob, unless it is already there."""

    def put_manifest(self, manifest: Manifest, tag: str | None = None) -> None:
        """Store the manifest under its digest, and point the tag at it if one is given."""

    def digest_of(self, tag_or_digest: str) -> str | None:
        """The digest of the manifest now stored under this name, or None.

        Raise HeldBackError if the registry's policy hides it.
        """


def read_images(
    source: ImageSource,
    root: Manifest,
    platforms: Sequence[Platform] = (),
    configs: ReadBlob | None = None,
) -> ImageSet:
    """Read the manifests and configs below `root`, for the given platforms or for all."""
    configs = configs or source.blob
    if not root.is_index:
        images = [_read_image(source, configs, root, {})]
        _require_platforms(platforms, [images[0].platform])
        return ImageSet(root, tuple(images))
    entries, offered = [], []
    for entry in _runnable_entries(source, root, _DEEPEST_INDEX):
        listed = Platform.from_json(entry["platform"]) if entry.get("platform") else None
        if listed and not _wanted(listed, platforms):
            offered.append(listed)
        else:
            entries.append(entry)

    def read(entry: Json) -> Image:
        """Fetch the image that one entry of the index points to."""
        return _read_image(
            source, configs, source.manifest(Descriptor.from_json(entry).digest), entry
        )

    images = in_parallel(read, entries)
    offered += [image.platform for image in images]
    images = [image for image in images if _wanted(image.platform, platforms)]
    _require_platforms(platforms, offered)
    if not images:
        raise OutsideError(f"index {root.digest} lists no runnable image", "Name another base.")
    return ImageSet(root, tuple(images))


def _wanted(platform: Platform, platforms: Sequence[Platform]) -> bool:
    """Whether a platform is among those asked for. With none asked for, all are."""
    return not platforms or any(wanted.selects(platform) for wanted in platforms)


def _require_platforms(platforms: Sequence[Platform], offered: Sequence[Platform]) -> None:
    """Raise if the base lacks an image for any of the platforms asked for."""
    for wanted in platforms:
        if not any(map(wanted.selects, offered)):
            raise InputError(
                f"the base has no image for {wanted}",
                f"It has {', '.join(map(str, offered))}; change `platforms`.",
            )


def _runnable_entries(source: ImageSource, index: Manifest, depth: int) -> Iterable[Json]:
    """Yield an index's image entries, following nested indexes and skipping artifacts."""
    for entry in index.fields["manifests"] or []:
        descriptor = Descriptor.from_json(entry)
        kind = (entry.get("annotations") or {}).get("vnd.docker.reference.type")
        os = (entry.get("platform") or {}).get("os")
        if kind == "attestation-manifest" or os == "unknown" or entry.get("artifactType"):
            continue
        if depth and descriptor.media_type.endswith(("index.v1+json", "list.v2+json")):
            yield from _runnable_entries(source, source.manifest(descriptor.digest), depth - 1)
        else:
            yield entry


def _read_image(
    source: ImageSource, configs: ReadBlob, manifest: Manifest, index_entry: Json
) -> Image:
    """Fetch a manifest's config, and return the image, whose layers are read on demand."""
    if not isinstance(manifest.fields.get("config"), dict):
        raise OutsideError(
            f"manifest {manifest.digest} is not an OCI or Docker schema 2 image",
            "Convert it with `skopeo copy --format oci`.",
        )
    config_descriptor = Descriptor.from_json(manifest.fields["config"])
    if config_descriptor.size > LARGEST_DOCUMENT:
        raise OutsideError(
            f"the config of {manifest.digest} is past the limit of {LARGEST_DOCUMENT >> 20} MiB",
            "Check that the name is a container image's.",
        )
    config = Config(b"".join(configs(config_descriptor)))
    descriptors = [Descriptor.from_json(layer) for layer in manifest.fields.get("layers") or []]
    if len(descriptors) != len(config.diff_ids):
        raise OutsideError(
            f"manifest {manifest.digest} lists {len(descriptors)} layers "
            f"but its config lists {len(config.diff_ids)}",
            "Check that the name is a container image's, and not another kind of artifact.",
        )
    ranges = source if isinstance(source, RangeSource) else None
    layers = tuple(
        Layer(Blob(descriptor, partial(source.blob, descriptor), source.origin, ranges), diff_id)
        for descriptor, diff_id in zip(descriptors, config.diff_ids, strict=True)
    )
    return Image(manifest, config, layers, index_entry)


def shared_layers(base: Image, image: Image) -> int:
    """The number of bottom layers that two images have in common."""
    pairs = zip(base.config.diff_ids, image.config.diff_ids, strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
