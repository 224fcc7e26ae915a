"""Compare two views of an image's files, at the paths where they may differ."""

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from topstitch.files.view import Entry, FileView, Kind, ancestors
from topstitch.importing.changes.noise import BYTECODE, LEFTOVER
from topstitch.importing.changes.omissions import Omission

# Contents are compared and copied in memory.
LARGEST_FILE = 1 << 30
MOST_FILES = 20_000
# An image builder mounts on these folders, or in them, for each step.
_ALWAYS_TOUCHED = {"/dev", "/etc", "/proc", "/root", "/run", "/sys", "/tmp", "/var/tmp"}
_USUAL_MODES = {"/root": 0o700, "/tmp": 0o1777, "/var/tmp": 0o1777}
INSTALLERS_RECORD = re.compile(
    r"(.*\.dist-info)/(?:RECORD|INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)"
)

# Returns why a path is left out, or None if it is to be compared.
PathFilter = Callable[[str], Omission | None]


@dataclass
class FileChanges:
    """The differences between two views of an image's files, sorted by kind."""

    before: FileView
    after: FileView
    written: list[str] = field(default_factory=list)  # Files and links with new content.
    removed: list[str] = field(default_factory=list)  # Not the paths below a removed folder.
    new_folders: list[str] = field(default_factory=list)
    new_attributes: list[str] = field(default_factory=list)  # Only the owner or the mode differs.
    not_expressed: list[Omission] = field(default_factory=list)  # No edit can make these.
    left_out: set[Omission] = field(default_factory=set)

    @property
    def paths(self) -> list[str]:
        """Every path that changed in any way, sorted."""
        return sorted({*self.written, *self.removed, *self.new_folders, *self.new_attributes})

    @property
    def content_paths(self) -> list[str]:
        """The paths that were written or removed, sorted."""
        return sorted({*self.written, *self.removed})


def compare_files(
    before: FileView, after: FileView, paths: Iterable[str], why_left_out: PathFilter
) -> FileChanges:
    """Compare two views at these paths, and at everything in a new folder among them."""
    changes = FileChanges(before, after)
    pending, seen, removed = _worth_comparing(after, paths, why_left_out), {"/"}, set[str]()
    while pending:
        path = pending.pop()
        if path in seen:
            continue
        seen.add(path)
        is_in_removed = bool(removed) and not removed.isdisjoint(ancestors(path))
        if is_in_removed and after.entry(path) is None:
            continue
        # Filter before any look-up in `before`, since proving that a path is new there reads every
        # layer.
        if omission := why_left_out(path) or _derived(path, before, after):
            changes.left_out.add(omission)
            continue
        old = None if is_in_removed else before.entry(path)
        new = after.entry(path)
        if old and (new is None or new.kind is not old.kind or new.link != old.link):
            removed.add(path)
            old = None
        if new is not None:
            _compare_entries(path, old, new, changes)
        if new is not None and old is None and new.kind is Kind.FOLDER:
            pending += (posixpath.join(path, name) for name in reversed(after.names(path)))
    changes.removed = sorted(removed)
    _leave_out_backups(changes)
    _leave_out_folders_of_noise(changes)
    return changes


def _compare_entries(path: str, old: Entry | None, new: Entry, changes: FileChanges) -> None:
    """Record in `changes` how a path's new entry differs from its old one."""
    if new.kind is Kind.SPECIAL:
        if old != new:
            changes.not_expressed.append(Omission(path, "a device, pipe or socket"))
        return
    if old is None:
        (changes.new_folders if new.kind is Kind.FOLDER else changes.written).append(path)
    elif new.kind is Kind.FILE and _has_other_content(path, old, new, changes):
        changes.written.append(path)
    elif new.kind is not Kind.SYMLINK:
        if (old.uid, old.gid, old.mode) != (new.uid, new.gid, new.mode):
            changes.new_attributes.append(path)
        if old.xattrs != new.xattrs:
            changes.not_expressed.append(Omission(path, "extended attributes"))


def _worth_comparing(after: FileView, paths: Iterable[str], why_left_out: PathFilter) -> list[str]:
    """The paths in reverse order, without ordinary folders in which only noise changed.

    Most of those folders are in the base's lowest layer, which then need not be read.
    """
    listed = set(paths)
    parents = {folder for path in listed for folder in ancestors(path)} | _ALWAYS_TOUCHED
    needed = {f for path in listed - parents if not why_left_out(path) for f in ancestors(path)}
    for path in listed & (parents - needed):
        if path in ("/dev", "/proc", "/sys") or (
            not why_left_out(path) and _is_ordinary_folder(path, after.entry(path))
        ):
            listed.remove(path)
    return sorted(listed, reverse=True)


def _is_ordinary_folder(path: str, entry: Entry | None) -> bool:
    """Whether an entry is a folder that root owns, with the usual mode for its path."""
    usual = (Kind.FOLDER, 0, 0, _USUAL_MODES.get(path, 0o755))
    return entry is not None and (entry.kind, entry.uid, entry.gid, entry.mode) == usual


def _derived(path: str, before: FileView, after: FileView) -> Omission | None:
    """The omission for bytecode beside its source, or an installer's record. Otherwise None."""
    if path.endswith(".pyc") and after.entry(path.removesuffix("c")):
        return Omission(path, BYTECODE)
    record = INSTALLERS_RECORD.fullmatch(path)
    if record and all(files.entry(f"{record[1]}/METADATA") for files in (before, after)):
        return Omission(path, "the installer's record")
    return None


def _has_other_content(path: str, old: Entry, new: Entry, changes: FileChanges) -> bool:
    """Whether a file's content has changed. One too large to read counts as changed."""
    if old.size != new.size or new.size > LARGEST_FILE:
        return True
    return changes.before.read(path) != changes.after.read(path)


def _leave_out_backups(changes: FileChanges) -> None:
    """Leave out new files that are copies of an edited file's original.

    Scripts keep the original under a name of their own, such as envs.py.before-fix.
    """
    before, after, written = changes.before, changes.after, set(changes.written)
    for path in sorted(written):
        folder, name = posixpath.split(path)
        stems = (posixpath.join(folder, name[: end.start()]) for end in re.finditer("[._-]", name))
        original = next((stem for stem in stems if stem in written), None)
        if original is None or before.entry(path):
            continue
        old, copy = before.entry(original), after.entry(path)
        is_alike = old and copy and old.kind is copy.kind is Kind.FILE and old.size == copy.size
        if is_alike and before.read(original) == after.read(path):
            changes.written.remove(path)
            changes.left_out.add(Omission(path, LEFTOVER))


def _leave_out_folders_of_noise(changes: FileChanges) -> None:
    """Drop the new folders that were made only to hold noise, such as ~/.config.

    A user's new home folder stays, even if it holds nothing but a cache.
    """
    holding_noise = {folder for each in changes.left_out for folder in ancestors(each.name)}
    needed = {folder for path in changes.written for folder in ancestors(path)}
    for path in sorted(changes.new_folders, reverse=True):
        is_incidental = "/." in path or _is_ordinary_folder(path, changes.after.entry(path))
        if not (path in holding_noise and is_incidental):
            needed.update([path, *ancestors(path)])
    changes.new_folders = [path for path in changes.new_folders if path in needed]
