"""Some of an image's files, under the names that patches use for them."""

import posixpath
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from topstitch.edits.outcome import Edit, Locate, Outcome
from topstitch.edits.stack import apply_patch, apply_stack
from topstitch.files.changes import Changes, Overlay
from topstitch.files.view import FileView, Kind, read_file, real_path, walk
from topstitch.python_env.locate import SITE_FOLDER_NAMES

LARGEST_TEXT = 4 << 20


@dataclass(frozen=True)
class File:
    """A file's content, and whether it is executable."""

    data: bytes
    executable: bool = False

    @property
    def is_text(self) -> bool:
        return b"\0" not in self.data


# Names are absolute or start with a Python package. A file that does not exist is left out.
Snapshot = Mapping[str, File]


@dataclass(frozen=True)
class LiveFiles:
    """An image's files, addressed by absolute path or by their path in a Python package."""

    files: FileView
    locate: Locate
    floor: FileView | None = None  # The files before the first call of `with_changes`.

    def apply(self, edits: Sequence[Edit]) -> tuple[Outcome, "LiveFiles"]:
        """Apply one patch's edits. Returns the outcome and the patched files."""
        outcome = apply_patch(edits, self.files, self.locate)
        return outcome, self.with_changes(outcome)

    def outcomes_of(self, patches: Iterable[Sequence[Edit]]) -> list[Outcome]:
        """Apply a stack of patches, and return the outcome of each."""
        return apply_stack(list(patches), self.files, self.locate)[0]

    def with_changes(self, outcome: Outcome) -> "LiveFiles":
        """These files with an outcome's changes. A chain of calls shares one overlay."""
        changed = Overlay(self.floor or self.files)
        if self.floor and isinstance(self.files, Overlay):
            changed.merge(self.files.changes)
        changed.merge(outcome.changes)
        return LiveFiles(changed, self.locate, changed.base)

    def with_files(self, wanted: Snapshot) -> "LiveFiles":
        """Return these files with some written over or added."""
        changed = Overlay(self.files)
        for name, file in wanted.items():
            put_file(changed, self.path_of(name) or name, file)
        return LiveFiles(changed, self.locate)

    def changes_to(self, names: Iterable[str], wanted: Snapshot) -> Changes:
        """The changes that give these files the wanted content, or remove those without any."""
        changed = Overlay(self.files)
        for name in names:
            path = self.path_of(name)
            if path and name in wanted:
                put_file(changed, path, wanted[name])
            elif path and changed.entry(path):
                changed.remove(path)
        return changed.changes

    def after(self, patches: Iterable[Sequence[Edit]]) -> "LiveFiles":
        """These files with a stack of patches applied."""
        return LiveFiles(apply_stack(list(patches), self.files, self.locate)[1], self.locate)

    def names_in(self, outcome: Outcome) -> list[str]:
        """The portable names of the files that an outcome targets."""
        return sorted({self.portable_name(target.name) for target in outcome.targets})

    def changes_only_files(self, outcome: Outcome) -> bool:
        """Whether an outcome touches only regular files. A snapshot holds no links or folders."""
        views = (self.files, self.with_changes(outcome).files)
        entries = (view.entry(target.path) for view in views for target in outcome.targets)
        return all(entry.kind is Kind.FILE for entry in entries if entry)

    def path_of(self, name: str) -> str | None:
        """The real path in the image for a name. None if its package is not found."""
        path = name if name.startswith("/") else self.locate(name)
        return path and real_path(self.files, path)

    def snapshot(self, names: Iterable[str]) -> dict[str, File]:
        """Read the named files. Those that do not exist are left out."""
        found = {}
        for name in names:
            path = self.path_of(name)
            entry = self.files.entry(path) if path else None
            if path and entry and (data := read_file(self.files, path)) is not None:
                found[name] = File(data, bool(entry.mode & 0o100))
        return found

    def portable_name(self, name: str) -> str:
        """A file's name from its package on, as in `vllm/envs.py`, or else its absolute path.

        The name within a package stays valid when Python's version changes.
        """
        path = self.path_of(name) or name
        for folder in SITE_FOLDER_NAMES:
            relative = path.rpartition(f"/{folder}/")[2]
            if relative != path and self.path_of(relative) == path:
                return relative
        return path if name.startswith("/") else name

    def names_below(self, folder: str) -> Iterator[str]:
        """The names of the regular files below a folder, except bytecode and very large files."""
        root = self.path_of(folder) or folder
        for path, entry in walk(self.files, root):
            if entry.kind is Kind.FILE and entry.size <= LARGEST_TEXT and not path.endswith(".pyc"):
                yield posixpath.join(folder, posixpath.relpath(path, root))

    def same_named_files(self, name: str) -> list[str]:
        """The files of the same package with the same base name, to which a file may have moved."""
        package = name.partition("/")[0]
        root = self.path_of(package) if package else None
        if root is None:
            return []
        paths = self.files.find(posixpath.basename(name))
        return [package + path.removeprefix(root) for path in paths if path.startswith(f"{root}/")]


def put_file(files: Overlay, path: str, file: File) -> None:
    """Write a file into an overlay. It keeps its mode unless its executable bit changes."""
    old = files.entry(path)
    is_kept = old and old.kind is Kind.FILE and bool(old.mode & 0o100) == file.executable
    files.write(path, file.data, None if is_kept else 0o755 if file.executable else 0o644)


def changed_names(before: Snapshot, after: Snapshot) -> list[str]:
    """List the files that were added, removed or changed between two snapshots."""
    return sorted(name for name in {*before, *after} if before.get(name) != after.get(name))


def only(snapshot: Snapshot, names: Iterable[str]) -> dict[str, File]:
    """The part of a snapshot that has these names."""
    return {name: snapshot[name] for name in names if name in snapshot}
