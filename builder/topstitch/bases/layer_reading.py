"""Where a layer's files come from: the cache, else the local daemon, else the layer's source."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from topstitch.errors import InputError, OutsideError
from topstitch.layers import listing
from topstitch.layers.large_files import Spool, read_saved
from topstitch.layers.listing import Listing, Row
from topstitch.layers.scan import scan
from topstitch.layers.tar_stream import Member, members, tar_members
from topstitch.oci.digest import hex_of, short, verified
from topstitch.oci.image import Image, Layer
from topstitch.progress import Progress
from topstitch.runners.docker.quick_check import may_hold
from topstitch.store.cache import Cache

if TYPE_CHECKING:
    from topstitch.runners.docker.held_layers import HeldImage

_LISTINGS = "layers"
_FILES = "files"
_USE_DAEMON = "TOPSTITCH_READ_FROM_DOCKER"


class DaemonCopy:
    """The Docker daemon's copy of a base, if any. It is looked up when a layer must be read."""

    def __init__(self, image: Image, root_digest: str, cache: Cache, progress: Progress):
        self._image = image
        # Its ID in the classic store, then in containerd's.
        self._ids = dict.fromkeys([image.config.digest, image.manifest.digest, root_digest])
        self._cache = cache
        self._progress = progress
        self._was_saved = False
        self._use = os.environ.get(_USE_DAEMON) or "auto"
        if self._use not in ("auto", "always", "never"):
            raise InputError(f"{_USE_DAEMON} is {self._use!r}", "Write auto, always or never.")

    @cached_property
    def _held(self) -> "HeldImage | None":
        if self._use == "never" or not may_hold(self._ids):
            return None
        from topstitch.runners.docker.held_layers import HeldImage

        return HeldImage.find(self._image, self._ids)

    def members(self, layer: Layer) -> Iterator[Member] | None:
        if not (self._held and (tar := self._held.stored_tar(layer))):
            return None
        what = f"layer {short(layer.blob.descriptor.digest)} from Docker"
        self._progress.step(f"Reading {what}")
        return tar_members(verified(tar, layer.diff_id, what), what)

    def list_by_saving(self, layer: Layer) -> None:
        """Where layers cannot be read one by one, list all from one `docker save`."""
        held = self._held
        if self._was_saved or not held or held.stored_tar(layer):
            return
        if self._use == "auto" and not held.is_worth_saving(layer):
            return
        self._was_saved = True
        self._progress.step("Reading the base from Docker")
        missing = {
            each.diff_id: each
            for each in self._image.layers
            if not self._cache.has(_LISTINGS, _listing_name(each.diff_id))
        }
        for tar in held.saved_tars(missing.values()):
            hasher = hashlib.sha256()
            with self._cache.scratch(_LISTINGS) as file:
                scan(tar_members(_observed(tar, hasher.update), "a layer from Docker"), file)
                if missing.pop(diff_id := f"sha256:{hasher.hexdigest()}", None):
                    self._cache.adopt(file, _listing_name(diff_id))
            if not missing:
                return


class CachedLayer:
    """A layer whose listing is made on first use, and cached."""

    def __init__(self, layer: Layer, daemon: DaemonCopy | None, cache: Cache, progress: Progress):
        self._layer = layer
        self._daemon = daemon
        self._cache = cache
        self._progress = progress

    @cached_property
    def listing(self) -> Listing:
        name = _listing_name(self._layer.diff_id)
        if self._daemon and not self._cache.has(_LISTINGS, name):
            try:
                self._daemon.list_by_saving(self._layer)
            except OutsideError as error:
                self._pass_over_daemon(error)
        return self._cache.load(
            _LISTINGS, name, lambda file: self._one_pass(partial(scan, file=file)), Listing
        )

    def read(self, row: Row) -> bytes:
        kept = self.listing.content(row)
        if kept is not None:
            return kept
        name = f"{hex_of(self._layer.diff_id)}.{row.member}.v{listing.FORMAT}.zst"
        return self._cache.load(
            _FILES, name, partial(self._save, row), partial(read_saved, row=row)
        )

    @cached_property
    def _spool(self) -> Spool:
        return Spool(self._cache.root / _FILES)

    def _save(self, row: Row, file: Path) -> None:
        if not self._spool.holds(row):
            self._one_pass(lambda entries: self._spool.fill(entries, self.listing, row))
        self._spool.save(row, file)

    def _one_pass(self, consume: Callable[[Iterable[Member]], None]) -> None:
        try:
            if self._daemon and (held := self._daemon.members(self._layer)):
                return consume(held)
        except OutsideError as error:
            self._pass_over_daemon(error)
        return consume(members(self._layer, self._progress))

    def _pass_over_daemon(self, error: OutsideError) -> None:
        self._progress.warn(f"reading from the registry instead: {error.problems[0].message}")
        self._daemon = None


def _listing_name(diff_id: str) -> str:
    return f"{hex_of(diff_id)}.v{listing.FORMAT}.sqlite"


def _observed(chunks: Iterable[bytes], observe: Callable[[bytes], None]) -> Iterator[bytes]:
    for chunk in chunks:
        observe(chunk)
        yield chunk
