"""The merged files of a stack of layers, read newest first and only as deep as needed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Generic, Protocol, TypeVar

from topstitch.files.view import DEFAULT_FOLDER, Entry, FileView
from topstitch.layers import listing
from topstitch.layers.listing import Listing, Row


class LazyLayer(Protocol):
    """A layer whose listing and files are read on demand."""

    @property
    def listing(self) -> Listing:
        """The layer's listing. The first use may download the layer."""

    def read(self, row: Row) -> bytes:
        """Return the content of the file that a row of the listing describes."""


AnyLayer = TypeVar("AnyLayer", bound=LazyLayer)
_REMEMBERED = 1 << 13


class LayeredView(Generic[AnyLayer]):
    """A `FileView` over layers, given newest first."""

    def __init__(self, layers: Sequence[AnyLayer]):
        self._layers = layers
        # Resolving links asks for the same few folders thousands of times, each in every layer.
        self._found: dict[str, tuple[AnyLayer, Row] | None] = {}

    def entry(self, path: str) -> Entry | None:
        """Return a path's kind and attributes from the top layer that has it, or None."""
        found = self.lookup(path) if path != "/" else None
        if found is None:
            return DEFAULT_FOLDER if path == "/" else None
        _, row = found
        return DEFAULT_FOLDER if row.kind == listing.IMPLIED else row.entry

    def names(self, folder: str) -> list[str]:
        """List the names in a folder over all layers, without deleted ones."""
        names: set[str] = set()
        hidden: set[str] = set()
        for layer in self._layers:
            names.update(name for name in layer.listing.names(folder) if name not in hidden)
            if layer.listing.cuts_off(folder):
                break
            hidden |= layer.listing.whiteouts(folder)
        return sorted(names)

    def read(self, path: str) -> bytes:
        found = self.lookup(path)
        if found is None:
            raise FileNotFoundError(path)
        layer, row = found
        return layer.read(row)

    def find(self, name: str) -> list[str]:
        """List the paths that have this base name, without deleted ones."""
        paths = {path for layer in self._layers for path in layer.listing.find(name)}
        return sorted(filter(self.entry, paths))

    def top_views(self) -> Iterator[FileView]:
        """Yield views of the top layer, the top two, and so on up to all of them."""
        yield from self._top_views
        yield self

    @cached_property
    def _top_views(self) -> list[FileView]:
        return [LayeredView(self._layers[:depth]) for depth in range(1, len(self._layers))]

    def lookup(self, path: str) -> tuple[AnyLayer, Row] | None:
        """The layer that provides a path, and its row there. Hard links are followed."""
        with suppress(KeyError):
            return self._found[path]
        if len(self._found) >= _REMEMBERED:
            self._found.clear()
        found = self._found[path] = self._search(path)
        return found

    def _search(self, path: str) -> tuple[AnyLayer, Row] | None:
        # A folder that a layer only implies keeps the attributes of the one below it.
        implied = None
        for depth, layer in enumerate(self._layers, 1):
            if row := layer.listing.row(path):
                if row.kind == listing.IMPLIED:
                    implied = layer, row
                elif implied and not row.is_folder:
                    break
                elif row.kind == listing.HARDLINK:
                    return LayeredView(self._layers[depth:]).lookup(listing.decode(row.link))
                else:
                    return layer, row
            if layer.listing.hides(path):
                break
        return implied
