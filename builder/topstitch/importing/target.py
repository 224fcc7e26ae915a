"""The target of an import: the files and settings that its recipe has to reproduce."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from topstitch.bases.reader import Base, BaseReader
from topstitch.errors import InputError
from topstitch.files.view import FileView, Kind
from topstitch.importing.changes.noise import CACHE, NoiseFilter
from topstitch.importing.changes.omissions import Omission, Omissions
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.importing.image_steps import build_arguments, layer_steps, whole_step
from topstitch.importing.steps import ImportStep
from topstitch.oci import labels
from topstitch.oci.config import Config
from topstitch.oci.image import Image, shared_layers
from topstitch.oci.platform import Platform
from topstitch.oci.reference import ImageReference
from topstitch.progress import Progress

_USUAL_PLATFORM = "linux/amd64"
# The variables that say where programs, modules and libraries are loaded from.
CODE_VARIABLES = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "BASH_ENV")
# A server cannot make these again without a network.
_DOWNLOADS = re.compile(
    r".*/\.cache/(?:huggingface|modelscope|[\w-]*tiktoken[\w-]*|torch/hub)(?=/)"
)
_DOWNLOADED = "downloads that the server may need; mount them, or let them in with --include"


@dataclass(frozen=True)
class ImportTarget:
    """What an import has to reproduce: a base, the steps on top of it, and any profiles."""

    source: str  # What is imported, for people to read.
    named: ImageReference  # The base as it was typed.
    base: Base
    base_image: Image
    base_files: FileView
    image: Image  # The base, or an image that was built on it.
    steps: tuple[ImportStep, ...]
    noise: NoiseFilter
    secrets: SecretFilter
    omissions: Omissions
    profiles: Mapping[str, Mapping[str, object]] = field(default_factory=dict)

    @property
    def config(self) -> Config:
        return self.image.config

    @property
    def files(self) -> FileView:
        """The files after the last step, which the recipe has to reproduce."""
        return self.steps[-1].files if self.steps else self.base_files

    @cached_property
    def paths(self) -> frozenset[str]:
        """Where `files` may differ from the base's."""
        return frozenset[str]().union(*(step.paths for step in self.steps))


def image_target(
    image: ImageReference,
    base: ImageReference,
    platform: str | None,
    include: Sequence[str],
    reader: BaseReader,
    progress: Progress,
) -> ImportTarget:
    """Open an image and its base, and describe the image as steps on top of the base."""
    opened = reader.open(image)
    wanted = _for_platform(opened, _platform(platform) if platform else None)
    opened_base = reader.open(base)
    below = _for_platform(opened_base, wanted.platform)
    source, config, omissions = str(opened.reference), wanted.config, Omissions()
    secrets = (
        SecretFilter(include).with_variables(config.env).with_variables(build_arguments(config))
    )
    if len(opened.images.images) > 1 and platform is None:
        omissions.notes.append(f"only {wanted.platform} was imported; --platform chooses another")
    if (shared := shared_layers(below, wanted)) == len(below.layers):
        steps = tuple(layer_steps(below, wanted, source, reader, secrets))
    else:
        digest = config.labels.get(labels.BASE_DIGEST)
        omissions.notes.append(
            f"{image} has only {shared} of the {len(below.layers)} layers of {base}, so the "
            "patches also hold whatever differs between that base and the one it was built on"
            + (f", which its label says is {digest}" if digest else "")
        )
        progress.warn(f"{image} was not built on {base}; comparing the layers that differ")
        steps = (whole_step(below, wanted, source, reader),)
    named_code = code_paths(config.env, [*config.command, config.workdir])
    noise = NoiseFilter(include, (*named_code, *_import_hooks(steps)))
    target = ImportTarget(
        source,
        base,
        opened_base,
        below,
        reader.files(below),
        wanted,
        steps,
        noise,
        secrets,
        omissions,
    )
    omissions.differences += _needed_caches(target)
    return target


def code_paths(env: Mapping[str, str], words: Iterable[str]) -> list[str]:
    """The absolute paths in a command, and in the variables that code is found by."""
    text = " ".join([*(env.get(name, "") for name in CODE_VARIABLES), *words])
    paths = re.findall(r"(?<![\w>/.])(?<!> )(?:/[\w.@+-]+)+", text)
    return list(dict.fromkeys(paths))


def _import_hooks(steps: Sequence[ImportStep]) -> list[str]:
    """The paths that editable installs and other `.pth` files add to Python's imports."""
    texts = (
        step.files.read(path).decode(errors="replace")
        for step in steps
        for path in step.paths
        if is_import_hook(step.files, path)
    )
    return code_paths({}, texts)


def is_import_hook(files: FileView, path: str) -> bool:
    """Whether a path is a `.pth`, `.egg-link` or editable finder file in a site folder."""
    is_named = re.search(r"-packages/(?:[^/]+\.(?:pth|egg-link)|__editable__[^/]+\.py)$", path)
    entry = files.entry(path) if is_named else None
    return entry is not None and entry.kind is Kind.FILE and entry.size < 1 << 20


def _needed_caches(target: ImportTarget) -> Iterator[Omission]:
    """Report left-out caches that the server may need: downloads, and those a variable names."""
    before = target.base_image.config.env
    named = [value for name, value in target.config.env.items() if before.get(name) != value]
    needed = set()
    for path in target.paths:
        found = target.noise.of_new(path)
        entry = target.files.entry(path) if found and found.reason == CACHE else None
        if found and entry and entry.kind is Kind.FILE:
            folders = (v for v in named if path.startswith(f"{v}/") and len(v) >= len(found.name))
            downloads = _DOWNLOADS.match(path)
            needed.add(downloads[0] if downloads else next(folders, ""))
    return (Omission(folder, _DOWNLOADED) for folder in sorted(needed - {""}))


def _platform(text: str) -> Platform:
    """Parse `--platform`, or raise InputError."""
    try:
        return Platform.parse(text)
    except ValueError as error:
        raise InputError(str(error), f"Write the platform like {_USUAL_PLATFORM}.") from None


def _for_platform(opened: Base, platform: Platform | None) -> Image:
    """Choose the image for a platform: by default the usual one, or else the first."""
    images = opened.images.images
    wanted = platform or Platform.parse(_USUAL_PLATFORM)
    found = next((each for each in images if wanted.selects(each.platform)), None)
    if found is None and platform:
        raise InputError(
            f"{opened.reference.at(None)} has no image for {platform}",
            f"It has {', '.join(str(each.platform) for each in images)}.",
        )
    return found or images[0]
