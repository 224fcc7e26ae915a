"""Where `publish` pushes to, opened early so that its first round trips overlap other work."""

from contextlib import suppress
from pathlib import Path

from topstitch.bases.reader import BaseReader
from topstitch.bases.sources import open_destination
from topstitch.errors import TopstitchError
from topstitch.oci.reference import ImageReference, Reference
from topstitch.progress import Progress
from topstitch.recipe.lock import read_lock
from topstitch.recipe.recipe import Recipe
from topstitch.registry.repository import Repository
from topstitch.store.layout import Layout


class Destinations:
    """The destination of each recipe on each base. A repository keeps its early answers."""

    def __init__(self, reader: BaseReader, progress: Progress):
        self._reader, self._progress = reader, progress
        self._opened: dict[tuple[Path, ImageReference], Repository | Layout] = {}

    def of(self, recipe: Recipe, named: ImageReference) -> Repository | Layout:
        """Return a recipe's destination for one base, opening it on first use."""
        if (key := (recipe.file, named)) not in self._opened:
            hosts = self._reader.hosts
            self._opened[key] = open_destination(recipe.destination, hosts, self._progress)
        return self._opened[key]

    def ask_about_base(self, recipe: Recipe, named: ImageReference) -> None:
        """Begin to fetch a locked base's manifest, and to ask the destination for its layers.

        The answers, the connections and a token are then there when the image is built. A fault is
        left for the step that needs what failed.
        """
        if (recipe.file, named) in self._opened or not isinstance(recipe.destination, Reference):
            return
        with suppress(TopstitchError, OSError):
            locked = read_lock(recipe.lock_file).base(named)
            if locked and isinstance(store := self.of(recipe, named), Repository):
                self._reader.look_ahead(named.at(locked.digest))
                store.look_ahead(blobs=self._reader.known_layers(locked.digest))
