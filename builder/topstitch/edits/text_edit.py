"""The frame around edits that turn one file's text into other text."""

import difflib
import posixpath
from collections.abc import Callable

from topstitch.edits.outcome import Locate, Outcome, State, Target
from topstitch.edits.syntax import broken_syntax
from topstitch.files.changes import Overlay
from topstitch.files.view import FileView, read_file, real_path


def find_target(name: str, files: FileView, locate: Locate) -> Target | Outcome:
    path = name if name.startswith("/") else locate(name)
    if path is None:
        package = name.partition("/")[0]
        return Outcome(State.MISSING, (f"{name}: the image's Python does not import {package}",))
    return Target(name, real_path(files, path))


def missing_file(target: Target, files: FileView) -> Outcome:
    folder, name = posixpath.split(target.path)
    close = difflib.get_close_matches(name, files.names(folder), 1)
    hint = f"; did you mean {close[0]}?" if close and close[0] != name else ""
    return Outcome(State.MISSING, (f"{target.name}: there is no file {target.path}{hint}",))


def edit_text(
    name: str, files: FileView, locate: Locate, change: Callable[[str], str | Outcome]
) -> Outcome:
    """`change` returns the new text, or the outcome that explains why there is none."""
    target = find_target(name, files, locate)
    if isinstance(target, Outcome):
        return target
    before = read_file(files, target.path)
    if before is None:
        return missing_file(target, files)
    result = change(before.decode(errors="surrogateescape"))
    if isinstance(result, Outcome):
        return Outcome(result.state, tuple(f"{name}: {note}" for note in result.notes), (target,))
    after = result.encode(errors="surrogateescape")
    if after == before:
        return Outcome(State.CONFLICT, (f"{name}: the edit would change nothing",), (target,))
    if problem := broken_syntax(target.path, before, after):
        return Outcome(State.CONFLICT, (f"{name}: {problem}",), (target,))
    changed = Overlay(files)
    changed.write(target.path, after)
    return Outcome(State.APPLIED, (), (target,), changed.changes)


def conflict(note: str) -> Outcome:
    return Outcome(State.CONFLICT, (note,))
