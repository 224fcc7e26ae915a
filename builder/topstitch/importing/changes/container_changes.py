"""Read what changed in a container, without fetching noise such as caches and logs."""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from topstitch.engine.changed_files import ContainerFiles, Difference
from topstitch.files.changes import Change, Overlay, Removal
from topstitch.files.view import FileView, ancestors
from topstitch.importing.changes.comparison import PathFilter
from topstitch.importing.changes.noise import BYTECODE, DRIVER, NoiseFilter, is_driver_file
from topstitch.importing.changes.omissions import Omission

LIBRARY_CACHE = "/etc/ld.so.cache"


@dataclass(frozen=True)
class ContainerChanges:
    """The paths that changed in a container, with the content of those that matter."""

    differences: Mapping[str, Difference]  # All that the daemon lists.
    changes: Mapping[str, Change]  # Those that were read.
    left_out: Mapping[str, Omission]  # The others, by path.


def read_container_changes(
    files: ContainerFiles, noise: NoiseFilter, why_skipped: PathFilter
) -> ContainerChanges:
    """Read a container's changes, leaving out noise and the GPU driver's files.

    `why_skipped` names further paths that are not wanted whatever they hold, such as mounts.
    """
    differences = files.differences()
    left_out = {}
    for path, difference in differences.items():
        found = noise.of_new(path) if difference is Difference.ADDED else noise.always(path)
        if is_driver_file(path):
            found = Omission(path, DRIVER)
        if omission := why_skipped(path) or found:
            left_out[path] = omission
    # NVIDIA's toolkit runs ldconfig, so the cache lists this host's driver.
    if LIBRARY_CACHE in differences and any(map(is_driver_file, differences)):
        left_out[LIBRARY_CACHE] = Omission(LIBRARY_CACHE, DRIVER)
    return ContainerChanges(differences, _read(files, differences, left_out), left_out)


def with_changes(before: FileView, changes: Mapping[str, Change]) -> Overlay:
    """Return a view of the files with the changes laid over them."""
    after = Overlay(before)
    after.merge(changes)
    return after


def _read(
    files: ContainerFiles, differences: Mapping[str, Difference], left_out: Mapping[str, Omission]
) -> dict[str, Change]:
    """Fetch the changed paths that are not left out, with the folders above them."""
    parents = {posixpath.dirname(path) for path in differences}
    leaves = [path for path in differences if path not in parents and path not in left_out]
    # Do not fetch a new folder whole if it has a cache or a mount, which may hold a model.
    costly = _folders_above([path for path, why in left_out.items() if why.reason != BYTECODE])
    # The folders are read for their owners and modes.
    new_folders = {
        path
        for path in (_folders_above(leaves) | costly) - left_out.keys()
        if differences.get(path) is Difference.ADDED
    }
    old_folders = _folders_above([*leaves, *new_folders]) & differences.keys()
    deleted = {path for path in leaves if differences[path] is Difference.DELETED}
    read = files.read({*leaves, *new_folders, *old_folders} - deleted, new_folders - costly)
    return {**read, **dict.fromkeys(deleted, Removal())}


def _folders_above(paths: Collection[str]) -> set[str]:
    return {folder for path in paths for folder in ancestors(path)}
