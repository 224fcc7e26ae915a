"""Publish what this machine has learned of a base's layers, for the lock to pin."""

import sqlite3

from topstitch.bases.published_index import key_of
from topstitch.bases.reader import BaseReader
from topstitch.errors import TopstitchError
from topstitch.layers.index_format import IndexEntry, blobs_of, index_tag, write_index
from topstitch.oci.copying import put_blobs
from topstitch.oci.image import EMPTY_BLOB
from topstitch.oci.reference import Reference
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.registry.repository import Repository


def publish_index(
    plan: Plan, pinned: str | None, reader: BaseReader, progress: Progress, *, locked: bool
) -> str | None:
    """The digest for the lock to pin in place of `pinned`. A failure is only a warning.

    Under `locked` the pin stays, so the index is pushed only to restore the pinned one.
    """
    target = plan.recipe.destination
    if not (isinstance(target, Reference) and isinstance(plan.base.reference, Reference)):
        return pinned
    if locked and pinned is None:
        return None
    try:
        return _publish(plan, target, pinned, reader, progress, locked)
    except (TopstitchError, OSError, sqlite3.Error) as error:
        cause = error.problems[0].message if isinstance(error, TopstitchError) else error
        progress.warn(
            f"the layer index was not published, so other machines will read the base again: "
            f"{cause}. `layer_index: false` in the recipe stops these attempts."
        )
        return pinned


def _publish(
    plan: Plan,
    target: Reference,
    pinned: str | None,
    reader: BaseReader,
    progress: Progress,
    locked: bool,
) -> str | None:
    entries = reader.index(target.at(pinned)).entries() if pinned else {}
    blobs = []
    for layer in (layer for image in plan.base.images.images for layer in image.layers):
        cached, old = reader.layer(layer), entries.get(key_of(layer))
        if (old and old.has_spans) or not cached.is_listed:
            continue
        own = cached.own_listing()
        has_spans = own.has_spans and own.blob_digest == layer.blob.descriptor.digest
        if has_spans or not old:
            table, pack = blobs_of(own, reader.cache.root)
            entries[key_of(layer)] = IndexEntry(
                table.descriptor, pack.descriptor if pack else None, has_spans
            )
            blobs += [table, pack] if pack else [table]
    manifest = write_index(entries)
    if not blobs or (locked and manifest.digest != pinned):
        return pinned
    destination = Repository(target, progress)
    put_blobs([*dict.fromkeys(blobs), EMPTY_BLOB], destination)
    # A registry with immutable tags refuses to write one twice.
    if destination.digest_of(tag := index_tag(manifest.digest)) != manifest.digest:
        destination.put_manifest(manifest, tag)
    return manifest.digest
