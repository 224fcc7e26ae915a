"""An image that is mounted read-only, once for all of its containers."""

import json
import sys
import threading
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from topstitch.container import CannotRunError
from topstitch.errors import OutsideError, TopstitchError
from topstitch.layers.working_set import Piece
from topstitch.oci.image import Image
from topstitch.oci.parallel import in_background
from topstitch.runners.streamed import preload
from topstitch.runners.streamed.fetching import StreamedLayer
from topstitch.runners.streamed.fuse import FuseServer
from topstitch.runners.streamed.namespace import Namespace
from topstitch.runners.streamed.tree import FileTree

# Gives an image's layers, newest first, with their listings at hand.
OpenLayers = Callable[[Image], Sequence[StreamedLayer]]


class ImageMount:
    """An image mounted through FUSE. Its containers share the kernel's cache of its files."""

    def __init__(
        self, image: Image, layers: Sequence[StreamedLayer], folder: Path, namespace: Namespace
    ):
        self.config, self.tree, self.folder = image.config, FileTree(layers), folder
        folder.mkdir(exist_ok=True)
        working_sets = filter(None, (layer.working_set() for layer in layers))
        pieces = [piece for each in working_sets for piece in each.pieces]
        # Pages that the kernel reads around a working set's would each cost a span.
        self.server = FuseServer(namespace.mount_fuse(folder), self.tree, reads_ahead=not pieces)
        if pieces:
            # It ends with the namespaces at the latest, and its failure only costs time.
            in_background(partial(_preload, pieces, folder, namespace))

    def close(self) -> None:
        """Stop fetching ahead, and abandon the reads that are in progress."""
        self.tree.close()
        self.server.abandon_reads()


class StagedMount:
    """Mounts the image when the first container needs it."""

    def __init__(self, image: Image, open_layers: OpenLayers, folder: Path, namespace: Namespace):
        self.mounted: ImageMount | None = None
        self._image, self._open_layers = image, open_layers
        self._folder, self._namespace = folder, namespace
        self._lock = threading.Lock()

    def get(self) -> ImageMount:
        """Return the image's mount, mounting it on the first call."""
        with self._lock:
            if self.mounted is None:
                layers = self._open_layers(self._image)
                _require_loadable(layers)
                self.mounted = ImageMount(self._image, layers, self._folder, self._namespace)
            return self.mounted


def _preload(pieces: Sequence[Piece], folder: Path, namespace: Namespace) -> None:
    """Read these pieces of a mounted image into the kernel's cache, in the order of the tests."""
    reads = [(it.path, it.offset, it.size) for it in sorted(pieces, key=lambda it: it.time)]
    (file := folder.with_suffix(".json")).write_text(json.dumps(reads))
    program = (sys.executable, "-I", "-S", preload.__file__)
    namespace.run(folder.parent, *program, file.name, folder.name)


def _require_loadable(layers: Sequence[StreamedLayer]) -> None:
    """Raise if Docker's classic store would refuse a layer, so that no test passes on it."""
    for number, layer in enumerate(reversed(layers), 1):
        if fault := layer.listing.unpacking_fault():
            raise CannotRunError(
                f"Docker could not load this image: layer {number} {fault}",
                "Build that layer anew, or use a base without it.",
            )


def read_failure(error: Exception) -> CannotRunError:
    """The error for a failed read of the image's files.

    It is a CannotRunError, since a program's reaction to a failed read says nothing about the
    image.
    """
    known = OutsideError.from_os(error) if isinstance(error, OSError) else error
    cause = known.problems[0].message if isinstance(known, TopstitchError) else repr(error)
    return CannotRunError(f"a file of the image could not be read: {cause}")
