"""Compare an entry of the published layer index with what this machine read of the layer."""

from collections.abc import Callable

import zstandard

from topstitch.layers.listing import Block, Listing

_ROWS = ("SELECT * FROM entries", "SELECT * FROM whiteouts", "SELECT * FROM repeats")


def agrees(published: Listing, own: Listing, packed_block: Callable[[Block], bytes | None]) -> bool:
    """Whether a published listing and this machine's own describe the same files.

    `packed_block` fetches a block of the published one.
    """
    if any(published.query(rows) != own.query(rows) for rows in _ROWS):
        return False
    if own.blob_digest == published.blob_digest and own.spans() != published.spans():
        return False
    # Another version of zstd packs the same text into other bytes.
    return all(
        ours.digest == theirs.digest
        or _same_content(packed_block(theirs), own.packed_block(ours.number))
        for ours, theirs in zip(own.blocks(), published.blocks(), strict=False)
    )


def _same_content(theirs: bytes | None, ours: bytes) -> bool:
    """Whether two zstd blocks decompress to the same bytes."""
    try:
        return zstandard.decompress(theirs or b"") == zstandard.decompress(ours)
    except zstandard.ZstdError:
        return False
