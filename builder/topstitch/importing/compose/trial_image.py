"""Make the image in which a start-up is tried: the service's own, with copies of its mounts.

Copies keep the scripts away from the user's files, and work on a remote Docker host too.
"""

import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from topstitch.engine.client import Engine, docker_errors
from topstitch.engine.loading import load
from topstitch.errors import OutsideError
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import Entry, Kind, real_path
from topstitch.importing.changes.noise import CREDENTIALS, noise
from topstitch.importing.compose.overlays import files_below, is_hosts_own, is_weights, put_file
from topstitch.importing.compose.service import ServiceMount
from topstitch.layers.writer import file_time, write_layer
from topstitch.oci.derive import ConfigChanges, with_config, with_layer
from topstitch.oci.image import Image
from topstitch.progress import Progress

_MOST_FILES = 5000
_MOST_BYTES = 256 << 20


class TrialImages:
    """Loads trial images into Docker. `close` removes them, since they hold the user's files."""

    def __init__(self, progress: Progress):
        self.engine = Engine()
        self._progress = progress
        self._loaded: dict[tuple[str, str], str] = {}

    def load(self, image: Image, files: Overlay) -> str:
        """Load an image with these changes to its files, and return its ID."""
        layer = write_layer(files, file_time(image))
        key = (image.config.digest, layer.diff_id)
        if key not in self._loaded:
            # The base stays, so that its layers are sent once.
            load(self.engine, image, self._progress)
            # A unique label ensures that no other run is using the image when it is removed.
            own = ConfigChanges(labels={"topstitch.trial": secrets.token_hex(8)})
            trial = with_config(with_layer(image, layer, "topstitch: mounts"), own)
            self._loaded[key] = load(self.engine, trial, self._progress)
        return self._loaded[key]

    def close(self) -> None:
        """Remove the loaded images from Docker, and close the connection."""
        for image_id in self._loaded.values():
            with suppress(OutsideError), docker_errors("remove an image"):
                self.engine.api.remove_image(image_id, force=True, noprune=True)
        self.engine.api.close()


def with_mounts(overlaid: Overlay, mounts: Sequence[ServiceMount], startup: str) -> Overlay:
    """The service's files with its other mounts, but without weights, caches and credentials."""
    files = Overlay(overlaid.base)
    files.merge(overlaid.changes)
    for mount in sorted(mounts, key=lambda each: each.target.count("/")):
        source, target = Path(mount.source), real_path(files, mount.target)
        by_name = noise(mount.target)
        if is_hosts_own(mount.target) or target == "/":
            continue
        if mount.kind == "bind" and os.path.isfile(source):
            is_private = by_name and by_name.reason == CREDENTIALS
            if not is_private and _size(source) <= _MOST_BYTES:
                _put_copy(files, source, target)
            continue
        files.put(target, Write(Entry(Kind.FOLDER, 0o777), opaque=True))
        is_wanted = not by_name or (by_name.reason != CREDENTIALS and mount.target in startup)
        if mount.kind == "bind" and is_wanted:
            _put_copies(files, source, target)
    return files


def _put_copies(files: Overlay, source: Path, target: str) -> None:
    """Copy a mounted folder's files, up to the limits on their number and total size."""
    room: float = _MOST_BYTES
    for name in islice(files_below(source), _MOST_FILES):
        is_wanted = os.path.isfile(source / name) and not noise(f"/mount/{name}")
        if is_wanted and (size := _size(source / name)) <= room:
            room -= size
            _put_copy(files, source / name, f"{target}/{name}")


def _size(file: Path) -> float:
    """A file's size, or infinity for an unreadable file or weights, so that it is not copied."""
    is_copied = os.access(file, os.R_OK) and not is_weights(file.name)
    return file.stat().st_size if is_copied else float("inf")


def _put_copy(files: Overlay, source: Path, path: str) -> None:
    """Copy a host file into the image's files, keeping it executable if it was."""
    put_file(files, source, path)
    written = files.changes[path]
    if isinstance(written, Write) and os.access(source, os.X_OK):
        files.put(path, replace(written, entry=replace(written.entry, mode=0o755)))
