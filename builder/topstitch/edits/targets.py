"""Resolve the file name that a patch uses to a path in the image."""

import difflib
import posixpath

from topstitch.edits.outcome import Locate, Outcome, State, Target
from topstitch.files.view import FileView, Kind, ancestors, real_path


def find_target(
    name: str, files: FileView, locate: Locate, *, follow: bool = True
) -> Target | Outcome:
    """Resolve a name to its path in the image. Without `follow`, a final link is not followed."""
    path = name if name.startswith("/") else locate(name)
    if path is None:
        package = name.partition("/")[0]
        return Outcome(State.MISSING, (f"{name}: the image's Python does not import {package}",))
    if follow:
        return Target(name, real_path(files, path))
    folder, last = posixpath.split(path)
    return Target(name, posixpath.join(real_path(files, folder), last))


def missing_file(target: Target, files: FileView) -> Outcome:
    """Build the MISSING outcome for a target that is no regular file, suggesting a close name."""
    if entry := files.entry(target.path):
        what = "a folder" if entry.kind is Kind.FOLDER else "not a regular file"
        return Outcome(State.MISSING, (f"{target.name}: {target.path} is {what}",))
    folder, name = posixpath.split(target.path)
    close = difflib.get_close_matches(name, files.names(folder), 1)
    hint = f"; did you mean {close[0]}?" if close else ""
    return Outcome(State.MISSING, (f"{target.name}: there is no file {target.path}{hint}",))


def obstacle(files: FileView, path: str) -> str | None:
    """Why a path cannot be written: one of its parents is not a folder. None if it can be."""
    for folder in ancestors(path):
        entry = files.entry(folder)
        if entry and entry.kind is not Kind.FOLDER:
            return f"{folder} is not a folder in the image"
    return None
