"""An image's layers above its base, as steps that are named from the image's history."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from topstitch.bases.reader import BaseReader
from topstitch.files.view import FileView, Kind, walk
from topstitch.importing.changes.noise import NoiseFilter
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.importing.changes.secret_values import without_secrets
from topstitch.importing.steps import ImportStep, command_name, shortened
from topstitch.layers.listing import OPAQUE, Listing
from topstitch.oci.config import Config
from topstitch.oci.image import Image, shared_layers
from topstitch.oci.manifest import Json

# As BuildKit and the classic builder record an instruction. `|2 A=1 B=2` are build arguments.
_INSTRUCTION = re.compile(
    r"(?:RUN )?(?:\|\d+ (?P<arguments>.*?) )?(?:\S*sh (?:-\S+ (?:pipefail )?)*?-\w*c )?"
    r"(?:#\(nop\) +)?(?P<command>.*?)(?: # buildkit)?\s*",
    re.DOTALL,
)
_IS_INSTRUCTION = re.compile(r"[A-Z]{3,} |\|\d+ |\S*sh -")
_SET_UP = re.compile(r"(?:(?:set|cd|export|\.|source) [^&;\n]*(?:&&|;|\n)\s*)*")


def build_arguments(config: Config) -> dict[str, str]:
    """The build arguments that the image's history records."""
    matches = (_INSTRUCTION.fullmatch(_created_by(entry)) for entry in _history(config))
    text = " ".join(match["arguments"] or "" for match in matches if match)
    return dict(re.findall(r"(\w+)=(\S+)", text))


def layer_steps(
    base: Image, image: Image, source: str, reader: BaseReader, secrets: SecretFilter
) -> Iterator[ImportStep]:
    """One step for each layer that an image adds to the base that it was built on."""
    history = [entry for entry in _history(image.config) if not entry.get("empty_layer")]
    below: FileView = reader.files(base)
    for number in range(len(base.layers), len(image.layers)):
        files = reader.files(replace(image, layers=image.layers[: number + 1]))
        paths = frozenset(_touched(reader.layer(image.layers[number]).listing, "/", below))
        entry = history[number] if len(history) == len(image.layers) else {}
        said = without_secrets(_description(entry), secrets.known)
        summary = shortened(said) or f"Imported from {source}"
        yield ImportStep(files, paths, summary, command_name(said), is_layer=True)
        below = files


def whole_step(base: Image, image: Image, source: str, reader: BaseReader) -> ImportStep:
    """One step for all that differs between two images, neither of which is built on the other."""
    shared, paths = shared_layers(base, image), set[str]()
    for own, other in ((image, base), (base, image)):
        for layer in own.layers[shared:]:
            paths.update(_touched(reader.layer(layer).listing, "/", reader.files(other)))
    return ImportStep(
        reader.files(image), frozenset(paths), f"Imported from {source}", is_layer=True
    )


def _history(config: Config) -> Sequence[Json]:
    """Return the `history` entries of an image's config."""
    return config.fields.get("history") or []


def _created_by(entry: Json) -> str:
    """Return the command that a history entry records, or ""."""
    return str(entry.get("created_by") or "")


def _description(entry: Json) -> str:
    """A step's command without its build arguments, or the message of `docker commit`."""
    match = _INSTRUCTION.fullmatch(_created_by(entry))
    if match and _IS_INSTRUCTION.match(_created_by(entry)):
        command = match["command"]
        return " ".join(command[len((_SET_UP.match(command) or [""])[0]) :].split())
    comment = str(entry.get("comment") or "")
    return "" if comment.startswith("buildkit") else " ".join(comment.split())


def _touched(listing: Listing, folder: str, below: FileView) -> Iterator[str]:
    """Yield every path at or below a folder that a layer writes or hides."""
    for name in listing.whiteouts(folder):
        hidden = folder if name == OPAQUE else posixpath.join(folder, name)
        yield hidden
        # This layer or a later one may make the folder again, with only some of its files.
        entry = None if NoiseFilter().always(hidden) else below.entry(hidden)
        if entry and entry.kind is Kind.FOLDER:
            yield from (path for path, _ in walk(below, hidden))
    for name in listing.names(folder):
        path = posixpath.join(folder, name)
        yield path
        if (row := listing.row(path)) and row.is_folder:
            yield from _touched(listing, path, below)
