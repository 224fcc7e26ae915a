"""The layers that an analysis looks at, and the `sys.path` that they show.

An analysis starts on the layers that patching has read. As soon as its answer could depend on a
lower one, it starts again on all of them, so the order of the layers never changes a finding.
"""

import posixpath
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from topstitch.files.view import FileView, ancestors, real_path
from topstitch.plan.findings.python.analyser import VERSIONS
from topstitch.plan.findings.python.modules import Modules, dotted_name, top_of
from topstitch.plan.patching import PatchedImage, PreparedImage
from topstitch.python_env.bookkeeping import Owners
from topstitch.python_env.early import first_sites
from topstitch.python_env.import_path import ImportPath, is_package, site_folders
from topstitch.python_env.interpreter import find_interpreter
from topstitch.python_env.locate import SITE_FOLDER_NAMES, package_view
from topstitch.python_env.site_hooks import SiteHooks

_VERSION = re.compile(r"/python(3\.\d+)t?/")


@dataclass(frozen=True)
class AnalysisScope:
    """The files before and after a change, in the layers being analysed, with their sys.path."""

    before: FileView
    after: FileView
    roots: dict[str, str]  # For each changed file, the folder that its dotted name starts from.
    hooks: SiteHooks  # The part of sys.path that these layers show.
    version: str | None  # Of the image's Python.
    whole: frozenset[str] | None  # The packages that these layers hold whole; None for all layers.
    knows_sys_path: bool
    lacks_run_steps: bool
    stdlib: Sequence[str] = ()  # The folders in which the standard library may lie.

    @classmethod
    def of(cls, patched: PatchedImage, paths: Sequence[str], all_layers: bool = False) -> Self:
        """The scope for changed files: the top layers that patching read for them, or all."""
        befores, afters = (
            list(each.top_views()) for each in (patched.prepared.files, patched.files)
        )
        owners, names = Owners(patched.prepared.files), _names(patched)
        depths = [_depth(patched, befores, owners, path, names.get(path)) for path in paths]
        last = len(befores) - 1
        depth = last if all_layers else max(depth for depth, _ in depths)
        before, after = befores[depth], afters[depth]

        roots = {path: _root(before, after, path, names.get(path)) for path in paths}
        scope = cls.of_image(patched.prepared, before, after, roots, has_all_layers=depth == last)
        whole = frozenset(sys.stdlib_module_names if scope.version else ()) | {
            top_of(dotted_name(path, roots[path]))
            for path, (_, is_whole) in zip(paths, depths, strict=True)
            if is_whole
        }
        return replace(scope, whole=None if depth == last else whole)

    @classmethod
    def of_image(
        cls,
        image: PreparedImage,
        before: FileView,
        after: FileView,
        roots: dict[str, str] | None = None,
        has_all_layers: bool = True,
    ) -> Self:
        """The scope for two views of an image, with the sys.path and Python version of `after`."""
        launch, roots = image.python.launch, roots or {}
        python = find_interpreter(after, launch) if has_all_layers else None
        sites = site_folders(after, launch, python) if python else first_sites(after, launch)
        sites += [root for root in roots.values() if posixpath.basename(root) in SITE_FOLDER_NAMES]
        hooks = ImportPath.of(after, launch.leading_folders, sites).hooks
        folders = [real_path(after, each) for each in (*hooks.folders, *roots.values())]
        hooks = replace(hooks, folders=[*dict.fromkeys(folders)])

        stated = (_VERSION.search(f"{folder}/") for folder in (*roots.values(), *sites))
        versions = [found[1] for found in stated if found]
        versions += [python.version.rstrip("t")] if python and "." in python.version else []
        version = next(iter(versions), None)
        scope = cls(before, after, roots, hooks, version, None, bool(python), image.lacks_run_steps)
        return replace(scope, stdlib=python.stdlib) if python else scope

    def modules(self, files: FileView) -> Modules:
        """Return a finder of modules in these files, with this scope's sys.path."""
        return Modules(files, self.hooks, self.whole)

    @property
    def python_version_to_check(self) -> str:
        """The Python version to analyse for.

        If it is unknown and lower layers may tell it, an old one is used: code that depends on the
        version then gets a diagnostic, which makes the analysis read those layers.
        """
        if self.version in VERSIONS:
            return self.version
        return VERSIONS[-1] if self.whole is None or self.version else "3.9"


def _names(patched: PatchedImage) -> dict[str, str]:
    """Each patched file's path from its top-level package, keyed by its absolute path."""
    return {each.path: each.name for each in patched.targets if not each.name.startswith("/")}


def _depth(
    patched: PatchedImage, views: list[FileView], owners: Owners, path: str, name: str | None
) -> tuple[int, bool]:
    """The deepest layer that patching read for a file, and whether its package is whole by then."""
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
    """The folder from which a changed file's dotted module name starts."""
    if name and path.endswith(f"/{name}"):
        return path.removesuffix(f"/{name}") or "/"
    folders = ancestors(path)
    if sites := [each for each in folders if posixpath.basename(each) in SITE_FOLDER_NAMES]:
        return sites[-1]
    packages = [each for each in folders if is_package(before, each) or is_package(after, each)]
    return posixpath.dirname(packages[0] if packages else path)
