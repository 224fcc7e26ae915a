"""Turn changed files into the edits that a person would have written."""

import hashlib
import os
import posixpath
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from topstitch.authoring.diffs import NewDiff, UnwritableError, diffs_between
from topstitch.authoring.patch_files import write_patch_folder
from topstitch.authoring.snapshot import LARGEST_TEXT, File, LiveFiles
from topstitch.authoring.work_tree import tree_path
from topstitch.files.transaction import Transaction
from topstitch.files.view import DEFAULT_FOLDER, Entry, FileView, Kind, ancestors
from topstitch.importing.changes.attributes import Section, attribute_sections
from topstitch.importing.changes.comparison import LARGEST_FILE, FileChanges
from topstitch.importing.changes.naming import patch_name
from topstitch.importing.changes.omissions import Omission
from topstitch.importing.changes.secret_filter import LET_IN, SecretFilter, quoted_lines
from topstitch.syntax.python import broken_syntax, is_python

_USUAL_MODE = 0o644


@dataclass
class NewEdits:
    """The edits of one patch. They apply in the order sections, diffs, attributes."""

    source: FileView
    sections: list[Section] = field(default_factory=list)  # As in a patch.yaml.
    diffs: list[NewDiff] = field(default_factory=list)
    attributes: list[Section] = field(default_factory=list)
    # From a file in the patch's folder to the path in `source` that it is a copy of.
    copies: dict[str, str] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.sections or self.diffs or self.attributes)

    def write(self, changes: Transaction, folder: Path, keys: Mapping[str, object]) -> None:
        """Write these edits as a patch folder: copied files, diffs, and patch.yaml with `keys`."""
        for local, path in self.copies.items():
            changes.write(folder / local, self.source.read(path))
        fields = {**keys, "edits": self.sections}
        write_patch_folder(changes, folder, self.diffs, fields, self.attributes)


class Conversion:
    """Turns changed files into edits: diffs for edited text, and otherwise `add` and `delete`.

    Files that no patch can hold are in `refused`, and those with a secret in `held_back`.
    """

    def __init__(self, live: LiveFiles, changes: FileChanges, secrets: SecretFilter):
        self._live = live
        self._after = changes.after
        self._removed = set(changes.removed)
        self._written = set(changes.written)
        self._name = cache(partial(patch_name, live))
        self._whole: set[str] = set()  # Edited text whose diff would quote a secret of the base.
        self.refused: list[Omission] = []
        self.held_back: list[Omission] = []
        for path in changes.written:
            if reason := self._objection(path):
                self.refused.append(Omission(path, reason))
            elif reason := self._secret_in(path, secrets):
                self.held_back.append(Omission(path, f"{reason}; {LET_IN}"))
        omitted = {each.name for each in (*self.refused, *self.held_back)}
        self._written -= omitted
        self.paths = [path for path in changes.paths if path not in omitted]

    def by_package(self) -> dict[str, list[str]]:
        """The changed paths grouped by Python package. Those in no package are under ""."""
        groups = defaultdict(list)
        for path in self.paths:
            groups[self._name(path).partition("/")[0].removesuffix(".py")].append(path)
        # The "" group goes last, since a folder's new owner would pass to the files that later
        # patches add to it.
        return dict(sorted(groups.items(), key=lambda group: (not group[0], group[0])))

    def edits(self, paths: Sequence[str]) -> NewEdits:
        """The edits of one patch that makes the changes at these paths."""
        edits = NewEdits(self._after)
        edits.sections += (
            {"file": self._name(path), "delete": True} for path in paths if path in self._removed
        )
        written = [path for path in paths if path in self._written]
        links = [path for path in written if self._new(path).kind is Kind.SYMLINK]
        texts = [path for path in written if path not in self._whole and self._is_edited_text(path)]
        edits.diffs, undiffed = self._diffs(texts)
        edits.diffs += _link_diffs({self._name(path): self._new(path).link for path in links})
        whole = ({*written} - {*links, *texts}) | {*undiffed}
        for path, files in self._additions(sorted(whole)):
            edits.sections.append(self._add(path, files, edits.copies))
        edits.attributes += attribute_sections(paths, whole, self._old, self._after, self._name)
        return edits

    def _secret_in(self, path: str, secrets: SecretFilter) -> str | None:
        """Why a file must be held back for a secret, or None.

        If a diff would quote a secret of the base, the file is marked to be added whole.
        """
        if self._new(path).kind is not Kind.FILE or secrets.lets_in(path):
            return None
        data = self._after.read(path)
        if not self._is_edited_text(path):
            return secrets.in_file(path, data)
        before = self._live.files.read(path)
        # A diff also quotes the lines that it removes, and those around its changes.
        if secrets.secrets_of(path, quoted_lines(before, data)):
            self._whole.add(path)
            return secrets.in_file(path, data)
        return secrets.in_file(path, data, before)

    def _old(self, path: str) -> Entry | None:
        """Return a path's entry before the changes, or None if it is absent or is removed first."""
        is_removed = not self._removed.isdisjoint([path, *ancestors(path)])
        return None if is_removed else self._live.files.entry(path)

    def _new(self, path: str) -> Entry:
        """Return a path's entry after the changes, or a default folder's if it has none."""
        return self._after.entry(path) or DEFAULT_FOLDER

    def _objection(self, path: str) -> str | None:
        """Why no patch can hold this file: its size, an LFS pointer or broken syntax. Or None."""
        new = self._new(path)
        if new.kind is not Kind.FILE:
            return None
        if new.size > LARGEST_FILE:
            return f"past the limit of {LARGEST_FILE >> 30} GiB for a file; mount it instead"
        if new.size < 1024 and self._after.read(path).startswith(b"version https://git-lfs"):
            return "a Git LFS pointer, in place of the file itself"
        if is_python(path):
            old = self._live.files.read(path) if self._old(path) else b""
            return broken_syntax(path, old, self._after.read(path))
        return None

    def _is_edited_text(self, path: str) -> bool:
        """Whether a file is text before and after the change, and small enough for a diff."""
        old, new = self._old(path), self._new(path)
        if old is None or max(old.size, new.size) > LARGEST_TEXT:
            return False
        return all(File(files.read(path)).is_text for files in (self._live.files, self._after))

    def _diffs(self, paths: Sequence[str]) -> tuple[list[NewDiff], list[str]]:
        """Write diffs for these paths. Returns them, and the paths that no diff can change."""
        wanted = {
            self._name(path): File(self._after.read(path), bool(old.mode & 0o100))
            for path in paths
            if (old := self._old(path))
        }
        try:
            return list(diffs_between(self._live, wanted, sorted(wanted))), []
        except UnwritableError:
            if len(paths) == 1:
                return [], list(paths)
        half = len(paths) // 2
        first, second = self._diffs(paths[:half]), self._diffs(paths[half:])
        return first[0] + second[0], first[1] + second[1]

    def _additions(self, paths: Sequence[str]) -> Iterator[tuple[str, list[str]]]:
        """Group files into `add` edits: a new folder whose files share a mode, or one file."""
        modes: defaultdict[str, set[int]] = defaultdict(set)
        for path in paths:
            for folder in ancestors(path):
                modes[folder].add(self._new(path).mode)
        groups = defaultdict(list)
        for path in paths:
            whole = (f for f in ancestors(path) if len(modes[f]) == 1 and not self._old(f))
            groups[next(whole, path)].append(path)
        for top, files in groups.items():
            yield (top if len(files) > 1 else files[0]), files

    def _add(self, path: str, files: list[str], copies: dict[str, str]) -> Section:
        """The `add` edit for a file or folder. Records in `copies` the files to copy for it."""
        first = files[0]
        name = self._name(first).removesuffix(first.removeprefix(path))
        local = posixpath.join("files", tree_path(name))
        copies.update((local + each.removeprefix(path), each) for each in files)
        section: Section = {"file": name, "add": local}
        old, mode = self._old(first), self._new(first).mode
        if mode != (old.mode if old else _USUAL_MODE):
            section["mode"] = f"{mode:04o}"
        if old:
            section["replaces_sha256"] = hashlib.sha256(self._live.files.read(first)).hexdigest()
        return section


def _link_diffs(links: Mapping[str, str]) -> Iterator[NewDiff]:
    """Diffs that create symlinks, since not every checkout of the project can hold a real one."""
    texts: defaultdict[str, bytes] = defaultdict(bytes)
    for name, target in links.items():
        a, b = (_quoted(f"{side}/{name.lstrip('/')}") for side in "ab")
        texts[name.partition("/")[0] or "/"] += os.fsencode(
            f"diff --git {a} {b}\nnew file mode 120000\n--- /dev/null\n+++ {b}\n"
            f"@@ -0,0 +1 @@\n+{target}\n\\ No newline at end of file\n"
        )
    return (NewDiff(text, root if root == "/" else None) for root, text in texts.items())


def _quoted(path: str) -> str:
    """Quote a path as Git does in a diff."""
    escaped = "".join(
        chr(byte) if 32 < byte < 127 and byte not in b'"\\' else f"\\{byte:03o}"
        for byte in os.fsencode(path)
    )
    return path if escaped == path else f'"{escaped}"'
