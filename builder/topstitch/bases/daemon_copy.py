"""List a base's layers from the Docker daemon's copy, where it has one."""

import hashlib
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from topstitch.engine.quick_check import may_hold
from topstitch.errors import InputError
from topstitch.layers import listing
from topstitch.layers.scan import scan
from topstitch.layers.tar_stream import tar_members
from topstitch.oci.digest import hex_of
from topstitch.oci.image import Image, Layer
from topstitch.progress import Progress
from topstitch.store.cache import Cache

if TYPE_CHECKING:
    from topstitch.engine.held_layers import HeldImage

LISTINGS = "layers"
_USE_DAEMON = "TOPSTITCH_READ_FROM_DOCKER"


class DaemonCopy:
    """The Docker daemon's copy of a base, if any. It is looked up when a layer must be read."""

    def __init__(self, image: Image, root_digest: str, cache: Cache, progress: Progress):
        self._image = image
        # The image's ID in Docker's classic store, then its possible IDs in containerd's.
        self._ids = dict.fromkeys([image.config.digest, image.manifest.digest, root_digest])
        self._cache = cache
        self._progress = progress
        self._was_saved = False
        self._saving = threading.Lock()
        self._use = os.environ.get(_USE_DAEMON) or "auto"
        if self._use not in ("auto", "always", "never"):
            raise InputError(f"{_USE_DAEMON} is {self._use!r}", "Write auto, always or never.")

    @cached_property
    def _held(self) -> "HeldImage | None":
        """The daemon's copy of the image, or None if it has none or may not be used."""
        if self._use == "never" or not may_hold(self._ids):
            return None
        from topstitch.engine.held_layers import HeldImage

        return HeldImage.find(self._image, self._ids)

    def list_by_saving(self, layer: Layer) -> None:
        """List every layer that the cache lacks from one `docker save`, if that is worth it."""
        with self._saving:
            self._list_by_saving(layer)

    def _list_by_saving(self, layer: Layer) -> None:
        """List all unlisted layers from one `docker save`, if the daemon has them and it pays."""
        held = self._held
        if self._was_saved or not held:
            return
        if self._use == "auto" and not held.is_worth_saving(layer):
            return
        self._was_saved = True
        self._progress.step("Reading the base from Docker")
        missing = {
            each.diff_id: each
            for each in self._image.layers
            if not self._cache.has(LISTINGS, listing_name(each.diff_id))
        }
        for tar in held.saved_tars(missing.values()):
            hasher = hashlib.sha256()
            with self._cache.scratch(LISTINGS) as file:
                scan(tar_members(_observed(tar, hasher.update), "a layer from Docker"), file)
                if missing.pop(diff_id := f"sha256:{hasher.hexdigest()}", None):
                    self._cache.adopt(file, listing_name(diff_id))
            if not missing:
                return


def listing_name(diff_id: str) -> str:
    """Return the file name of a layer's listing in the cache."""
    # Listings without "screened" in their name may hold credentials, and are not used.
    return f"{hex_of(diff_id)}.v{listing.FORMAT}.screened.sqlite"


def _observed(chunks: Iterable[bytes], observe: Callable[[bytes], None]) -> Iterator[bytes]:
    """Yield the chunks, passing each to `observe` first."""
    for chunk in chunks:
        observe(chunk)
        yield chunk
