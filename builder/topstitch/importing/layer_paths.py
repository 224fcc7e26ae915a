"""The paths at which an image can differ from its base."""

import posixpath
from collections.abc import Iterator, Sequence
from itertools import takewhile

from topstitch.bases.reader import BaseReader
from topstitch.files.view import FileView, Kind, walk
from topstitch.importing.changes.noise import noise
from topstitch.layers.listing import OPAQUE, Listing
from topstitch.oci.image import Image


def shared_layers(one: Sequence[str], other: Sequence[str]) -> int:
    """How many diffIDs, from the bottom, are the same."""
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))))


def touched_paths(base: Image, image: Image, reader: BaseReader) -> set[str]:
    """All that the layers above the shared ones write or hide."""
    shared = shared_layers(base.config.diff_ids, image.config.diff_ids)
    paths: set[str] = set()
    for own, other in ((image, base), (base, image)):
        for layer in own.layers[shared:]:
            listing = reader.layer(layer).listing
            paths.update(_touched(listing, "/", reader.files(other)))
    return paths


def _touched(listing: Listing, folder: str, other: FileView) -> Iterator[str]:
    for name in listing.whiteouts(folder):
        hidden = folder if name == OPAQUE else posixpath.join(folder, name)
        yield hidden
        # A later layer may make the folder again, with only some of its files.
        entry = None if noise(f"{hidden}/x") or noise(hidden) else other.entry(hidden)
        if entry and entry.kind is Kind.FOLDER:
            yield from (path for path, _ in walk(other, hidden))
    for name in listing.names(folder):
        path = posixpath.join(folder, name)
        yield path
        if (row := listing.row(path)) and row.is_folder:
            yield from _touched(listing, path, other)
