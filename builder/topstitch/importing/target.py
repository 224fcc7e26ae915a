"""What an imported recipe has to build."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from topstitch.bases.reader import Base, BaseReader
from topstitch.errors import InputError
from topstitch.files.view import FileView
from topstitch.importing.changes.noise import Omission
from topstitch.importing.layer_paths import shared_layers, touched_paths
from topstitch.oci import labels
from topstitch.oci.config import Config
from topstitch.oci.image import Image
from topstitch.oci.platform import Platform
from topstitch.oci.reference import ImageReference
from topstitch.progress import Progress

_USUAL_PLATFORM = "linux/amd64"


@dataclass(frozen=True)
class ImportTarget:
    source: str  # What is imported, for people to read.
    named: ImageReference  # The base as it was typed.
    base: Base
    base_image: Image
    files: FileView
    config: Config
    paths: frozenset[str]  # Where `files` may differ from the base's.
    profiles: Mapping[str, Mapping[str, object]] = field(default_factory=dict)
    not_expressed: tuple[Omission, ...] = ()
    notes: tuple[str, ...] = ()


def image_target(
    image: ImageReference,
    base: ImageReference,
    platform: str | None,
    reader: BaseReader,
    progress: Progress,
) -> ImportTarget:
    opened = reader.open(image)
    wanted = _for_platform(opened, _platform(platform) if platform else None)
    opened_base = reader.open(base)
    below = _for_platform(opened_base, wanted.platform)
    notes = []
    if len(opened.images.images) > 1 and platform is None:
        notes.append(f"only {wanted.platform} was imported; --platform chooses another")
    shared = shared_layers(below.config.diff_ids, wanted.config.diff_ids)
    if shared < len(below.layers):
        digest = wanted.config.labels.get(labels.BASE_DIGEST)
        notes.append(
            f"{image} has only {shared} of the {len(below.layers)} layers of {base}, so the "
            "patches also hold whatever differs between that base and the one it was built on"
            + (f", which its label says is {digest}" if digest else "")
        )
        progress.warn(f"{image} was not built on {base}; comparing the layers that differ")
    paths = frozenset(touched_paths(below, wanted, reader))
    files, source = reader.files(wanted), str(opened.reference)
    return ImportTarget(
        source, base, opened_base, below, files, wanted.config, paths, notes=tuple(notes)
    )


def _platform(text: str) -> Platform:
    try:
        return Platform.parse(text)
    except ValueError as error:
        raise InputError(str(error), f"Write the platform like {_USUAL_PLATFORM}.") from None


def _for_platform(opened: Base, platform: Platform | None) -> Image:
    images = opened.images.images
    wanted = platform or Platform.parse(_USUAL_PLATFORM)
    found = next((each for each in images if wanted.selects(each.platform)), None)
    if found is None and platform:
        raise InputError(
            f"{opened.reference.at(None)} has no image for {platform}",
            f"It has {', '.join(str(each.platform) for each in images)}.",
        )
    return found or images[0]
