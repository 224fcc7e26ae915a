"""`extends`: read the files that a recipe builds on, and merge them into one document."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from topstitch.errors import InputError
from topstitch.recipe.fields import as_list
from topstitch.recipe.local_files import missing_path_hint, written_path
from topstitch.recipe.yaml_document import Document, Location, read_document

MOST_FILES = 100

# The keys that hold paths, each with a pattern that matches the text in front of the path.
_PATHS = {
    "base": r"(?:oci|docker-archive):",
    "image": r"oci:",
    "patches": r"",
    "patches/patch": r"",
    "run/files": r"",
    "install": r"(?!.*://)(?=.*\.whl$)",
    "profiles/*/mounts": r"(?!\w[\w.-]*:)",  # A plain word names a volume.
    "smoke/checks/degeneration/file": r"",
}
# Here a single item stands for a list, and so is appended. A single base or tag replaces.
_ALWAYS_LISTS = (
    *("patches", "skip", "run", "install", "uninstall", "smoke", "allow"),
    *(f"profiles/*/{key}" for key in ("secrets", "devices", "groups", "mounts")),
    *(f"profiles/*/{key}" for key in ("cap_add", "security_opt")),
)
_WITHOUT_REPEATS = ("base", "platforms", "tags", "floating_tags", "uninstall")
# A command is one value, although it is written as a list.
_COMMANDS = ("config/entrypoint", "config/cmd", "profiles/*/entrypoint")
_PAIRS = ("config/env", "config/labels", "profiles/*/env")


@dataclass(frozen=True)
class _Value:
    """A value, with where it was written."""

    document: Document
    location: Location
    data: object  # In a list or a mapping, the items are values of this class.


def read_with_parents(file: Path) -> list[Document]:
    """Read the files that `file` extends, each once and after its own parents, then `file`."""
    found: dict[Path, Document] = {}

    def visit(document: Document, trail: list[Path]) -> None:
        """Read the files that a document extends, recursively. Raise on a missing file or a
        cycle.
        """
        for location, parent in parents_of(document):
            place = document.place(location)
            if not os.path.isfile(parent):
                message = f"there is no file {parent} to extend"
                raise InputError(message, missing_path_hint(parent), place)
            if any(map(parent.samefile, trail)):
                cycle = " -> ".join(each.name for each in (*trail, parent))
                raise InputError(f"`extends` makes a cycle: {cycle}", "Remove one of them.", place)
            if len(found) + len(trail) >= MOST_FILES:
                message = f"`extends` is past the limit of {MOST_FILES} files"
                raise InputError(message, "Merge some of them.", place)
            if parent.resolve() not in found:
                visit(_read_parent(parent), [*trail, parent])
        found[document.file.resolve()] = document

    visit(read_document(file), [file])
    return list(found.values())


def parents_of(document: Document) -> Iterator[tuple[Location, Path]]:
    """Yield the location and the path of each file that a document's `extends` names."""
    listed = document.data.get("extends") if isinstance(document.data, dict) else None
    for index, text in enumerate(as_list(listed)):
        if isinstance(text, str):
            yield ("extends", index), _tidy(document.file.parent / written_path(text))


def merged(documents: Sequence[Document]) -> Document:
    """Merge the documents into one for the last file.

    Paths become relative to that file. Each value still records the file that it came from.
    """
    own = documents[-1]
    if len(documents) == 1:
        return own
    whole = _Value(own, (), None)
    for document in documents:
        value = _read(document, (), document.data, own.file.parent)
        whole = _merge(whole, value, ())
    result = Document(own.file, problems=[each for one in documents for each in one.problems])
    result.data = _plain(whole, (), result)
    return result


def moved_path(text: str, start: Path, to: Path) -> str:
    """Rewrite a path that is relative to the folder `start` to be relative to `to`."""
    if re.match(r"[/~]|[A-Za-z]:\\", text) or start.resolve() == to.resolve():
        return text
    way = os.path.relpath(start.resolve(), to.resolve())
    path = Path(os.path.normpath(os.path.join(way, written_path(text)))).as_posix()
    # Without a slash, a mount's source would name a volume.
    return path if "/" in path.partition(":")[0] else f"./{path}"


def moved_reference(text: str, start: Path, to: Path) -> str:
    """Apply `moved_path` to the path in a local image reference. Others stay unchanged."""
    return _moved("base", text, start, to)


def _read_parent(file: Path) -> Document:
    """Read a file that is extended. Raise unless it is a mapping."""
    document = read_document(file)
    if not isinstance(document.data, dict):
        message = "a file that is extended must be a mapping of `key: value`"
        raise InputError(message, "Write it as a recipe.", document.place(()))
    return document


def _tidy(path: Path) -> Path:
    """Collapse `..` in a path, unless a symlink would make that lead elsewhere."""
    short = Path(os.path.normpath(path))
    return short if os.path.realpath(short) == os.path.realpath(path) else path


def _is_among(location: Location, patterns: Sequence[str]) -> bool:
    """Whether a location's keys match one of the patterns. List indexes are ignored."""
    keys = [part for part in location if isinstance(part, str)]
    return any(
        len(parts := pattern.split("/")) == len(keys) and all(map(fnmatchcase, keys, parts))
        for pattern in patterns
    )


def _moved(key: str, text: str, start: Path, to: Path) -> str:
    """Apply `moved_path` to the path within a value of the recipe key `key`, if it has one."""
    front = re.match(_PATHS[key], text.strip())
    if front is None:
        return text
    path, colon, rest = text.strip()[front.end() :], "", ""
    if key in ("base", "image", "profiles/*/mounts"):
        path, colon, rest = path.partition(":")
    return front[0] + moved_path(path, start, to) + colon + rest if path else text


def _read(document: Document, location: Location, data: object, to: Path) -> _Value:
    """Wrap data in `_Value`s, making its paths relative to the folder `to`."""

    def inner(part: str | int, item: object) -> _Value:
        """Read one item or key of the current value."""
        return _read(document, (*location, part), item, to)

    if _is_among(location, _PAIRS) and isinstance(location[-1], str):
        data = _as_mapping(data)
    if isinstance(data, dict):
        data = {key: inner(key, item) for key, item in data.items()}
    elif isinstance(data, list):
        data = [inner(index, item) for index, item in enumerate(data)]
    elif isinstance(data, str):
        key = next((key for key in _PATHS if _is_among(location, [key])), None)
        data = _moved(key, data, document.file.parent, to) if key else data
    return _Value(document, location, data)


def _as_mapping(pairs: object) -> object:
    """Convert a list of NAME=VALUE to a mapping, so that it merges by name."""
    items = as_list(pairs)
    if not all(isinstance(item, str) and "=" in item for item in items):
        return pairs
    mapping = dict(str(item).split("=", 1) for item in items)
    return mapping if len(mapping) == len(items) else pairs


def _merge(old: _Value, new: _Value, location: Location) -> _Value:
    """Merge `new` over `old`: mappings by key, lists by appending, other values by replacing."""
    if new.data is None and not _is_among(location[:-1], _PAIRS):
        return new if old.data is None else old
    is_list = _is_among(location, _ALWAYS_LISTS)
    if isinstance(old.data, dict) and isinstance(new.data, dict) and not is_list:
        fields = dict(old.data)
        for key, item in new.data.items():
            fields[key] = _merge(fields[key], item, (*location, key)) if key in fields else item
        return _Value(new.document, new.location, fields)
    are_lists = isinstance(old.data, list) and isinstance(new.data, list)
    is_appended = are_lists or (old.data is not None and is_list)
    if not is_appended or _is_among(location, _COMMANDS):
        return new
    first, second = (each.data if isinstance(each.data, list) else [each] for each in (old, new))
    if _is_among(location, _WITHOUT_REPEATS):
        second = [item for item in second if all(item.data != other.data for other in first)]
    return _Value(new.document, new.location, [*first, *second])


def _plain(value: _Value, location: Location, into: Document) -> object:
    """Unwrap a `_Value` into plain data, recording each value's file and line in `into`."""
    into.origins[location] = (value.document.file, value.location)
    if line := value.document.place(value.location).line:
        into.lines[location] = line
    if isinstance(value.data, dict):
        return {key: _plain(item, (*location, key), into) for key, item in value.data.items()}
    if isinstance(value.data, list):
        return [_plain(item, (*location, index), into) for index, item in enumerate(value.data)]
    return value.data
