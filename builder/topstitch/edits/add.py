"""Put a local file or folder into the image."""

import hashlib
import posixpath
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from topstitch.edits.outcome import Locate, Outcome, State, Target
from topstitch.edits.targets import find_target, missing_file, obstacle
from topstitch.errors import InputError, Place
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import LARGEST_READ, FileView, Kind
from topstitch.syntax.python import broken_syntax, is_python

_CHUNK = 1 << 20


@dataclass(frozen=True)
class LocalFile:
    """A file or symlink on the host that an `add` edit puts into the image."""

    path: Path
    name: str = ""  # Its path relative to the added folder; empty for a single file.
    size: int = 0
    is_executable: bool = False
    link: str = ""

    def chunks(self) -> Iterator[bytes]:
        """Yield the file's content. Raise if it cannot be read, or its size has changed."""
        read = 0
        try:
            with self.path.open("rb") as stream:
                while chunk := stream.read(_CHUNK):
                    read += len(chunk)
                    yield chunk
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror}", None, Place(self.path)) from None
        if read != self.size:
            raise InputError("the file changed during the build", "Run it again.", Place(self.path))

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.hexdigest()


@dataclass(frozen=True)
class Add:
    """The edit that puts local files into the image at `file`."""

    file: str
    sources: tuple[LocalFile, ...]
    mode: int | None = None
    replaces: tuple[str, ...] = ()  # The SHA-256 of each content that may be overwritten.

    def apply(self, files: FileView, locate: Locate) -> Outcome:
        """Put the local files into the image, except those that it holds already."""
        targets = self._targets(files, locate)
        if isinstance(targets, Outcome):
            return targets
        if self.replaces and not any(files.entry(target.path) for target in targets):
            return missing_file(targets[0], files)
        changed, notes = Overlay(files), []
        for source, target in zip(self.sources, targets, strict=True):
            if self._is_there(source, target, files):
                continue
            if problem := self._objection(source, target, changed):
                notes.append(f"{target.name}: {problem}")
            else:
                changed.put(target.path, self._write(source, target, changed))
        if notes:
            return Outcome(State.CONFLICT, tuple(notes), targets)
        if not changed.changes:
            return self._present(targets)
        return Outcome(State.APPLIED, (), targets, changed.changes)

    def undo(self, files: FileView, locate: Locate) -> Outcome | None:
        """If all the files are there with this content, return the outcome that removes them."""
        targets = self._targets(files, locate)
        if isinstance(targets, Outcome):
            return None
        without = Overlay(files)
        for source, target in zip(self.sources, targets, strict=True):
            if not self._is_there(source, target, files):
                return None
            without.remove(target.path)
        return replace(self._present(targets), changes=without.changes)

    def _present(self, targets: tuple[Target, ...]) -> Outcome:
        """Return the outcome `present`, once the content is known to be the same."""
        return Outcome(State.PRESENT, (f"{self.file}: the same content is there",), targets)

    def _targets(self, files: FileView, locate: Locate) -> tuple[Target, ...] | Outcome:
        """Find each source's path in the image, or return the outcome that says why not."""
        targets = []
        for source in self.sources:
            name = posixpath.join(self.file, source.name) if source.name else self.file
            target = find_target(name, files, locate, follow=not source.link)
            if isinstance(target, Outcome):
                notes = (f"{target.notes[0]}; a new package or module needs an absolute path",)
                return replace(target, notes=notes)
            targets.append(target)
        return tuple(targets)

    def _is_there(self, source: LocalFile, target: Target, files: FileView) -> bool:
        """Whether the image already has this file's content and mode, or this symlink."""
        entry = files.entry(target.path)
        if entry is None or source.link:
            return entry is not None and entry.link == source.link
        return (
            (entry.kind, entry.size) == (Kind.FILE, source.size)
            and self.mode in (None, entry.mode)
            and _sha256(files, target) == source.sha256
        )

    def _objection(self, source: LocalFile, target: Target, files: FileView) -> str | None:
        """Why the source may not be written at the target, or None if it may."""
        entry = files.entry(target.path)
        if entry is None:
            if problem := obstacle(files, target.path):
                return problem
        elif entry.kind is Kind.FOLDER:
            return f"it is a folder; name the file itself, as in {target.name}/{source.path.name}"
        elif entry.kind is not Kind.FILE or source.link:
            return f"the image has a {entry.kind} there; `delete` it first"
        elif (found := _sha256(files, target)) not in (*self.replaces, source.sha256):
            if self.replaces:
                return (
                    f"the image's file (SHA-256 {found}) is not the one that `replaces_sha256` "
                    "names; overwriting it would undo the base's changes to it"
                )
            return f"the image has this file; to overwrite it, set `replaces_sha256: {found}`"
        if is_python(target.path) and not source.link and source.size <= LARGEST_READ:
            return broken_syntax(target.path, b"", b"".join(source.chunks()))
        return None

    def _write(self, source: LocalFile, target: Target, files: Overlay) -> Write:
        """Build the change that writes the source. An overwritten file keeps its attributes."""
        if source.link:
            entry = files.new_entry(target.path, Kind.SYMLINK, 0o777)
            return Write(replace(entry, link=source.link))
        # Only the executable bit is used, as in Git, so the umask cannot change the image.
        usual = 0o755 if source.is_executable else 0o644
        entry = files.entry(target.path) or files.new_entry(target.path, Kind.FILE, usual)
        mode = entry.mode if self.mode is None else self.mode
        return Write(replace(entry, size=source.size, mode=mode), source.chunks)


def _sha256(files: FileView, target: Target) -> str:
    return hashlib.sha256(files.read(target.path)).hexdigest()
