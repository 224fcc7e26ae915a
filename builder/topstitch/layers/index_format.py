"""The published layer index: an OCI artifact with a table and a pack for each layer.

The table is the layer's listing without its blocks' data, compressed with zstd. The pack is that
data. docs/formats.md describes the format.
"""

import re
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import zstandard

from topstitch.errors import OutsideError
from topstitch.layers import listing
from topstitch.layers.listing import Listing
from topstitch.oci.artifact_types import with_real_types
from topstitch.oci.compression import decompressed
from topstitch.oci.digest import hex_of
from topstitch.oci.image import EMPTY_BLOB, Blob
from topstitch.oci.manifest import OCI_MANIFEST, Descriptor, Json, Manifest

ARTIFACT_TYPE = "application/vnd.topstitch.layer-index.v1"
_TABLE = f"application/vnd.topstitch.layer-table.v{listing.FORMAT}.sqlite+zstd"
_PACK = f"application/vnd.topstitch.layer-pack.v{listing.FORMAT}"
BYTECODE = "application/vnd.topstitch.bytecode.v1"
WORKING_SET = "application/vnd.topstitch.working-set.v1"
_CONFIG = "topstitch.config"
_LAYER, _DIFF_ID, _SPANS = "topstitch.layer", "topstitch.diff-id", "topstitch.spans"
_SCREENED = "topstitch.screened"
_READ_SPANS, _READ_BLOCKS = "topstitch.read-spans", "topstitch.read-blocks"
# With a hundred layers, the manifest stays far below the 4 MB that registries take.
_MOST_READS = 2000
_COPIED_TABLES = ("entries", "whiteouts", "repeats", "spans", "blocks", "layer")
# Room for several million entries.
_LARGEST_TABLE = 1 << 30

# A layer's digest and its diffID.
LayerKey = tuple[str, str]


@dataclass(frozen=True)
class ReadHints:
    """The spans and blocks that a run's streamed tests read: a hint for prefetching."""

    spans: frozenset[int] = frozenset()
    blocks: frozenset[int] = frozenset()

    def distance(self, other: "ReadHints") -> int:
        """Count the spans and blocks that only one of the two has."""
        return len(self.spans ^ other.spans) + len(self.blocks ^ other.blocks)


@dataclass(frozen=True)
class IndexEntry:
    """One layer's part of the published index: its table, its pack and its read hints."""

    table: Descriptor
    pack: Descriptor | None  # None if the layer has neither text nor windows.
    has_spans: bool
    reads: ReadHints = ReadHints()
    is_screened: bool = True  # False if it was made before credentials were kept out.
    working_set: Descriptor | None = None


def index_tag(digest: str) -> str:
    """The tag that protects the layer index with this digest from garbage collection.

    Like cosign's tags, it holds no version number.
    """
    return f"sha256-{hex_of(digest)}.layers"


def write_index(entries: dict[LayerKey, IndexEntry], bytecode: dict[str, Descriptor]) -> Manifest:
    """Build the manifest of a layer index from its entries."""
    layers: list[Json] = []
    for (digest, diff_id), entry in sorted(entries.items()):
        notes = {_LAYER: digest, _DIFF_ID: diff_id, _SPANS: str(entry.has_spans).lower()}
        reads = {_READ_SPANS: entry.reads.spans, _READ_BLOCKS: entry.reads.blocks}
        hints = {
            name: " ".join(map(str, sorted(n)[:_MOST_READS])) for name, n in reads.items() if n
        }
        notes |= {_SCREENED: "true"} if entry.is_screened else {}
        layers.append({**entry.table.to_json(), "annotations": notes | hints})
        for blob in filter(None, [entry.pack, entry.working_set]):
            layers.append({**blob.to_json(), "annotations": notes})
    for config, blob in sorted(bytecode.items()):
        layers.append({**blob.to_json(), "annotations": {_CONFIG: config}})
    manifest = {
        "schemaVersion": 2,
        "mediaType": OCI_MANIFEST,
        "artifactType": ARTIFACT_TYPE,
        "config": EMPTY_BLOB.descriptor.to_json(),
        "layers": layers,
    }
    return Manifest.of(manifest)


def read_index(manifest: Manifest) -> dict[LayerKey, IndexEntry]:
    """Parse an index manifest into its entries, skipping those in another release's format."""
    written = with_real_types(manifest)
    if written["artifactType"] != ARTIFACT_TYPE:
        raise OutsideError(f"{manifest.digest} is not a layer index that this release reads")
    blobs, with_spans, screened, reads = {}, set(), set(), {}
    for fields in written["layers"]:
        notes = fields.get("annotations") or {}
        key = (str(notes.get(_LAYER)), str(notes.get(_DIFF_ID)))
        blobs[key, fields.get("mediaType")] = Descriptor.from_json(fields)
        if notes.get(_SPANS) == "true":
            with_spans.add(key)
        if notes.get(_SCREENED) == "true":
            screened.add(key)
        if fields.get("mediaType") == _TABLE:
            reads[key] = ReadHints(
                _numbers(notes.get(_READ_SPANS)), _numbers(notes.get(_READ_BLOCKS))
            )
    return {
        key: IndexEntry(
            table,
            blobs.get((key, _PACK)),
            key in with_spans,
            reads[key],
            key in screened,
            blobs.get((key, WORKING_SET)),
        )
        for (key, kind), table in blobs.items()
        if kind == _TABLE
    }


def read_bytecode(manifest: Manifest) -> dict[str, Descriptor]:
    """An index's blobs of bytecode, by the digest of their image's config."""
    return {
        str(fields["annotations"].get(_CONFIG)): Descriptor.from_json(fields)
        for fields in with_real_types(manifest)["layers"]
        if fields["mediaType"] == BYTECODE
    }


def _numbers(text: object) -> frozenset[int]:
    """Parse the whole numbers in an annotation into a set."""
    return frozenset(map(int, re.findall(r"[0-9]{1,9}", str(text))))


def blobs_of(source: Listing, diff_id: str, scratch: Path) -> tuple[Blob, Blob | None]:
    """Build the table blob and the pack blob that publish a locally made listing."""
    with tempfile.TemporaryDirectory(dir=scratch, prefix=".") as folder:
        with closing(sqlite3.connect(file := Path(folder, "table"))) as bare:
            bare.executescript(f"PRAGMA synchronous = OFF; {listing.SCHEMA}")
            bare.execute("INSERT INTO source VALUES (?)", [diff_id])
            bare.commit()
        source.copy_tables(_COPIED_TABLES, file)
        listing.seal(file)
        with file.open("rb") as opened:
            packed = b"".join(zstandard.ZstdCompressor(level=3).read_to_iter(opened))

    def pack() -> Iterator[bytes]:
        """Yield the listing's compressed blocks in order, which together are its pack."""
        return (source.packed_block(block.number) for block in source.blocks())

    descriptor = Descriptor(_PACK, source.pack_digest, source.pack_size)
    return Blob.of(_TABLE, packed), Blob(descriptor, pack) if source.pack_size else None


def unpack_table(chunks: Iterable[bytes], file: Path) -> None:
    """Decompress a published listing into a file. Raise if it grows past the limit."""
    with file.open("wb") as written:
        for chunk in decompressed(chunks, "a table of the layer index"):
            written.write(chunk)
            if written.tell() > _LARGEST_TABLE:
                raise OutsideError(f"a table is past the limit of {_LARGEST_TABLE >> 20} MiB")
