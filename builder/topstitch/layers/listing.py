"""A layer's entries, small text files and spans, kept in one SQLite file."""

import json
import posixpath
import sqlite3
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, BinaryIO

from isal.isal_zlib import crc32

from topstitch.files.view import Entry, Kind
from topstitch.layers.spans import Span

# Part of the cache's file names and of a published index's media type: raise it when the schema
# or the meaning of a row changes.
FORMAT = 3

# A block is a zstd frame that holds small texts, or spans' windows. In a published index the
# blocks lie end to end in a blob of their own, the pack, and `block_data` is empty. `repeats` holds
# the first name that the tar has twice. `source` is filled only in a published table. The tables
# of release 0.2.0 lack these two.
SCHEMA = """
CREATE TABLE entries (
    folder BLOB, name BLOB, kind TEXT, mode INT, uid INT, gid INT, size INT, link BLOB,
    xattrs TEXT, member INT, block INT, start INT, tar_start INT, mtime INT,
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE TABLE whiteouts (folder BLOB, name BLOB, PRIMARY KEY (folder, name)) WITHOUT ROWID;
CREATE TABLE spans (
    id INTEGER PRIMARY KEY, start INT, stop INT, tar_start INT, tar_stop INT, digest TEXT,
    bits INT, value INT, window_block INT, window_start INT, window_size INT
);
CREATE TABLE blocks (id INTEGER PRIMARY KEY, start INT, stop INT, digest TEXT, page INT);
CREATE TABLE block_data (id INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE layer (blob_digest TEXT, pack_digest TEXT, pack_size INT);
CREATE TABLE repeats (path BLOB);
CREATE TABLE source (diff_id TEXT);
"""

# Kinds beyond those of `Kind`: a folder that has children here but no entry of its own, and a
# hard link whose target lies in a lower layer.
IMPLIED = "implied"
HARDLINK = "hardlink"
# The whiteout name that hides all of a folder's lower children.
OPAQUE = ""
# SQLite has no checksums; ours lies in the field of its header that is left to applications.
_SEAL = slice(60, 64)
_REMEMBERED = 1 << 15
# A path is split for each layer that it is looked up in.
_split: Callable[[str], tuple[str, str]] = lru_cache(1 << 8)(posixpath.split)


@dataclass(frozen=True)
class Row:
    """One path in a layer's listing: its attributes, and where its content is."""

    kind: str
    mode: int
    uid: int
    gid: int
    size: int
    link: bytes
    xattrs: str
    member: int  # The position in the tar of the entry that holds the content.
    block: int | None  # The block that stores the content; None if the listing does not keep it.
    start: int
    tar_start: int | None  # The content's offset in the tar; None for a sparse file.
    mtime: int

    @property
    def is_folder(self) -> bool:
        return self.kind in (Kind.FOLDER, IMPLIED)

    @cached_property
    def entry(self) -> Entry:
        """This row's kind and attributes, as a file view gives them."""
        xattrs = tuple(sorted(json.loads(self.xattrs).items())) if self.xattrs else ()
        link = decode(self.link)
        return Entry(Kind(self.kind), self.mode, self.uid, self.gid, self.size, link, xattrs)


@dataclass(frozen=True)
class Block:
    """The location and digest of one zstd frame of stored content."""

    number: int
    start: int  # Its offset in the pack.
    stop: int
    digest: str
    page: int  # Blocks of one page are worth fetching together.


@dataclass(frozen=True)
class Window:
    """The location of the tar bytes just before a span, which inflating the span needs.

    A size with no block means that they were not stored.
    """

    block: int | None
    start: int
    size: int


def encode(name: str) -> bytes:
    """Encode a file name for the database, keeping bytes that are not UTF-8."""
    return name.encode(errors="surrogateescape")


def decode(name: bytes) -> str:
    """Decode a file name from the database, keeping bytes that are not UTF-8."""
    return name.decode(errors="surrogateescape")


def key(path: str) -> tuple[bytes, bytes]:
    """Split a path into the folder and name under which the `entries` table stores it."""
    return posixpath.split(encode(path))


def select_row(database: sqlite3.Connection, path: str) -> Row | None:
    """Look up one path in a listing's database, or return None."""
    query = "SELECT * FROM entries WHERE folder = ? AND name = ?"
    found = database.execute(query, key(path)).fetchone()
    return Row(*found[2:]) if found else None


def seal(file: Path) -> None:
    """Store a checksum of a listing's file in its SQLite header, so that damage is noticed."""
    with file.open("r+b") as opened:
        _, checksum = _checksums(opened)
        opened.seek(_SEAL.start)
        opened.write(checksum)


def _checksums(file: BinaryIO) -> tuple[bytes, bytes]:
    """The checksum stored in the file, and the one computed from its content."""
    head = file.read(_SEAL.stop)
    checksum = crc32(head[: _SEAL.start])
    while chunk := file.read(1 << 18):
        checksum = crc32(chunk, checksum)
    return head[_SEAL], checksum.to_bytes(4)


class Listing:
    """The index of one layer's files. It keeps working if its file is pruned meanwhile."""

    def __init__(self, file: Path):
        """Open a listing's file. Raise ValueError if it is damaged."""
        try:
            self._database = sqlite3.connect(
                f"{file.absolute().as_uri()}?mode=ro&immutable=1", uri=True, check_same_thread=False
            )
            self._database.execute("SELECT 1 FROM entries LIMIT 1")
        except (sqlite3.DatabaseError, MemoryError) as error:
            raise ValueError(f"{file} is not a listing") from error
        with file.open("rb") as opened:
            held, right = _checksums(opened)
        if held != right:
            raise ValueError(f"{file} is damaged")
        self._lock = threading.Lock()
        # The digest of the blob that the spans refer to; None if the tar came from Docker.
        self.blob_digest: str | None
        self.pack_digest: str
        self.pack_size: int
        ((self.blob_digest, self.pack_digest, self.pack_size),) = self.query("SELECT * FROM layer")
        self.row = lru_cache(_REMEMBERED)(self._row)
        self._holds_any_in = lru_cache(_REMEMBERED)(self._has_children)
        self.whiteouts = lru_cache(_REMEMBERED)(self._whiteouts)
        self.cuts_off = lru_cache(_REMEMBERED)(self._cuts_off)

    def __del__(self) -> None:
        if database := getattr(self, "_database", None):
            database.close()

    def query(self, statement: str, values: Sequence[object] = ()) -> list[Any]:
        """Run an SQL statement under the listing's lock, and return all rows."""
        with self._lock:
            return self._database.execute(statement, values).fetchall()

    @property
    def diff_id(self) -> str | None:
        """The layer that a published table says it was made for."""
        return next((diff_id for (diff_id,) in self._optional_table("source")), None)

    def unpacking_fault(self) -> str | None:
        """Why Docker's classic store, which unpacks each layer alone, refuses this one, or None."""
        for (path,) in self._optional_table("repeats"):
            return f"holds {decode(path)} twice"
        for (link,) in self.query("SELECT link FROM entries WHERE kind = ? LIMIT 1", [HARDLINK]):
            return f"has a hard link to {decode(link)}, which is not in it"
        return None

    def _optional_table(self, name: str) -> list[Any]:
        """Return all rows of a table, or none if this listing lacks the table."""
        exists = self.query("SELECT 1 FROM sqlite_master WHERE name = ?", [name])
        return self.query(f"SELECT * FROM {name}") if exists else []

    def file_paths(self) -> list[str]:
        """The paths of all files that are not empty."""
        rows = self.query("SELECT folder, name FROM entries WHERE size > 0")
        return [decode(posixpath.join(folder, name)) for folder, name in rows]

    def names(self, folder: str) -> list[str]:
        """List the names that this layer has in a folder."""
        rows = self.query("SELECT name FROM entries WHERE folder = ?", [encode(folder)])
        return [decode(name) for (name,) in rows]

    def rows_in(self, folder: str) -> dict[str, Row]:
        """This layer's entries in a folder, by their names."""
        rows = self.query("SELECT * FROM entries WHERE folder = ?", [encode(folder)])
        return {decode(row[1]): Row(*row[2:]) for row in rows}

    def find(self, name: str) -> list[str]:
        """List this layer's paths that have this base name."""
        rows = self.query("SELECT folder FROM entries WHERE name = ?", [encode(name)])
        return [posixpath.join(decode(folder), name) for (folder,) in rows]

    def large_files(self) -> list[tuple[bytes, int, int]]:
        """The folder, member and size of each file whose content is not here."""
        query = "SELECT folder, member, size FROM entries WHERE size > 0 AND block IS NULL"
        return self.query(query)

    def same_file(self, row: Row) -> Row:
        """Find this listing's row for a file, given its row in another listing of the same tar."""
        query = "SELECT * FROM entries WHERE member = ? AND size > 0 LIMIT 1"
        return Row(*self.query(query, [row.member])[0][2:])

    def spans(self) -> list[tuple[Span, Window]]:
        """List the layer's spans in order, each with the window that inflating it needs."""
        rows = self.query("SELECT * FROM spans ORDER BY id")
        return [(Span(*row[1:8]), Window(*row[8:])) for row in rows]

    @property
    def has_spans(self) -> bool:
        return bool(self.query("SELECT 1 FROM spans LIMIT 1"))

    def blocks(self) -> list[Block]:
        """List the compressed blocks of stored content, in order."""
        return [Block(*row) for row in self.query("SELECT * FROM blocks ORDER BY id")]

    def packed_block(self, number: int) -> bytes:
        """Return the compressed bytes of one block of stored content."""
        return bytes(self.query("SELECT data FROM block_data WHERE id = ?", [number])[0][0])

    def copy_tables(self, tables: Sequence[str], file: Path) -> None:
        """Copy tables into the database `file`, where they must exist and be empty."""
        steps = [
            "PRAGMA copy.journal_mode = OFF; PRAGMA copy.synchronous = OFF",
            *(f"INSERT INTO copy.{table} SELECT * FROM main.{table}" for table in tables),
        ]
        with self._lock:
            self._database.execute("ATTACH ? AS copy", [file.absolute().as_uri()])
            try:
                self._database.executescript("; ".join(steps))
            finally:
                self._database.execute("DETACH copy")

    def hides(self, path: str) -> bool:
        """Whether lower layers' entries at this path are hidden."""
        folder, name = _split(path)
        return path != "/" and (name in self.whiteouts(folder) or self.cuts_off(folder))

    def _cuts_off(self, folder: str) -> bool:
        """Whether lower layers' children of this folder are hidden."""
        row = self.row(folder)
        replaced = row is not None and not row.is_folder
        return replaced or OPAQUE in self.whiteouts(folder) or self.hides(folder)

    def _has_children(self, folder: str) -> bool:
        return bool(self.query("SELECT 1 FROM entries WHERE folder = ? LIMIT 1", [encode(folder)]))

    def _row(self, path: str) -> Row | None:
        """Look up one path in this layer, or return None."""
        # Most layers have nothing in most folders, which one query for the folder shows.
        if not self._holds_any_in(_split(path)[0]):
            return None
        with self._lock:
            return select_row(self._database, path)

    def _whiteouts(self, folder: str) -> frozenset[str]:
        """Return the names in a folder that this layer deletes from the layers below."""
        query = "SELECT name FROM whiteouts WHERE folder = ?"
        return frozenset(decode(name) for (name,) in self.query(query, [encode(folder)]))
