"""Build a layer's listing in one pass over its tar."""

import hashlib
import json
import math
import posixpath
import sqlite3
import tarfile
from bisect import bisect_left
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import astuple
from pathlib import Path

import zstandard

from topstitch.errors import OutsideError
from topstitch.files.changes import WHITEOUT_PREFIX
from topstitch.files.view import Kind
from topstitch.layers import credentials, listing
from topstitch.layers.listing import encode, key
from topstitch.layers.spans import Span
from topstitch.layers.tar_stream import Member, image_path
from topstitch.oci.digest import digest_of

XATTR_PREFIX = "SCHILY.xattr."
OPAQUE_MARKER = ".wh..wh..opq"
# Large enough for PyTorch's RECORD and any hand-written source file.
_LARGEST_KEPT = 4 << 20
# Text that is not kept is still searched for credentials, up to this size.
_LARGEST_SEARCHED = 64 << 10
_ALWAYS_KEPT_BYTES = 24 << 20
_KEPT_SHARE = 0.015
_SOURCE_SUFFIXES = (".py", ".pth", ".cfg", ".sh", ".jinja")
_BLOCK = 512 << 10
_PAGE = 2 << 20
_LATEST_TIME = 1 << 33
_MOST_LINKS = 40


def scan(
    members: Iterable[Member],
    file: Path,
    blob_digest: str | None = None,
    spans: Iterable[tuple[Span, bytes]] = (),
) -> None:
    """Write a layer's listing. It can be trusted only if this returns.

    `spans`, with their windows, are those of the blob, and are taken after the last member.
    """
    file.unlink(missing_ok=True)
    try:
        with closing(sqlite3.connect(file)) as database:
            database.executescript(
                f"PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; {listing.SCHEMA}"
            )
            writer = _ListingWriter(database)
            for position, (member, content) in enumerate(members):
                writer.add(position, member, content)
            writer.finish(blob_digest, spans)
            database.commit()
    except sqlite3.DatabaseError as error:
        raise OutsideError(
            f"cannot write to the cache in {file.parent}: {error}",
            "Free some space, or set TOPSTITCH_CACHE_DIR to another folder.",
        ) from error
    except (OverflowError, RecursionError) as error:
        raise OutsideError(
            "a layer holds a path or a number that no file system takes",
            "The image is damaged; build it anew.",
        ) from error
    listing.seal(file)


class _ListingWriter:
    """Applies entries in order, as an extractor that unpacks this layer alone would."""

    def __init__(self, database: sqlite3.Connection):
        self._database = database
        self._folders = {"/"}
        self._blocks = _BlockWriter(database)
        self._names: set[str] = set()
        self._has_repeat = False
        # Where the files that may hold a credential start and stop in the tar, in order.
        self._held_back: list[tuple[int, int]] = []

    def add(
        self, position: int, member: tarfile.TarInfo, content: Callable[[], Iterable[bytes]]
    ) -> None:
        """Record one tar member in the listing: a whiteout, a hard link or an ordinary entry."""
        self._note_repeat(posixpath.normpath(member.name))
        folder, name = posixpath.split(image_path(member.name))
        if not name:
            return
        folder = self._real_folder(folder)
        path = posixpath.join(folder, name)
        if name.startswith(WHITEOUT_PREFIX):
            hidden = listing.OPAQUE if name == OPAQUE_MARKER else name[len(WHITEOUT_PREFIX) :]
            self._database.execute(
                "INSERT OR IGNORE INTO whiteouts VALUES (?, ?)", (encode(folder), encode(hidden))
            )
        elif member.islnk():
            self._add_hard_link(path, image_path(member.linkname))
        else:
            kind = _kind(member)
            size = member.size if kind is Kind.FILE else 0
            block, start = self._keep(path, member, content) if size else (None, 0)
            link = encode(member.linkname) if kind is Kind.SYMLINK else b""
            owned = (member.mode & 0o7777, member.uid, member.gid)
            place = (position, block, start, None if member.issparse() else member.offset_data)
            self._put(path, kind, *owned, size, link, _xattrs(member), *place, _mtime(member))

    def finish(self, blob_digest: str | None, spans: Iterable[tuple[Span, bytes]]) -> None:
        """Store the last blocks, the spans and the blob's digest, which completes the listing."""
        self._blocks.end_page()
        for number, (span, window) in enumerate(spans):
            # A window is the tar's own bytes. One that is left out is inflated again when needed.
            is_kept = window and not self._holds_back(span.tar_start - len(window), span.tar_start)
            block, start = self._blocks.add(window) if is_kept else (None, 0)
            self._database.execute(
                "INSERT INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                (number, *astuple(span), block, start, len(window)),
            )
        self._blocks.end_page()
        self._database.execute(
            "INSERT INTO layer VALUES (?, ?, ?)",
            (blob_digest, self._blocks.digest, self._blocks.size),
        )

    def _note_repeat(self, name: str) -> None:
        """Record the first name that occurs twice in the tar."""
        if name in self._names and not self._has_repeat:
            self._has_repeat = True
            self._database.execute("INSERT INTO repeats VALUES (?)", [encode(image_path(name))])
        self._names.add(name)

    def _holds_back(self, start: int, stop: int) -> bool:
        """Whether a range of the tar overlaps a file that may hold a credential."""
        earlier = bisect_left(self._held_back, (stop, 0))
        return earlier > 0 and self._held_back[earlier - 1][1] > start

    def _add_hard_link(self, path: str, target: str) -> None:
        """Record a hard link as a copy of its target's row, or as a link if the layer lacks
        that.
        """
        folder, name = posixpath.split(target)
        real_target = posixpath.join(self._real_folder(folder, create=False), name)
        if row := listing.select_row(self._database, real_target):
            self._put(path, *astuple(row))
        else:
            self._put(path, listing.HARDLINK, 0, 0, 0, 0, encode(target), "", 0, None, 0, None, 0)

    def _put(self, path: str, kind: str, *columns: object) -> None:
        """Insert or replace a path's row. If a folder gives way, its contents go too."""
        if kind in (Kind.FOLDER, listing.IMPLIED):
            self._folders.add(path)
        elif path in self._folders:
            self._drop_folder(path)
        self._database.execute(
            "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (*key(path), str(kind), *columns),
        )

    def _drop_folder(self, path: str) -> None:
        """Delete the rows of everything below a folder."""
        self._folders.discard(path)
        query = "SELECT name FROM entries WHERE folder = ?"
        for (name,) in self._database.execute(query, [encode(path)]).fetchall():
            if (child := posixpath.join(path, listing.decode(name))) in self._folders:
                self._drop_folder(child)
        self._database.execute("DELETE FROM entries WHERE folder = ?", [encode(path)])

    def _real_folder(self, folder: str, create: bool = True, links: int = _MOST_LINKS) -> str:
        """Resolve a folder through this layer's own symlinks.

        With `create`, add an implied entry for each folder on the way that has none.
        """
        if folder in self._folders:
            return folder
        parent = self._real_folder(posixpath.dirname(folder), create, links)
        folder = posixpath.join(parent, posixpath.basename(folder))
        row = listing.select_row(self._database, folder)
        if row and row.kind == Kind.SYMLINK and links:
            target = image_path(posixpath.join(parent, listing.decode(row.link)))
            return self._real_folder(target, create, links - 1)
        if create and not (row and row.is_folder):
            self._put(folder, listing.IMPLIED, 0, 0, 0, 0, b"", "", 0, None, 0, None, 0)
        return folder

    def _is_wanted(self, member: tarfile.TarInfo) -> bool:
        """Whether to store a file's content. Source files are exempt from the total budget."""
        within_share = self._blocks.size < _ALWAYS_KEPT_BYTES + member.offset * _KEPT_SHARE
        is_source = member.name.endswith(_SOURCE_SUFFIXES) or ".dist-info/" in member.name
        return member.size <= _LARGEST_KEPT and (within_share or is_source)

    def _keep(
        self, path: str, member: tarfile.TarInfo, content: Callable[[], Iterable[bytes]]
    ) -> tuple[int | None, int]:
        """Store a file's content if it is wanted text with no credential, and return its place."""
        is_wanted = self._is_wanted(member)
        if not credentials.is_named_like_a_credential(path):
            if not is_wanted and (
                member.size > _LARGEST_SEARCHED or credentials.is_installed_code(path)
            ):
                return None, 0
            data = b"".join(content())
            if data.find(b"\0", 0, 8192) >= 0:
                return None, 0
            if not credentials.holds_a_credential(path, data):
                return self._blocks.add(data) if is_wanted else (None, 0)
        self._held_back.append((member.offset_data, member.offset_data + member.size))
        return None, 0


class _BlockWriter:
    """Gathers small contents into compressed blocks."""

    def __init__(self, database: sqlite3.Connection):
        self._database = database
        self._compressor = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self._hasher = hashlib.sha256()
        self._open = bytearray()
        self._number = self._page_start = 0
        self.size = 0

    @property
    def digest(self) -> str:
        """The digest of all compressed blocks written so far."""
        return f"sha256:{self._hasher.hexdigest()}"

    def add(self, data: bytes) -> tuple[int, int]:
        """Append data, and return the number of its block and its offset in that block."""
        if len(self._open) >= _BLOCK:
            self._flush()
        self._open += data
        return self._number, len(self._open) - len(data)

    def end_page(self) -> None:
        """Flush the open block, so that the next one starts a new page."""
        if self._open:
            self._flush()
        self._page_start = self.size

    def _flush(self) -> None:
        """Compress the open block, and store it with its offsets and digest."""
        packed = self._compressor.compress(self._open)
        self._hasher.update(packed)
        if self.size - self._page_start >= _PAGE:
            self._page_start = self.size
        self._database.execute("INSERT INTO block_data VALUES (?, ?)", (self._number, packed))
        self._database.execute(
            "INSERT INTO blocks VALUES (?, ?, ?, ?, ?)",
            (self._number, self.size, self.size + len(packed), digest_of(packed), self._page_start),
        )
        self.size += len(packed)
        self._open, self._number = bytearray(), self._number + 1


def _mtime(member: tarfile.TarInfo) -> int:
    """Whole seconds. As in extractors, a time that no file system takes becomes 0."""
    return math.floor(member.mtime) if 0 <= member.mtime < _LATEST_TIME else 0


def _kind(member: tarfile.TarInfo) -> Kind:
    """Classify a tar member as a file, a folder, a symlink or a special file."""
    if member.isreg():
        return Kind.FILE
    if member.isdir():
        return Kind.FOLDER
    return Kind.SYMLINK if member.issym() else Kind.SPECIAL


def _xattrs(member: tarfile.TarInfo) -> str:
    """Return a tar member's extended attributes as JSON, or "" if it has none."""
    xattrs = {
        name.removeprefix(XATTR_PREFIX): value
        for name, value in member.pax_headers.items()
        if name.startswith(XATTR_PREFIX)
    }
    return json.dumps(xattrs) if xattrs else ""
