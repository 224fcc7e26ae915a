"""The files in which two images' distributions differ, and which of them must move together."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

from packaging.utils import canonicalize_name

from topstitch.bisecting.contents import ImageContents, TreeComparison
from topstitch.files.view import real_path
from topstitch.importing.changes.comparison import INSTALLERS_RECORD
from topstitch.oci.config import Config
from topstitch.python_env.requirements import unmet_requirements
from topstitch.python_env.server_entry import SERVER_MODULES
from topstitch.python_env.startup import server_entry
from topstitch.python_env.wheel_target import wheel_target
from topstitch.results.build import PackageChange

# A file's path in the good image, and in the bad one.
PathPair = tuple[str, str]


class PackageDifferences:
    """The files in which two images differ, grouped by Python distribution.

    Files are compared as they are, so a vendor's edit after the installation counts.
    """

    def __init__(self, good: ImageContents, bad: ImageContents, started: Config | None = None):
        """`started` is the bad image's config with the command that starts its server."""
        self.good, self.bad = good, bad
        self.entry = server_entry(bad.files, started or bad.image.config)
        names = filter(None, [self.entry.package if self.entry else None, *SERVER_MODULES])
        # The import name of the server's package, and its folders in both images.
        self.server_package = next((n for n in names if _folder(good, n) and _folder(bad, n)), "")
        self.server_folders = _folder(good, self.server_package), _folder(bad, self.server_package)

    @cached_property
    def server(self) -> str:
        """The name of the server's distribution, or of its package where that has none."""
        folder = self.server_folders[1]
        owner = self.bad.recorded.get(f"{folder}/__init__.py") or self.bad.recorded.get(folder)
        return owner[0].name if owner else self.server_package.lower().replace("_", "-")

    @cached_property
    def roots(self) -> list[PathPair]:
        """The folders to compare, as pairs of good and bad: the server's own, and the site
        folders.
        """
        good, bad = (
            [site for site, _ in Counter(d.site for d in each.distributions.values()).most_common()]
            for each in (self.good, self.bad)
        )
        # A new Python version moves the main site folder.
        moved = good and bad and good[0] not in bad and bad[0] not in good
        roots = [(good.pop(0), bad.pop(0))] if moved else []
        roots += [(site, site) for site in sorted({*good, *bad})]
        return [*([self.server_folders] if self.server_package else []), *roots]

    @cached_property
    def paths(self) -> dict[str, list[PathPair]]:
        """The differing files of each distribution. Files that none owns are under the empty
        name.
        """
        trees = TreeComparison(self.good, self.bad)
        found = defaultdict[str, list[PathPair]](list)
        for number, root in enumerate(self.roots):
            for pair in trees.below(*root, [each for _, each in self.roots[:number]]):
                is_servers = root == self.server_folders
                found[self.server if is_servers else self._owner(pair, root)].append(pair)
        for name, pairs in list(found.items()):
            if all(INSTALLERS_RECORD.fullmatch(path) for _, path in pairs):
                del found[name]
        inside = tuple(f"{folder}/" for root in self.roots for folder in root)
        for image in (self.good, self.bad):
            for path, (distribution, _) in image.recorded.items():
                own = found.get(distribution.name)
                # A console script names its interpreter, which may lie elsewhere in the other.
                if own and not path.startswith(inside) and self._has_one_layout:
                    own += [pair for pair in trees.below(path, path) if pair not in own]
        return dict(found)

    @property
    def names(self) -> list[str]:
        """The names of the distributions that differ, sorted."""
        return sorted(filter(None, self.paths))

    def change(self, name: str) -> PackageChange:
        """Return a distribution's versions in the good and the bad image."""
        return PackageChange(name, self.good.version(name), self.bad.version(name))

    def required_by(self, name: str) -> set[str]:
        """Return what a distribution of the bad image requires. Empty for the server's own."""
        found = self.bad.distributions.get(name) if name != self.server else None
        texts = found.requires if found else ()
        return {canonicalize_name(re.split(r"[^\w.-]", text)[0]) for text in texts}

    def requirements(self) -> Iterator[tuple[str, str]]:
        """Yield pairs of distributions where reverting the first needs the second reverted too.

        The server's bounds on versions do not count. It pins what it was released with, and
        holding one of those back is the usual workaround.
        """
        python = self.bad.python.interpreter
        if python is None or "." not in python.version:
            return
        markers = wheel_target(self.bad.files, python, self.bad.image.platform).markers
        good, bad = (
            {name: replace(it, requires=()) for name, it in each.distributions.items()}
            for each in (self.good, self.bad)
        )
        for image, own, others in ((self.good, good, bad), (self.bad, bad, good)):
            for name in filter(image.distributions.get, self.names):
                user = {name: image.distributions[name]}
                known = {each.name for each in unmet_requirements(own | user, markers, {})}
                for unmet in unmet_requirements(others | user, markers, {}):
                    is_binding = name != self.server or unmet.found is None
                    if is_binding and unmet.name in self.paths and unmet.name not in known:
                        yield (name, unmet.name) if image is self.good else (unmet.name, name)

    @property
    def _has_one_layout(self) -> bool:
        """Whether both images keep their packages in the same folders."""
        return all(good == bad for good, bad in self.roots)

    def _owner(self, pair: PathPair, root: PathPair) -> str:
        """Name the distribution that lists a file, or else the one that lists a package around
        it.
        """
        for image, path, site in ((self.bad, pair[1], root[1]), (self.good, pair[0], root[0])):
            if found := image.recorded.get(path):
                return found[0].name
            if not image.files.entry(path):
                continue
            while (path := posixpath.dirname(path)).startswith(f"{site}/"):
                if found := image.recorded.get(f"{path}/__init__.py"):
                    return found[0].name
                if owners := [d.name for d in image.distributions.values() if d.info == path]:
                    return owners[0]
        return ""


def _folder(image: ImageContents, package: str) -> str:
    """Return the real path of a top-level package or module, or "" if the image lacks it."""
    path = package and (image.python.locate(package) or image.python.locate(f"{package}.py"))
    return real_path(image.files, path) if path else ""
