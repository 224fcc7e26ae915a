"""Make the working sets that are published with the layer index."""

from collections.abc import Collection, Iterator, Sequence

from topstitch.bases.layer_reading import CachedLayer
from topstitch.bases.published_index import WORKING_SETS
from topstitch.layers.credentials import is_named_like_a_credential
from topstitch.layers.index_format import WORKING_SET, ReadHints
from topstitch.layers.listing import Row
from topstitch.layers.working_set import Piece, joined, packed
from topstitch.oci.image import Blob
from topstitch.publishing.cached_blob import cached_blob
from topstitch.store.cache import Cache

# Below this, the hints for fetching spans ahead do as well.
SMALLEST_GAIN = 64 << 20
# Tests that read more are loading a model, whose copy would help nobody.
_LARGEST = 2 << 30
_BINARY_SIGN = 8192  # A NUL among so many first bytes marks a binary, as in a layer's scan.


def is_worth_making(layers: Collection[CachedLayer]) -> bool:
    """Whether this run's tests read enough that no working set holds, and not too much."""
    missed = {
        (layer, piece.member, piece.offset): piece.size
        for layer in layers
        for piece, _ in list(layer.missed)
    }
    working_sets = filter(None, (layer.working_set() for layer in layers))
    held = sum(piece.size for each in working_sets for piece in each.pieces)
    return SMALLEST_GAIN <= sum(missed.values()) <= _LARGEST - held


def new_working_set(layer: CachedLayer, cache: Cache) -> tuple[Blob, ReadHints]:
    """Add what the tests missed to a layer's working set. The hints are for what it leaves out."""
    old = layer.working_set()
    earlier = [(piece, layer.listing.row(piece.path)) for piece in old.pieces] if old else []
    missed = list(layer.missed)  # A read that is still under way may add to it.
    row_of = {piece.member: row for piece, row in missed}
    added = [(piece, row_of[piece.member]) for piece in joined(it for it, _ in missed)]
    rows: dict[tuple[int, ...], tuple[Piece, Row]] = {}
    for piece, row in [*earlier, *added]:
        if row and row.member == piece.member:
            rows.setdefault(piece[:3], (piece, row))
    # In the tar's order, so that each span is inflated once.
    pieces = sorted(rows.values(), key=lambda each: each[0])
    left_out: set[int] = set()
    blob = cached_blob(WORKING_SET, packed(_contents(layer, pieces, left_out)), cache, WORKING_SETS)
    return blob, ReadHints(frozenset(left_out))


def _contents(
    layer: CachedLayer, pieces: Sequence[tuple[Piece, Row]], left_out: set[int]
) -> Iterator[tuple[Piece, bytes]]:
    """Yield the pieces that may be published, with their bytes. The others' spans are noted."""
    old, verdicts = layer.working_set(), {}
    for piece, row in pieces:
        held = old and old.read(piece.member, piece.offset, piece.offset + piece.size)
        if not held and piece.member not in verdicts:
            verdicts[piece.member] = _is_free_of_credentials(layer, piece.path, row)
        if held or verdicts[piece.member]:
            yield piece, held or layer.read_at(row, piece.offset, piece.size)
        else:
            left_out.update(layer.spans_of(row, piece.offset, piece.size))


def _is_free_of_credentials(layer: CachedLayer, path: str, row: Row) -> bool:
    """Whether a file is text that the index holds already, or a binary with a harmless name."""
    if row.block is not None:
        return True
    return not is_named_like_a_credential(path) and b"\0" in layer.read_at(row, 0, _BINARY_SIGN)
