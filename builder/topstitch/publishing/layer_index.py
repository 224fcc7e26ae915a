"""Publish the index of a base's layers, so that other machines need not read them again."""

import sqlite3
from dataclasses import replace
from functools import partial

from topstitch.bases.published_index import PublishedIndex, confirm, key_of
from topstitch.bases.reader import BaseReader
from topstitch.errors import TopstitchError
from topstitch.layers.credentials import is_named_like_a_credential
from topstitch.layers.index_format import (
    IndexEntry,
    LayerKey,
    ReadHints,
    blobs_of,
    index_tag,
    write_index,
)
from topstitch.layers.listing import Listing
from topstitch.oci.artifact_types import RefusedTypeError, with_common_types
from topstitch.oci.copying import put_blobs
from topstitch.oci.image import EMPTY_BLOB, Blob, ImageDestination, Layer
from topstitch.oci.manifest import Manifest
from topstitch.oci.parallel import in_parallel
from topstitch.oci.reference import Reference
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.publishing.index_bytecode import bytecode_to_publish
from topstitch.publishing.index_working_sets import is_worth_making, new_working_set
from topstitch.publishing.pushing import digests_of
from topstitch.recipe.lock import Publication

_SMALL_CHANGE = 0.2
# What working sets count as, in spans. Without it, any read that they lack would change the lock.
_BESIDE_WORKING_SETS = 200


class IndexPush:
    """Pushes the layer index in two steps, so that it overlaps with the image's push.

    A failure is only a warning.
    """

    def __init__(
        self,
        plan: Plan,
        reader: BaseReader,
        progress: Progress,
        frozen: Publication | None,
        *,
        tested: bool,
    ):
        """`frozen` is a lock entry that must not change, so only its own index may be pushed."""
        self._plan, self._reader, self._progress, self._frozen = plan, reader, progress, frozen
        self._tested = tested
        pinned = plan.base.index.digest if plan.base.index else None
        self._pinned = frozen.layer_index if frozen else pinned

    def upload(self, destination: ImageDestination) -> Manifest | None:
        """Push the blobs, and return the manifest. None if there is nothing new."""
        recipe, base = self._plan.recipe, self._plan.base.reference
        in_registries = isinstance(recipe.destination, Reference) and isinstance(base, Reference)
        if not (recipe.keys.layer_index and in_registries) or (self._frozen and not self._pinned):
            return None
        try:
            entries, blobs = self._contents()
            with_reads = self._with_reads(entries)
            if not self._frozen and (made := self._new_working_sets(entries)):
                with_reads = dict(with_reads or entries)
                for key, (blob, reads) in made.items():
                    with_reads[key] = replace(
                        entries[key], working_set=blob.descriptor, reads=reads
                    )
                    blobs.append(blob)
            bytecode = self._new_bytecode(entries) if self._tested else {}
            manifest = self._manifest(with_reads or entries, bytecode)
            if self._frozen and manifest.digest != self._pinned:
                # A lost index that had no bytecode can still be restored.
                manifest, bytecode = self._manifest(with_reads or entries, {}), {}
            blobs += bytecode.values()
            if not (blobs or with_reads) or (self._frozen and manifest.digest != self._pinned):
                return None
            put_blobs([*dict.fromkeys(blobs), EMPTY_BLOB], destination)
        except (TopstitchError, OSError, sqlite3.Error) as error:
            self._warn(error)
            return None
        return manifest

    def tag(self, manifest: Manifest | None, destination: ImageDestination) -> str | None:
        """Push and tag the index's manifest, and return the digest for the lock to pin.

        With no manifest, or on failure, that is the digest pinned so far.
        """
        if manifest is None:
            return self._pinned
        try:
            try:
                return _put_tagged(manifest, destination)
            except RefusedTypeError:
                if self._frozen:
                    raise
                return _put_tagged(with_common_types(manifest), destination)
        except TopstitchError as error:
            self._warn(error)
            return self._pinned

    def _contents(self) -> tuple[dict[LayerKey, IndexEntry], list[Blob]]:
        """Merge the pinned index with this machine's listings. Return the entries and new blobs."""
        base, reader = self._plan.base, self._reader
        index = reader.index(base.index) if base.index else None
        pinned = index.entries_to_keep() if index else {}
        entries, blobs = {}, []
        for layer in (layer for image in base.images.images for layer in image.layers):
            cached, old = reader.layer(layer), pinned.get(key_of(layer))
            if index and old and self._is_worth_keeping(old, layer, index):
                entries[key_of(layer)] = old
            elif old or cached.is_listed:
                own = cached.own_listing()
                table, pack = blobs_of(own, layer.diff_id, reader.cache.root)
                confirm(layer, table.descriptor, reader.cache)
                entries[key_of(layer)] = IndexEntry(
                    table.descriptor, pack.descriptor if pack else None, _has_spans(own, layer)
                )
                blobs += [table, pack] if pack else [table]
        return entries, blobs

    def _new_working_sets(
        self, entries: dict[LayerKey, IndexEntry]
    ) -> dict[LayerKey, tuple[Blob, ReadHints]]:
        """A working set and new hints for each layer that tests read, if they read enough."""
        layers = (layer for image in self._plan.base.images.images for layer in image.layers)
        read = {
            key: cached
            for cached in map(self._reader.layer, layers)
            if cached.missed and (key := key_of(cached.layer)) in entries
            # An entry that was replaced as wrong must not get its old working set back.
            if entries[key].is_screened and (entries[key].working_set or not cached.working_set())
        }
        if not is_worth_making(read.values()):
            return {}
        self._progress.step("Packing what the tests read, for other machines")
        make = partial(new_working_set, cache=self._reader.cache)
        return dict(zip(read, in_parallel(make, read.values(), 2), strict=True))

    def _new_bytecode(self, entries: dict[LayerKey, IndexEntry]) -> dict[str, Blob]:
        """A blob for each platform whose tests compiled enough, by the digest of its config."""
        base, reader, blobs = self._plan.base, self._reader, {}
        for image in base.images.images:
            known = [reader.layer(layer) for layer in image.layers if key_of(layer) in entries]
            if blob := bytecode_to_publish(image, base.index, known, reader):
                blobs[image.config.digest] = blob
        return blobs

    def _manifest(self, entries: dict[LayerKey, IndexEntry], new: dict[str, Blob]) -> Manifest:
        """The index's manifest, with the pinned bytecode of each platform that has no `new` one."""
        base, bytecode = self._plan.base, {}
        for config in (image.config.digest for image in base.images.images):
            old = self._reader.index(base.index).bytecode_blob(config) if base.index else None
            if blob := new[config].descriptor if config in new else old:
                bytecode[config] = blob
        common = with_common_types(manifest := write_index(entries, bytecode))
        return common if common.digest == self._pinned else manifest

    def _is_worth_keeping(self, old: IndexEntry, layer: Layer, index: PublishedIndex) -> bool:
        """Whether a layer's entry in the pinned index can be reused.

        It cannot if it may hold a credential, or if this machine's own listing shows that it is
        wrong or incomplete.
        """
        cached = self._reader.layer(layer)
        if cached.is_listed:
            own = cached.own_listing()
            is_complete = old.has_spans or not _has_spans(own, layer)
            return old.is_screened and is_complete and index.is_right(layer, own)
        if old.is_screened or self._frozen:
            return True
        table = index.listing(layer)
        return table is not None and not any(map(is_named_like_a_credential, table.file_paths()))

    def _with_reads(self, entries: dict[LayerKey, IndexEntry]) -> dict[LayerKey, IndexEntry] | None:
        """The entries, updated with the parts of each layer that this run's tests read.

        None if that differs too little from the earlier record to be worth a change to the lock.
        """
        updated, change, known = dict(entries), 0, 0
        for layer in (layer for image in self._plan.base.images.images for layer in image.layers):
            entry, reads = entries.get(key_of(layer)), self._reader.reads(layer)
            if entry and reads:
                updated[key_of(layer)] = replace(entry, reads=reads)
                change += reads.distance(entry.reads)
                known += entry.reads.distance(ReadHints())
        if any(entry.working_set for entry in entries.values()):
            known += _BESIDE_WORKING_SETS
        return updated if change > known * _SMALL_CHANGE else None

    def _warn(self, error: Exception) -> None:
        """Warn that the layer index was not published, and say how to stop the attempts."""
        cause = error.problems[0].message if isinstance(error, TopstitchError) else error
        self._progress.warn(
            f"the layer index was not published, so other machines will read the base again: "
            f"{cause}. `layer_index: false` in the recipe stops these attempts."
        )


def _has_spans(own: Listing, layer: Layer) -> bool:
    """Whether a listing has spans, and they are for this very blob of the layer."""
    return own.has_spans and own.blob_digest == layer.blob.descriptor.digest


def _put_tagged(manifest: Manifest, destination: ImageDestination) -> str:
    """Push the index's manifest under its tag unless it is there, and return its digest."""
    tag = index_tag(manifest.digest)
    # A registry with immutable tags refuses to write one twice.
    if digests_of([tag], destination)[tag] != manifest.digest:
        destination.put_manifest(manifest, tag)
    return manifest.digest
