"""The layers that an analysis may look at: those that patching has read already."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from topstitch.files.view import FileView, ancestors, real_path
from topstitch.plan.patching import Patched
from topstitch.python_env.bookkeeping import Owners
from topstitch.python_env.early import first_sites
from topstitch.python_env.import_path import ImportPath, is_package, site_folders
from topstitch.python_env.interpreter import find_interpreter
from topstitch.python_env.locate import SITE_FOLDER_NAMES, package_view

_VERSION = re.compile(r"/python(3\.\d+)t?/")


@dataclass(frozen=True)
class Scope:
    before: FileView
    after: FileView
    roots: dict[str, str]  # For each changed file, the folder that its dotted name starts from.
    imports: ImportPath  # The part of sys.path that these layers show.
    version: str | None  # Of the image's Python.
    has_all_layers: bool
    has_whole_packages: bool  # False if lower layers may hold more of a patched package.
    knows_sys_path: bool
    lacks_run_steps: bool

    @classmethod
    def of(cls, patched: Patched, paths: Sequence[str], all_layers: bool = False) -> Self:
        befores, afters = (
            list(each.top_views()) for each in (patched.prepared.files, patched.files)
        )
        owners, names = Owners(patched.prepared.files), _names(patched)
        depths = [_depth(patched, befores, owners, path, names.get(path)) for path in paths]
        depth = len(befores) - 1 if all_layers else max(depth for depth, _ in depths)
        before, after = befores[depth], afters[depth]
        has_all_layers = depth == len(befores) - 1

        roots = {path: _root(before, after, path, names.get(path)) for path in paths}
        launch = patched.prepared.python.launch
        python = find_interpreter(after, launch) if has_all_layers else None
        sites = site_folders(after, launch, python) if python else first_sites(after, launch)
        sites += [root for root in roots.values() if posixpath.basename(root) in SITE_FOLDER_NAMES]
        imports = ImportPath.of(after, launch.leading_folders, sites)
        folders = [real_path(after, each) for each in (*imports.hooks.folders, *roots.values())]
        imports = replace(imports, hooks=replace(imports.hooks, folders=[*dict.fromkeys(folders)]))

        stated = (_VERSION.search(f"{folder}/") for folder in (*roots.values(), *sites))
        versions = [found[1] for found in stated if found]
        versions += [python.version.rstrip("t")] if python and "." in python.version else []
        is_whole = has_all_layers or all(is_whole for _, is_whole in depths)
        version = next(iter(versions), None)
        known = (has_all_layers, is_whole, bool(python), patched.prepared.lacks_run_steps)
        return cls(before, after, roots, imports, version, *known)


def _names(patched: Patched) -> dict[str, str]:
    return {each.path: each.name for each in patched.targets if not each.name.startswith("/")}


def _depth(
    patched: Patched, views: list[FileView], owners: Owners, path: str, name: str | None
) -> tuple[int, bool]:
    """The deepest layer that patching read for a file, and whether its package ends there."""
    files, last = patched.prepared.files, len(views) - 1
    if files.entry(path) is None:
        return last, True
    if (installed := owners.depth(path)) is not None:
        return installed, True
    package = patched.prepared.python.package(name.partition("/")[0]) if name else None
    seen = _layer_count(package.seen_in if package else package_view(files, path)) - 1
    depth = max(seen, next(at for at, view in enumerate(views) if view.entry(path)))
    leading = patched.prepared.python.launch.leading_folders
    if package is None or posixpath.dirname(package.path) in leading:
        return depth, False
    # An editable install comes after its checkout, so a copy above it may be a partial overlay.
    return depth, not (seen and is_package(views[seen - 1], package.path))


def _layer_count(files: FileView) -> int:
    return sum(1 for _ in files.top_views())


def _root(before: FileView, after: FileView, path: str, name: str | None) -> str:
    if name and path.endswith(f"/{name}"):
        return path.removesuffix(f"/{name}") or "/"
    folders = ancestors(path)
    if sites := [each for each in folders if posixpath.basename(each) in SITE_FOLDER_NAMES]:
        return sites[-1]
    packages = [each for each in folders if is_package(before, each) or is_package(after, each)]
    return posixpath.dirname(packages[0] if packages else path)
