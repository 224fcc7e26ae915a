"""Make folders, and set the owner or the mode of paths.

These edits name no targets: no content changes, so there is nothing to hash or to import.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from topstitch.edits.outcome import Locate, Outcome, State, conflict
from topstitch.edits.targets import find_target, missing_file, obstacle
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import Entry, FileView, Kind, walk


@dataclass(frozen=True)
class _AttributeEdit:
    """The base class of edits that change the attributes of paths, not their content."""

    names: tuple[str, ...]

    def undo(self, files: FileView, locate: Locate) -> Outcome | None:
        """Return None: the earlier attributes are unknown, so the edit cannot be reverted.

        `apply` still reports when the attributes are already set.
        """
        return None

    def _for_each(
        self, files: FileView, locate: Locate, change: Callable[[Overlay, str], Outcome | None]
    ) -> Outcome:
        """Call `change` on the real path of each name, and stop at the first failure."""
        changed = Overlay(files)
        for name in self.names:
            target = find_target(name, changed, locate)
            if isinstance(target, Outcome):
                return target
            if not isinstance(self, MakeFolder) and changed.entry(target.path) is None:
                return missing_file(target, changed)
            if failure := change(changed, target.path):
                return failure
        if not changed.changes:
            return Outcome(State.PRESENT, (f"{self.names[0]}: it is so already",))
        return Outcome(State.APPLIED, changes=changed.changes)


@dataclass(frozen=True)
class MakeFolder(_AttributeEdit):
    """The edit that creates folders."""

    def apply(self, files: FileView, locate: Locate) -> Outcome:
        """Create each named folder that is absent."""

        def make(changed: Overlay, path: str) -> Outcome | None:
            """Create one folder, or return a conflict if a file is in the way."""
            if problem := obstacle(changed, f"{path}/child"):
                return conflict(problem)
            if changed.entry(path) is None:
                changed.put(path, Write(changed.new_entry(path, Kind.FOLDER, 0o755)))
            return None

        return self._for_each(files, locate, make)


@dataclass(frozen=True)
class SetOwner(_AttributeEdit):
    """The edit that sets the owner of paths."""

    uid: int
    gid: int
    is_recursive: bool = False

    def apply(self, files: FileView, locate: Locate) -> Outcome:
        """Set the owner of each named path, and of all below it if the edit is recursive."""

        def set_owner(changed: Overlay, path: str) -> None:
            below = [inner for inner, _ in walk(files, path)] if self.is_recursive else []
            _update(changed, [path, *below], lambda old: replace(old, uid=self.uid, gid=self.gid))

        return self._for_each(files, locate, set_owner)


@dataclass(frozen=True)
class SetMode(_AttributeEdit):
    """The edit that sets the mode of paths."""

    mode: int

    def apply(self, files: FileView, locate: Locate) -> Outcome:
        """Set the mode of each named path."""

        def set_mode(changed: Overlay, path: str) -> None:
            _update(changed, [path], lambda old: replace(old, mode=self.mode))

        return self._for_each(files, locate, set_mode)


def _update(changed: Overlay, paths: Iterable[str], new: Callable[[Entry], Entry]) -> None:
    """Replace each path's entry with `new(entry)` where that differs. Skip special files."""
    for path in paths:
        old = changed.entry(path)
        if old and old.kind is not Kind.SPECIAL and new(old) != old:
            changed.put(path, _with_content(new(old), changed.base, path))


def _with_content(entry: Entry, files: FileView, path: str) -> Write:
    """Build the change that writes a path with new attributes and its current content.

    A layer holds whole files, so the content must be written again.
    """
    if entry.kind is not Kind.FILE:
        return Write(entry)
    # Look past the overlays now: a later read through one could find this very change.
    while isinstance(files, Overlay):
        if isinstance(earlier := files.changes.get(path), Write):
            return Write(entry, earlier.chunks)
        files = files.base
    source = files
    return Write(entry, lambda: [source.read(path)])
