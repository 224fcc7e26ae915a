"""Work out where a diff's paths start: at a repository, inside a package, or at /."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from topstitch.edits.diff.shipping import is_repository_only
from topstitch.edits.diff_model import FileDiff
from topstitch.edits.outcome import Locate, Outcome, State, conflict
from topstitch.files.view import FileView, Kind, ancestors, kind_at, real_path

# Folders that hold a repository's packages.
_SOURCE_FOLDERS = ("", "src", "python", "lib")
_SYSTEM_FOLDERS = ("bin", "etc", "home", "lib", "opt", "root", "sbin", "usr", "var")


@dataclass(frozen=True)
class Root:
    """A mapping from the diff's paths below `prefix` to `onto`, a package or an absolute folder."""

    prefix: str
    onto: str

    def name_for(self, path: str) -> str | None:
        """Translate a path of the diff to its name in the image. None if outside `prefix`."""
        if path == self.prefix:
            return self.onto
        start = self.prefix and f"{self.prefix}/"
        return posixpath.join(self.onto, path[len(start) :]) if path.startswith(start) else None


def find_roots(
    changes: Sequence[FileDiff], chosen: str | None, files: FileView, locate: Locate
) -> list[Root] | Outcome:
    """Find where the diff's paths start: one root, or one for each package of a repository.

    `chosen` is the patch's `root` setting. If no root fits, or several do, return an outcome.
    """
    if chosen:
        return _chosen_root(changes, chosen, files, locate)
    shipped = [change for change in changes if not is_repository_only(change.path)]
    # Asking for something absent reads every layer, so the search goes one layer at a time.
    for top_view in files.top_views():
        roots = _first_roots(shipped, top_view, files, locate)
        if not roots:
            continue
        settled = [change for change in shipped if _under(roots, change)]
        if rivals := _rivals(roots, settled, top_view, locate):
            return _ambiguous([roots[0], *rivals])
        others = [change for change in shipped if not _under(roots, change)]
        if not any(map(_is_edit, settled)) and any(map(_is_edit, others)):
            continue  # New files fit anywhere, so only existing files decide the root.
        roots += _packages(others, files, locate)
        others = [change for change in others if not _under(roots, change)]
        if any(_starts_at_slash(root, top_view, locate) for root in roots):
            return roots + [Root(path, f"/{path}") for change in others for path in change.paths]
        return roots + _named(others, locate)
    return _guessed_root(changes, files, locate)


def _first_roots(
    changes: Sequence[FileDiff], top_view: FileView, files: FileView, locate: Locate
) -> list[Root]:
    """The roots that the top layers show: installed packages, or else / if a path exists there."""
    roots = _packages(changes, top_view, locate)
    if roots or not _absolute(changes, top_view):
        return roots
    # /vllm may be a stray copy of a package that a lower layer installs.
    unusual = [each for each in changes if each.path.partition("/")[0] not in _SYSTEM_FOLDERS]
    return _packages(unusual, files, locate) or [Root("", "/")]


def _rivals(
    roots: Sequence[Root], changes: Sequence[FileDiff], top_view: FileView, locate: Locate
) -> list[Root]:
    """The other roots under which the changes would fit too."""
    rivals = [
        rival
        # A rival must hold every file, so one file is enough to look for.
        for rival in _inside_packages(changes[:1], top_view, locate)
        if not rival.prefix and _fit(rival, changes, top_view, locate) == len(changes)
    ]
    if any(_has_another_copy(change, roots, top_view, locate) for change in changes):
        rivals.append(Root("", "/"))
    return rivals


def _is_edit(change: FileDiff) -> bool:
    """Whether the change is to an existing file, rather than creating one."""
    return change.old_path is not None


def _under(roots: Iterable[Root], change: FileDiff) -> bool:
    """Whether a change's path lies below one of these roots."""
    return any(root.name_for(change.path) for root in roots)


def _starts_at_slash(root: Root, files: FileView, locate: Locate) -> bool:
    """Whether a package's prefix is its whole path in the image."""
    live = locate(root.onto) if "/" in root.prefix else None
    return live is not None and real_path(files, f"/{root.prefix}") == real_path(files, live)


def _has_another_copy(
    change: FileDiff, roots: Sequence[Root], files: FileView, locate: Locate
) -> bool:
    """Whether the path, read from /, is a file too, but not the one that Python imports."""
    path = change.old_path or ""
    name = next(filter(None, (root.name_for(path) for root in roots)), "/")
    live = locate(name) if path and not name.startswith("/") else None
    if live is None or kind_at(files, f"/{path}") is not Kind.FILE:
        return False
    return real_path(files, f"/{path}") != real_path(files, live)


def _evidence(change: FileDiff) -> list[str]:
    """The paths of which one must exist if a root is right.

    That is the file itself or, for a new or deleted file, its folder.
    """
    is_lasting = change.old_path and change.new_path
    return change.paths if is_lasting else [posixpath.dirname(change.path) or change.path]


def _fit(root: Root, changes: Iterable[FileDiff], files: FileView, locate: Locate) -> int:
    """Count the changes whose file or folder exists in the image under this root."""

    def exists(path: str) -> bool:
        """Whether the image has a file for one of the diff's paths, under this root."""
        name = root.name_for(path)
        place = name if name is None or name.startswith("/") else locate(name)
        return place is not None and kind_at(files, place) is not None

    return sum(any(map(exists, _evidence(change))) for change in changes)


def _is_top_package(path: str, top_view: FileView) -> bool:
    """A cheap test of whether `locate` will find the package."""
    folder = posixpath.dirname(path)
    if folder.endswith(("/site-packages", "/dist-packages")):
        return True
    is_importable = path.endswith(".py") or kind_at(top_view, f"{path}/__init__.py") is Kind.FILE
    return is_importable and not top_view.entry(posixpath.join(folder, "__init__.py"))


def _is_live_package(folder: str, files: FileView, locate: Locate) -> bool:
    """Whether a folder is the copy of a top-level package that Python imports."""
    live = locate(posixpath.basename(folder)) if _is_top_package(folder, files) else None
    return live is not None and real_path(files, live) == folder


def _packages(changes: Sequence[FileDiff], top_view: FileView, locate: Locate) -> list[Root]:
    """Find a root for each installed Python package that the diff's paths pass through."""

    @cache
    def is_installed(top: str) -> bool:
        is_seen = any(_is_top_package(path, top_view) for path in top_view.find(top))
        return is_seen and locate(top) is not None

    roots: list[Root] = []
    for change in changes:
        if _under(roots, change):
            continue
        for root, is_usual in _installed_along(change.path, is_installed):
            # A new file proves nothing by its absence, so only its usual place counts.
            if _fit(root, [change], top_view, locate) if _is_edit(change) else is_usual:
                roots.append(root)
                break
    return roots


def _installed_along(path: str, is_installed: Callable[[str], bool]) -> Iterator[tuple[Root, bool]]:
    """Yield a root for each part of a path that names an installed package or module.

    With it comes whether the part lies where repositories usually keep their packages.
    """
    parts, outer = path.split("/"), None
    for depth, top in enumerate(parts):
        is_usual = "/".join(parts[:depth]) in _SOURCE_FOLDERS
        is_importable = depth < len(parts) - 1 or (is_usual and top.endswith(".py"))
        # A copy that one package vendors is not the installed one.
        if is_importable and outer in (None, top) and is_installed(top):
            yield Root("/".join(parts[: depth + 1]), top), is_usual
            if is_usual and top not in (*_SOURCE_FOLDERS, *_SYSTEM_FOLDERS):
                outer = top


def _named(changes: Sequence[FileDiff], locate: Locate) -> list[Root]:
    """Find roots for the installed packages that the paths name, even if they lack the file.

    Such a file is then reported as missing instead of being skipped.
    """
    roots = (
        Root("/".join(parts[: depth + 1]), top)
        for parts in (change.path.split("/") for change in changes)
        for depth, top in enumerate(parts[:-1])
        if "/".join(parts[:depth]) in _SOURCE_FOLDERS
    )
    return [root for root in dict.fromkeys(roots) if locate(root.onto)]


def _absolute(changes: Sequence[FileDiff], top_view: FileView) -> bool:
    """Whether any of the diff's paths exists in the image when read from /."""
    paths = (path for change in changes for path in _evidence(change))
    return any(kind_at(top_view, f"/{path}") for path in paths)


def _inside_packages(changes: Sequence[FileDiff], files: FileView, locate: Locate) -> list[Root]:
    """Find roots for paths that start inside an installed package and so omit its name."""
    prefixes: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for path in (path for change in changes for path in _evidence(change)):
        for prefix, rest in _splits(path):
            prefixes[rest][prefix] = None
    roots: dict[Root, None] = {}
    for name in dict.fromkeys(map(posixpath.basename, prefixes)):
        for found in files.find(name):
            for folder in ancestors(found):
                fitting = prefixes.get(found[len(folder) + 1 :]) if folder != "/" else None
                if fitting and _is_live_package(folder, files, locate):
                    package = posixpath.basename(folder)
                    roots |= dict.fromkeys(Root(prefix, package) for prefix in fitting)
    return list(roots)


def _splits(path: str) -> Iterator[tuple[str, str]]:
    """Yield (prefix, rest) for the path as written, and as `patch -p1` reads it."""
    yield "", path
    top, _, rest = path.partition("/")
    if rest and not is_repository_only(path):
        yield top, rest


def _guessed_root(
    changes: Sequence[FileDiff], files: FileView, locate: Locate
) -> list[Root] | Outcome:
    """Find the root of paths that name no package. They are ambiguous, so search all layers."""
    tops = dict.fromkeys(top for change in changes for top, _ in _splits(change.path))
    roots = _inside_packages(changes, files, locate) + [Root(top, "/") for top in tops]
    fits = {root: (_fit(root, changes, files, locate), not root.prefix) for root in roots}
    named = _named([change for change in changes if not is_repository_only(change.path)], locate)
    best = max(fits.values())
    if named and not (best[0] and best[1]):
        return named
    if best[0]:
        winners = [root for root, fit in fits.items() if fit == best]
        if len(winners) > 1:
            return _ambiguous(winners)
        # Dropping a folder might turn an absent package's file into another's of the same name.
        if not winners[0].prefix or any(change.path.count("/") > 1 for change in changes):
            return winners
    path = next((c.path for c in changes if not is_repository_only(c.path)), changes[0].path)
    note = f"{path}: no package of the image's Python holds this path, nor does /"
    return Outcome(State.MISSING, (f"{note}; if it lies elsewhere, set `root`",))


def _chosen_root(
    changes: Sequence[FileDiff], chosen: str, files: FileView, locate: Locate
) -> list[Root] | Outcome:
    """Build the root for a patch's `root` setting, finding which leading folders to drop."""
    folder = chosen if chosen.startswith("/") else locate(chosen)
    if folder is None or kind_at(files, folder) is None:
        return Outcome(State.MISSING, (f"`root` is {chosen}, which is not in the image",))
    shipped = [change for change in changes if not is_repository_only(change.path)] or changes
    last = posixpath.basename(chosen)
    named = [
        "/".join(parts[: parts.index(last) + 1])
        for change in shipped
        if last in (parts := change.path.split("/"))
    ]
    tops = [top for change in shipped for top, _ in _splits(change.path)]
    roots = [Root(prefix, chosen) for prefix in dict.fromkeys([*named, "", *tops])]
    edits = [change for change in shipped if _is_edit(change)]
    # Only a file that exists can show that a first folder is to be dropped.
    plain = [root for root in roots if root.prefix in ("", *named)]
    fitting = (
        root
        for candidates, evidence in ((roots, edits), (plain, shipped))
        for root in candidates
        if _fit(root, evidence, files, locate)
    )
    return [next(fitting, roots[0])]


def _ambiguous(roots: Sequence[Root]) -> Outcome:
    """Return the conflict for a diff whose paths fit several roots, with the choices."""
    choices = " or ".join(f"`root: {root.onto}`" for root in roots)
    return conflict(f"the diff's paths fit more than one place; set {choices} in a patch.yaml")
