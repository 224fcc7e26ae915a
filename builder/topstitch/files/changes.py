"""Changes to an image's files, and the view that results from them."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from topstitch.errors import InputError
from topstitch.files.view import DEFAULT_FOLDER, Entry, FileView, Kind, ancestors

WHITEOUT_PREFIX = ".wh."


@dataclass(frozen=True)
class Write:
    """A change that creates or replaces a file, folder or symlink."""

    entry: Entry
    # Called each time that the content is needed, so large files need not stay in memory.
    chunks: Callable[[], Iterable[bytes]] = field(default=tuple, repr=False)
    # For a folder made where another was removed: the old one's children stay gone.
    opaque: bool = False

    @property
    def data(self) -> bytes:
        """The whole content of the written file."""
        return b"".join(self.chunks())


@dataclass(frozen=True)
class Removal:
    """A change that deletes a path and everything below it."""

    # True if the path was not seen, and is removed in case an unread layer holds it.
    precaution: bool = False


Change = Write | Removal
Changes = Mapping[str, Change]


class Overlay:
    """A `FileView` of `base` with changes on top. It takes real paths, as all views do."""

    def __init__(self, base: FileView):
        self.base = base
        self._changes: dict[str, Change] = {}
        self._children: defaultdict[str, set[str]] = defaultdict(set)

    @property
    def changes(self) -> Changes:
        """The writes and removals so far, by path."""
        return self._changes

    def write(self, path: str, data: bytes, mode: int | None = None) -> None:
        """Write a regular file. One that exists keeps its owner, mode and xattrs."""
        old = self.entry(path)
        entry = old if old and old.kind is Kind.FILE else self.new_entry(path, Kind.FILE, 0o644)
        entry = replace(entry, size=len(data), mode=entry.mode if mode is None else mode)
        self.put(path, Write(entry, lambda: [data]))

    def remove(self, path: str) -> None:
        self.put(path, Removal())

    def new_entry(self, path: str, kind: Kind, mode: int) -> Entry:
        """Build the entry for a new path, owned like its nearest existing parent folder."""
        parents = filter(None, map(self.entry, reversed(ancestors(path))))
        owner = next(parents, DEFAULT_FOLDER)
        return Entry(kind, mode, owner.uid, owner.gid)

    def put(self, path: str, change: Change) -> None:
        """Record one change, and make the folders that it needs."""
        folder, name = posixpath.split(path)
        if not name or name.startswith(WHITEOUT_PREFIX):
            raise InputError(f"an image layer cannot hold the name {path}", "Use another name.")
        if isinstance(change, Write):
            self._make_folder(folder)
        earlier = self._changes.get(path)
        if isinstance(change, Write) and change.entry.kind is Kind.FOLDER:
            change = replace(change, opaque=change.opaque or _hides_lower(earlier))
        else:
            self._forget_below(path)
        self._changes[path] = change
        for child in (*ancestors(path), path):
            self._children[posixpath.dirname(child)].add(posixpath.basename(child))

    def merge(self, changes: Changes) -> None:
        """Apply another overlay's changes on top of this one's."""
        for path in sorted(changes):
            change = changes[path]
            if isinstance(change, Write) and change.opaque:
                self.remove(path)
            self.put(path, change)

    def entry(self, path: str) -> Entry | None:
        """Return a path's kind and attributes after the changes, or None if it is absent."""
        if change := self._changes.get(path):
            return change.entry if isinstance(change, Write) else None
        return None if self._hidden(path) else self.base.entry(path)

    def names(self, folder: str) -> list[str]:
        """List the names in a folder after the changes, sorted."""
        hidden = self._hidden(folder) or _hides_lower(self._changes.get(folder))
        names = set() if hidden else set(self.base.names(folder))
        for name in self._children.get(folder, ()):
            change = self._changes.get(posixpath.join(folder, name))
            if isinstance(change, Write):
                names.add(name)
            elif change:
                names.discard(name)
        return sorted(names)

    def read(self, path: str) -> bytes:
        change = self._changes.get(path)
        return change.data if isinstance(change, Write) else self.base.read(path)

    def find(self, name: str) -> list[str]:
        """List the paths of all files and folders with this base name, after the changes."""
        own = (path for path in self._changes if posixpath.basename(path) == name)
        return sorted(filter(self.entry, {*own, *self.base.find(name)}))

    def top_views(self) -> Iterator[FileView]:
        """Yield views of ever more of the base's layers, from the top, each with these changes."""
        for top_view in self.base.top_views():
            partial = Overlay(top_view)
            partial._changes, partial._children = self._changes, self._children
            yield partial

    def _hidden(self, path: str) -> bool:
        """Whether a change to one of its parent folders hides the base's entry at this path."""
        while path := path.rpartition("/")[0]:
            if path in self._changes and _hides_lower(self._changes[path]):
                return True
        return False

    def _make_folder(self, path: str) -> None:
        """Create a folder if it is absent. Raise if something else has its path."""
        entry = self.entry(path)
        if entry is None:
            self.put(path, Write(self.new_entry(path, Kind.FOLDER, 0o755)))
        elif entry.kind is not Kind.FOLDER:
            raise InputError(f"{path} is not a folder in the image", "Correct the path.")

    def _forget_below(self, folder: str) -> None:
        """Drop all recorded changes below a folder."""
        for name in self._children.pop(folder, ()):
            path = posixpath.join(folder, name)
            self._changes.pop(path, None)
            self._forget_below(path)


def _hides_lower(change: Change | None) -> bool:
    """Whether a change hides what the base has below its path."""
    if isinstance(change, Write):
        return change.opaque or change.entry.kind is not Kind.FOLDER
    return change is not None
