"""Take a distribution's files out of an image."""

import posixpath
from collections.abc import Collection, Iterable

from topstitch.files.changes import Overlay
from topstitch.files.view import FileView, Kind, ancestors, real_path
from topstitch.python_env.distributions import Distribution


def remove_distribution(
    changed: Overlay, distribution: Distribution, paths: Iterable[str], prefixes: Collection[str]
) -> None:
    """Remove the listed files. As with pip, those outside the environment's `prefixes` stay."""
    inside = tuple(f"{real_path(changed, prefix or '/').rstrip('/')}/" for prefix in prefixes)
    folders: set[str] = set()
    for listed in paths:
        path = unlinked_parents(changed, listed)
        if not path.startswith((*inside, f"{distribution.site}/")):
            continue
        entry = changed.entry(path)
        if entry and entry.kind is not Kind.FOLDER:
            changed.remove(path)
        remove_bytecode(changed, path)
        folders.update(f for f in ancestors(path) if f.startswith(f"{distribution.site}/"))
    changed.remove(distribution.info)
    remove_empty_folders(changed, folders)


def remove_empty_folders(changed: Overlay, folders: Iterable[str]) -> None:
    """Remove the folders that are empty or hold only `__pycache__`.

    They would still import, as namespace packages.
    """
    for folder in sorted(folders, reverse=True):
        entry = changed.entry(folder)
        if entry and entry.kind is Kind.FOLDER and set(changed.names(folder)) <= {"__pycache__"}:
            changed.remove(folder)


def remove_bytecode(changed: Overlay, source: str) -> None:
    """Remove the `.pyc` files of a source file."""
    if not source.endswith(".py"):
        return
    folder, stem = posixpath.split(source.removesuffix(".py"))
    cache = f"{folder}/__pycache__"
    for name in changed.names(cache):
        if name.startswith(f"{stem}.") and name.endswith(".pyc"):
            changed.remove(f"{cache}/{name}")
    if changed.entry(f"{source}c"):
        changed.remove(f"{source}c")


def unlinked_parents(files: FileView, path: str) -> str:
    """The path with links resolved in all but its last part."""
    folder, name = posixpath.split(path)
    return posixpath.join(real_path(files, folder), name)
