"""Tell what a person changed from what their editor changed."""

import codecs
import re
from dataclasses import replace

from topstitch.authoring.snapshot import File, Snapshot

_MARKER = re.compile(rb"^(?:<{7}|>{7}) ", re.MULTILINE)


def without_editor_changes(saved: Snapshot, originals: Snapshot) -> dict[str, File]:
    """Undo editors' changes to saved files: restore line ends, and drop a new byte order mark."""
    return {
        name: _without_editor_changes(file, originals.get(name)) for name, file in saved.items()
    }


def gained_markers(file: File, original: File | None) -> int | None:
    """The line of the first conflict marker, unless the file had such lines all along."""
    found = _MARKER.search(file.data)
    if not found or (original and _MARKER.search(original.data)):
        return None
    return file.data.count(b"\n", 0, found.start()) + 1


def _without_editor_changes(file: File, original: File | None) -> File:
    """Give a saved text file its original's line ends, and drop a new byte order mark."""
    if file == original or not file.is_text:
        return file
    old, data = original.data if original else b"", file.data
    if not old.startswith(codecs.BOM_UTF8):
        data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r\n" not in old:
        data = data.replace(b"\r\n" if b"\n" in data or b"\r" in old else b"\r", b"\n")
    elif old.count(b"\r\n") == old.count(b"\n"):
        data = re.sub(rb"\r?\n", b"\r\n", data)
    return replace(file, data=data)
