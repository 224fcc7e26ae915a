"""Compare two views of an image's files, at the paths where they may differ."""

import posixpath
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from topstitch.files.view import Entry, FileView, Kind, ancestors
from topstitch.importing.changes.noise import BYTECODE, LEFTOVER, Omission, noise

# Contents are compared and copied in memory.
LARGEST_FILE = 1 << 30
MOST_FILES = 20_000
# A builder mounts on these, or in them, for each step.
_ALWAYS_TOUCHED = {"/dev", "/etc", "/proc", "/root", "/run", "/sys", "/tmp", "/var/tmp"}
INSTALLERS_RECORD = re.compile(
    r"(.*\.dist-info)/(?:RECORD|INSTALLER|REQUESTED|direct_url\.json|uv_\w+\.json)"
)

Excuse = Callable[[str], Omission | None]


@dataclass
class FileChanges:
    before: FileView
    after: FileView
    # Files and links that are new, or differ in content or in being executable.
    written: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)  # Without what lay below them.
    # Differences that no edit can make: owners, empty folders, devices.
    attributes: list[Omission] = field(default_factory=list)
    left_out: set[Omission] = field(default_factory=set)

    @property
    def paths(self) -> list[str]:
        return sorted({*self.written, *self.removed})


def compare_files(
    before: FileView, after: FileView, paths: Iterable[str], excuse: Excuse = noise
) -> FileChanges:
    """A new folder stands for all that is in it. `excuse` names the paths to leave out."""
    changes = FileChanges(before, after)
    pending, seen, removed = _worth_comparing(after, paths, excuse), {"/"}, set[str]()
    folders = []
    while pending:
        path = pending.pop()
        if path in seen:
            continue
        seen.add(path)
        is_in_removed = not removed.isdisjoint(ancestors(path))
        if is_in_removed and after.entry(path) is None:
            continue
        # Before any look-up in `before`: proving that a path is new there reads every layer.
        if omission := excuse(path) or _derived(path, before, after):
            changes.left_out.add(omission)
            continue
        old = None if is_in_removed else before.entry(path)
        new = after.entry(path)
        if old and (new is None or new.kind is not old.kind or new.link != old.link):
            removed.add(path)
            old = None
        if new is None:
            continue
        if new.kind is Kind.SPECIAL:
            if old != new:
                changes.attributes.append(Omission(path, "a device, pipe or socket"))
        elif old is None and new.kind is Kind.FOLDER:
            pending += (posixpath.join(path, name) for name in reversed(after.names(path)))
            folders.append(path)
        elif old is None or (new.kind is Kind.FILE and _differs(path, old, new, changes)):
            changes.written.append(path)
        elif new.kind is not Kind.SYMLINK and (reason := _other_attributes(old, new)):
            changes.attributes.append(Omission(path, reason))
    changes.removed = sorted(removed)
    _leave_out_backups(changes)
    holding = {folder for each in changes.left_out for folder in ancestors(each.name)}
    changes.attributes += (
        Omission(folder, "an empty folder; a `run` step can make it")
        for folder in folders
        if folder not in holding and not after.names(folder)
    )
    return changes


def _worth_comparing(after: FileView, paths: Iterable[str], excuse: Excuse) -> list[str]:
    """Last first, without the folders that only noise touched: most lie in the lowest layer."""
    listed = set(paths)
    bystanders = {folder for path in listed for folder in ancestors(path)} | _ALWAYS_TOUCHED
    needed = {f for path in listed - bystanders if not excuse(path) for f in ancestors(path)}
    for path in listed & (bystanders - needed):
        if (entry := after.entry(path)) and entry.kind is Kind.FOLDER:
            listed.remove(path)
    return sorted(listed, reverse=True)


def _derived(path: str, before: FileView, after: FileView) -> Omission | None:
    if path.endswith(".pyc") and after.entry(path.removesuffix("c")):
        return Omission(path, BYTECODE)
    record = INSTALLERS_RECORD.fullmatch(path)
    if record and all(files.entry(f"{record[1]}/METADATA") for files in (before, after)):
        return Omission(path, "the installer's record")
    return None


def _differs(path: str, old: Entry, new: Entry, changes: FileChanges) -> bool:
    if (old.size, old.mode & 0o100) != (new.size, new.mode & 0o100) or new.size > LARGEST_FILE:
        return True
    return changes.before.read(path) != changes.after.read(path)


def _other_attributes(old: Entry, new: Entry) -> str | None:
    if (old.uid, old.gid) != (new.uid, new.gid):
        return f"the owner {new.uid}:{new.gid}; a `run` step can set it"
    if old.mode != new.mode:
        return f"the mode {new.mode:o}, in place of {old.mode:o}; a `run` step can set it"
    return "extended attributes" if old.xattrs != new.xattrs else None


def _leave_out_backups(changes: FileChanges) -> None:
    """Scripts keep the original under a name of their own, such as envs.py.before-fix."""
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
