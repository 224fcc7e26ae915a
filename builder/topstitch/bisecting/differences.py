"""Differences of files and of configs, in the form in which they are shown."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass

from topstitch.files.changes import Overlay, Removal
from topstitch.files.view import LARGEST_READ, Entry, FileView, Kind, walk
from topstitch.oci import labels
from topstitch.oci.config import Config

_OWN_LABELS = (labels.BASE_NAME, labels.BASE_DIGEST, labels.FORMAT, labels.PATCHES)


@dataclass(frozen=True)
class FileDifference:
    """One file that differs between two images, with its diff."""

    path: str
    change: str  # added, changed or removed
    diff: str  # Unified; empty for bytecode and for a removed folder's files.


@dataclass(frozen=True)
class ValueDifference:
    """One setting that differs between two image configs."""

    name: str
    old: object  # None where there was, or is, none.
    new: object


def file_difference(
    before: FileView, after: FileView, path: str, old_path: str | None = None
) -> FileDifference:
    """Describe how one file or link differs, with a unified diff. `old_path` is for a moved one."""
    old_path = old_path or path
    old, new = before.entry(old_path), after.entry(path)
    word = "changed" if old and new else "added" if new else "removed"
    if path.endswith(".pyc"):
        return FileDifference(path, word, "")
    is_mode_new = old and new and old.mode != new.mode
    header = (
        f"old mode {old.mode:o}\nnew mode {new.mode:o}\n" if old and new and is_mode_new else ""
    )
    was, now = _lines(before, old_path, old), _lines(after, path, new)
    if was is None or now is None:
        return FileDifference(path, word, f"{header}Binary file {path} differs\n")
    names = (f"a{old_path}" if old else "/dev/null", f"b{path}" if new else "/dev/null")
    unended = "\n\\ No newline at end of file\n"
    lines = (
        line if line.endswith("\n") else line + unended
        for line in difflib.unified_diff(was, now, *names)
    )
    return FileDifference(path, word, header + "".join(lines))


def overlay_differences(changed: Overlay) -> Iterator[FileDifference]:
    """Yield a difference for each file that an overlay adds, changes or removes."""
    for path, change in sorted(changed.changes.items()):
        if isinstance(change, Removal) and change.precaution:
            continue
        old, new = changed.base.entry(path), changed.entry(path)
        if old and old.kind is Kind.FOLDER:
            gone = (
                below for below, entry in walk(changed.base, path) if entry.kind is not Kind.FOLDER
            )
            yield from (
                FileDifference(each, "removed", "") for each in gone if not changed.entry(each)
            )
        elif (old or new) and not (new and new.kind is Kind.FOLDER):
            yield file_difference(changed.base, changed, path)


def _lines(files: FileView, path: str, entry: Entry | None) -> list[str] | None:
    """A file's lines, or None if it cannot be shown as text."""
    if entry is None or entry.kind is not Kind.FILE:
        return [f"link to {entry.link}\n"] if entry and entry.link else []
    # Compiled code is not read, since that would fetch it.
    if entry.size > LARGEST_READ or path.endswith(".so") or b"\0" in (data := files.read(path)):
        return None
    return [line.decode(errors="replace") for line in data.splitlines(keepends=True)]


def config_differences(old: Config, new: Config) -> Iterator[ValueDifference]:
    """Yield each variable, label or start-up setting that differs between two image configs."""
    before, after = _settings(old), _settings(new)
    for name in dict.fromkeys([*after, *before]):
        if before.get(name) != after.get(name):
            yield ValueDifference(name, before.get(name), after.get(name))


def _settings(config: Config) -> dict[str, object]:
    """Flatten a config's variables, labels and start-up settings into one mapping."""
    keys = {"entrypoint": "Entrypoint", "cmd": "Cmd", "user": "User", "workdir": "WorkingDir"}
    return {
        **{f"env.{name}": value for name, value in config.env.items()},
        **{
            f"labels.{name}": text
            for name, text in config.labels.items()
            if name not in _OWN_LABELS
        },
        **{name: config.runtime.get(key) for name, key in keys.items()},
    }
