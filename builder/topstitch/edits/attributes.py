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
    names: tuple[str, ...]

    def undo(self, files: FileView, locate: Locate) -> Outcome | None:
        """The earlier attributes are not known, so `apply` alone says that they are present."""
        return None

    def _for_each(
        self, files: FileView, locate: Locate, change: Callable[[Overlay, str], Outcome | None]
    ) -> Outcome:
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
    def apply(self, files: FileView, locate: Locate) -> Outcome:
        def make(changed: Overlay, path: str) -> Outcome | None:
            if problem := obstacle(changed, f"{path}/child"):
                return conflict(problem)
            if changed.entry(path) is None:
                changed.put(path, Write(changed.new_entry(path, Kind.FOLDER, 0o755)))
            return None

        return self._for_each(files, locate, make)


@dataclass(frozen=True)
class SetOwner(_AttributeEdit):
    uid: int
    gid: int
    is_recursive: bool = False

    def apply(self, files: FileView, locate: Locate) -> Outcome:
        def set_owner(changed: Overlay, path: str) -> None:
            below = [inner for inner, _ in walk(files, path)] if self.is_recursive else []
            _update(changed, [path, *below], lambda old: replace(old, uid=self.uid, gid=self.gid))

        return self._for_each(files, locate, set_owner)


@dataclass(frozen=True)
class SetMode(_AttributeEdit):
    mode: int

    def apply(self, files: FileView, locate: Locate) -> Outcome:
        def set_mode(changed: Overlay, path: str) -> None:
            _update(changed, [path], lambda old: replace(old, mode=self.mode))

        return self._for_each(files, locate, set_mode)


def _update(changed: Overlay, paths: Iterable[str], new: Callable[[Entry], Entry]) -> None:
    for path in paths:
        old = changed.entry(path)
        if old and old.kind is not Kind.SPECIAL and new(old) != old:
            changed.put(path, _with_content(new(old), changed.base, path))


def _with_content(entry: Entry, files: FileView, path: str) -> Write:
    """A layer holds whole files, so one with new attributes needs its content again."""
    if entry.kind is not Kind.FILE:
        return Write(entry)
    # The view may be an overlay that is about to take this very change.
    while isinstance(files, Overlay):
        if isinstance(earlier := files.changes.get(path), Write):
            return Write(entry, earlier.chunks)
        files = files.base
    source = files
    return Write(entry, lambda: [source.read(path)])
