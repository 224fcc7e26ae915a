"""An image's merged files as numbered nodes, which is how the kernel asks for them."""

import itertools
import posixpath
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from topstitch.files.view import DEFAULT_FOLDER, Kind
from topstitch.layers.listing import HARDLINK, IMPLIED, Row, decode, encode
from topstitch.layers.view import LayeredView
from topstitch.runners.streamed.fetching import ReadAhead, StreamedLayer

_TYPES = {
    Kind.FILE: stat.S_IFREG,
    Kind.FOLDER: stat.S_IFDIR,
    Kind.SYMLINK: stat.S_IFLNK,
    # A listing does not tell pipes from devices, and a container gets a /dev of its own.
    Kind.SPECIAL: stat.S_IFIFO,
}
_PLAIN_FOLDER = Row(Kind.FOLDER, DEFAULT_FOLDER.mode, 0, 0, 0, b"", "", 0, None, 0, None, 0)
# These are hidden, since the overlay mounted on top would act on them.
_OVERLAY_XATTRS = ("trusted.overlay.", "user.overlay.")
_ANY_XATTRS = "SELECT 1 FROM entries WHERE xattrs != '' LIMIT 1"


@dataclass(eq=False)
class Node:
    """A file, folder or link in the mounted image, with its FUSE node number."""

    number: int
    path: str  # One of its paths, if it has hard links.
    row: Row
    # For a folder, the layers that add to it or hide part of it. Otherwise the one that holds it.
    layers: Sequence[StreamedLayer]
    links: int = 1
    parent: "Node | None" = None

    @property
    def mode(self) -> int:
        """The node's file type and permissions, as `stat` gives them."""
        permissions = 0o777 if self.row.kind == Kind.SYMLINK else self.row.mode
        return _TYPES[Kind(self.row.kind)] | permissions

    @property
    def size(self) -> int:
        """The length of the file's content, or of a link's target."""
        return len(self.row.link) or self.row.size

    @cached_property
    def xattrs(self) -> dict[bytes, bytes]:
        """The node's extended attributes, without those of overlayfs."""
        return {
            encode(name): encode(value)
            for name, value in self.row.entry.xattrs
            if not name.startswith(_OVERLAY_XATTRS)
        }


class FileTree:
    """An image's merged files, from layers given newest first. Only `read` is thread-safe."""

    def __init__(self, layers: Sequence[StreamedLayer]):
        self.view = LayeredView(layers)
        self.nodes = {1: Node(1, "/", _PLAIN_FOLDER, layers)}
        self.entries = cache(self._entries)
        self._names: dict[Node, set[bytes]] = {}  # Of the folders that were listed.
        self.has_xattrs = any(layer.listing.query(_ANY_XATTRS) for layer in layers)
        self._numbers = itertools.count(2)
        self._known: dict[object, Node] = {}
        self._link_counts = cache(_link_counts)
        self._read_ahead = ReadAhead()

    def child(self, folder: Node, name: bytes) -> Node | None:
        """Look up a name in a folder. None if it does not exist."""
        if name in (b".", b".."):
            return folder if name == b"." else folder.parent or folder
        is_absent = folder in self._names and name not in self._names[folder]
        if is_absent:
            return None
        path = posixpath.join(folder.path, decode(name))
        return self._search(folder, path, lambda layer: layer.listing.row(path) is not None)

    def read_again(self, node: Node, offset: int, size: int) -> bytes | None:
        """Read a range of a file from its layer's working set. None if that lacks it."""
        (layer,) = node.layers
        return layer.read_again(node.path, node.row, offset, size)

    def read(self, node: Node, offset: int, size: int) -> bytes:
        """Read a range of a file, and fetch ahead if the reads are sequential."""
        (layer,) = node.layers
        self._read_ahead.note(layer, node.row, offset, size)
        return layer.read_at(node.row, offset, size)

    def close(self) -> None:
        """Stop fetching ahead."""
        self._read_ahead.close()

    def _entries(self, folder: Node) -> list[tuple[bytes, Node]]:
        """List a folder's names and nodes over all its layers, with `.` and `..` first."""
        rows = {layer: layer.listing.rows_in(folder.path) for layer in folder.layers}
        found = [(b".", folder), (b"..", folder.parent or folder)]
        for name in LayeredView(folder.layers).names(folder.path):
            path = posixpath.join(folder.path, name)
            holders = [layer for layer, own in rows.items() if name in own]
            # The top entry settles a plain file, as most are, with no query of its own.
            if (row := rows[holders[0]][name]).kind == Kind.FILE:
                found.append((encode(name), self._file(path, holders[0], row)))
            elif node := self._search(folder, path, holders.__contains__):
                found.append((encode(name), node))
        self._names[folder] = {name for name, _ in found}
        return found

    def _search(
        self, folder: Node, path: str, holds: Callable[[StreamedLayer], bool]
    ) -> Node | None:
        """Find a path in its folder's layers, following whiteouts and hard links.

        `holds` says whether a layer has an entry at the path.
        """
        # Most folders lie in one or two of an image's dozens of layers.
        layers = [layer for layer in folder.layers if holds(layer) or layer.listing.hides(path)]
        rows = filter(None, (layer.listing.row(path) for layer in layers))
        leads_elsewhere = any(row.kind == HARDLINK for row in rows)
        if not (found := (self.view if leads_elsewhere else LayeredView(layers)).lookup(path)):
            return None
        layer, row = found
        if row.is_folder:
            # Docker unpacks each layer alone, so a folder that the top one only implies is root's.
            top = next(filter(None, (each.listing.row(path) for each in layers)))
            row = replace(_PLAIN_FOLDER, mtime=row.mtime) if top.kind == IMPLIED else row
            return self._numbered(path, Node(0, path, row, layers, parent=folder))
        return self._file(path, layer, row)

    def _file(self, path: str, layer: StreamedLayer, row: Row) -> Node:
        """The node of an entry that is no folder."""
        links = self._link_counts(layer).get(row.member, 1)
        return self._numbered((layer, row.member), Node(0, path, row, [layer], links))

    def _numbered(self, identity: object, node: Node) -> Node:
        """The node with this identity, which gets a number on first use. Hard links share one."""
        if identity not in self._known:
            node.number = next(self._numbers)
            self._known[identity] = self.nodes[node.number] = node
        return self._known[identity]


def _link_counts(layer: StreamedLayer) -> dict[int, int]:
    """The number of names of each hard-linked file in a layer, by its tar member."""
    query = "SELECT member, count(*) FROM entries WHERE kind = ? GROUP BY 1 HAVING count(*) > 1"
    return dict(layer.listing.query(query, [str(Kind.FILE)]))
