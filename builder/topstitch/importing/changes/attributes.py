"""The `mkdir`, `chown` and `chmod` edits that follow a patch's other edits."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from topstitch.files.view import DEFAULT_FOLDER, Entry, FileView, Kind, ancestors, walk

Section = dict[str, object]


def attribute_sections(
    paths: Collection[str],
    added: Collection[str],
    before: Callable[[str], Entry | None],
    after: FileView,
    name_of: Callable[[str], str],
) -> Iterator[Section]:
    """Yield the edits that give `paths` the owners and modes that they have in `after`.

    The patch's other edits already write each file and link, and set the mode of those in `added`.
    """
    entries = {path: entry for path in sorted(paths) if (entry := after.entry(path))}
    parents = {folder for path in entries for folder in ancestors(path)}
    owners: defaultdict[tuple[int, int], list[str]] = defaultdict(list)
    modes: defaultdict[int, list[str]] = defaultdict(list)
    empty_folders = []
    for path, new in entries.items():
        old = before(path)
        if old is None and new.kind is Kind.FOLDER and path not in parents:
            empty_folders.append(path)
        if new.kind is Kind.SYMLINK:
            continue
        # Something new belongs to the owner of the nearest folder that was there.
        given = old or next(filter(None, map(before, reversed(ancestors(path)))), DEFAULT_FOLDER)
        if _owner(given) != _owner(new):
            owners[_owner(new)].append(path)
        if path not in added and new.mode != (old or DEFAULT_FOLDER).mode:
            modes[new.mode].append(path)

    def section(group: list[str], **keys: object) -> Iterator[Section]:
        """Yield one edit with these keys for a group of paths, or nothing if it is empty."""
        if names := list(map(name_of, group)):
            yield {"file": names if len(names) > 1 else names[0], **keys}

    yield from section(empty_folders, mkdir=True)
    for (uid, gid), group in owners.items():
        trees, single = _trees(group, after)
        yield from section(trees, chown=f"{uid}:{gid}", recursive=True)
        yield from section(single, chown=f"{uid}:{gid}")
    for mode, group in modes.items():
        yield from section(group, chmod=f"{mode:04o}")


def _owner(entry: Entry) -> tuple[int, int]:
    """Return an entry's user and group IDs."""
    return entry.uid, entry.gid


def _trees(paths: list[str], after: FileView) -> tuple[list[str], list[str]]:
    """Split sorted paths into folders whose whole content has their owner, and the other paths."""
    parents = {folder for path in paths for folder in ancestors(path)}
    trees: dict[str, None] = {}
    single = []
    for path in paths:
        if any(folder in trees for folder in ancestors(path)):
            continue
        owner = _owner(after.entry(path) or DEFAULT_FOLDER)
        if path in parents and all(_owner(entry) == owner for _, entry in walk(after, path)):
            trees[path] = None
        else:
            single.append(path)
    return list(trees), single
