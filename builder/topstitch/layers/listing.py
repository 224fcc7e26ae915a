"""A layer's entries and small text files, kept in one SQLite file."""

import json
import posixpath
import sqlite3
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import zstandard
from isal.isal_zlib import crc32

from topstitch.files.view import Entry, Kind

# Part of the cache's file names: raise it when the schema or the meaning of a row changes.
FORMAT = 2

SCHEMA = """
CREATE TABLE entries (
    folder BLOB, name BLOB, kind TEXT, mode INT, uid INT, gid INT, size INT, link BLOB,
    xattrs TEXT, member INT, block INT, start INT, PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE TABLE whiteouts (folder BLOB, name BLOB, PRIMARY KEY (folder, name)) WITHOUT ROWID;
CREATE TABLE blocks (id INTEGER PRIMARY KEY, data BLOB);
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


@dataclass(frozen=True)
class Row:
    kind: str
    mode: int
    uid: int
    gid: int
    size: int
    link: bytes
    xattrs: str
    member: int  # The position in the tar of the entry that holds the content.
    block: int | None  # Where the content is kept, if it is.
    start: int

    @property
    def is_folder(self) -> bool:
        return self.kind in (Kind.FOLDER, IMPLIED)

    @property
    def entry(self) -> Entry:
        xattrs = tuple(sorted(json.loads(self.xattrs).items())) if self.xattrs else ()
        link = decode(self.link)
        return Entry(Kind(self.kind), self.mode, self.uid, self.gid, self.size, link, xattrs)


def encode(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def decode(name: bytes) -> str:
    return name.decode(errors="surrogateescape")


def key(path: str) -> tuple[bytes, bytes]:
    return posixpath.split(encode(path))


def select_row(database: sqlite3.Connection, path: str) -> Row | None:
    query = "SELECT * FROM entries WHERE folder = ? AND name = ?"
    found = database.execute(query, key(path)).fetchone()
    return Row(*found[2:]) if found else None


def seal(file: Path) -> None:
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
        """Raise ValueError if the file is damaged."""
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
        self.row = lru_cache(_REMEMBERED)(self._row)
        self.whiteouts = lru_cache(_REMEMBERED)(self._whiteouts)
        self.cuts_off = lru_cache(_REMEMBERED)(self._cuts_off)
        self._block = lru_cache(4)(self._read_block)

    def __del__(self) -> None:
        if database := getattr(self, "_database", None):
            database.close()

    def names(self, folder: str) -> list[str]:
        rows = self._database.execute("SELECT name FROM entries WHERE folder = ?", [encode(folder)])
        return [decode(name) for (name,) in rows]

    def find(self, name: str) -> list[str]:
        rows = self._database.execute("SELECT folder FROM entries WHERE name = ?", [encode(name)])
        return [posixpath.join(decode(folder), name) for (folder,) in rows]

    def large_files(self) -> Iterable[tuple[bytes, int, int]]:
        """The folder, member and size of each file whose content is not here."""
        query = "SELECT folder, member, size FROM entries WHERE size > 0 AND block IS NULL"
        return self._database.execute(query)

    def hides(self, path: str) -> bool:
        """Whether lower layers' entries at this path are hidden."""
        folder, name = posixpath.split(path)
        return path != "/" and (name in self.whiteouts(folder) or self.cuts_off(folder))

    def content(self, row: Row) -> bytes | None:
        if row.size == 0:
            return b""
        if row.block is None:
            return None
        return self._block(row.block)[row.start : row.start + row.size]

    def _cuts_off(self, folder: str) -> bool:
        """Whether lower layers' children of this folder are hidden."""
        row = self.row(folder)
        replaced = row is not None and not row.is_folder
        return replaced or OPAQUE in self.whiteouts(folder) or self.hides(folder)

    def _row(self, path: str) -> Row | None:
        return select_row(self._database, path)

    def _whiteouts(self, folder: str) -> frozenset[str]:
        query = "SELECT name FROM whiteouts WHERE folder = ?"
        return frozenset(
            decode(name) for (name,) in self._database.execute(query, [encode(folder)])
        )

    def _read_block(self, block: int) -> bytes:
        (data,) = self._database.execute("SELECT data FROM blocks WHERE id = ?", [block]).fetchone()
        return zstandard.decompress(data)
