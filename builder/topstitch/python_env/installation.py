"""Install and remove distributions in an image's files, and change nothing else."""

import posixpath
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from topstitch.errors import InputError
from topstitch.files.changes import Overlay
from topstitch.files.view import FileView, kind_at, real_path
from topstitch.progress import Progress
from topstitch.python_env.distributions import Distribution, live_by_name, read_distributions
from topstitch.python_env.import_path import is_debian, site_folders
from topstitch.python_env.interpreter import Interpreter
from topstitch.python_env.launch import Launch
from topstitch.python_env.removal import remove_distribution
from topstitch.python_env.unpacking import unpack_wheel

# What careless wheels put straight into the site folder, where they overwrite each other's.
_STRAY_FILE = re.compile(
    r"(?i)(tests?|docs?|examples?|benchmarks?|scripts)/.*|(readme|licen[sc]e).*"
)


class Installation:
    """Installs and removes an interpreter's distributions, collecting the changes in `changed`."""

    def __init__(
        self, files: FileView, launch: Launch, interpreter: Interpreter, progress: Progress
    ):
        self.changed = Overlay(files)
        # From the import name of each installed top-level module to its file.
        self.modules: dict[str, str] = {}
        self._interpreter, self._progress = interpreter, progress
        searched = site_folders(files, launch, interpreter)
        self._sites = list(dict.fromkeys(real_path(files, site) for site in searched))
        self._site = real_path(files, _install_site(files, interpreter))
        self._added: set[Distribution] = set()
        # Pairs of names: a distribution that was removed, and one that it shared files with.
        self._overlapped: set[tuple[str, str]] = set()
        self._installed = {
            distribution: distribution.recorded(files)
            for distribution in read_distributions(files, self._sites)
        }

    @property
    def live(self) -> dict[str, Distribution]:
        """The distribution of each name that Python finds first."""
        return live_by_name(sorted(self._installed, key=lambda d: self._sites.index(d.site)))

    def uninstall(self, name: str) -> None:
        """Remove every copy of a distribution on sys.path, or Python would import the next one."""
        for distribution in [each for each in self._installed if each.name == name]:
            self._remove(distribution)

    def make_way_for(self, name: str) -> None:
        """Remove the old copies of a distribution that is about to be installed.

        A copy outside the environment that the new one will outrank, such as the system's, stays.
        """
        outranking = self._sites[: self._sites.index(self._site) + 1]
        for old in [each for each in self._installed if each.name == name]:
            if old.site in outranking or old.site.startswith(f"{self._interpreter.prefix}/lib"):
                self._remove(old)

    def install(self, name: str, file: Path, filename: str) -> None:
        """Unpack a wheel into the site folder, and check what it overwrites and what it holds."""
        written = unpack_wheel(self.changed, file, filename, self._interpreter, self._site)
        for other, recorded in self._installed.items():
            if other.name != name:
                self._check_overwriting(name, written, other, recorded or {})
        new = [
            distribution
            for distribution in read_distributions(self.changed, [self._site], name)
            if f"{distribution.info}/METADATA" in written
        ]
        if not new:
            raise InputError(f"{filename} does not hold {name}", "Build or download it again.")
        self._installed[new[0]] = written
        self._added.add(new[0])
        self.modules |= top_level_modules(written, self._site)

    def _remove(self, distribution: Distribution) -> None:
        """Remove a distribution's files, except those that another distribution also lists."""
        recorded = self._installed.pop(distribution)
        if recorded is None:
            raise InputError(
                f"{distribution.info} has no RECORD, so its files are unknown",
                "Remove it in a `run` step, with the tool that installed it.",
            )
        shared: Counter[str] = Counter()
        doomed = set(recorded)
        for other, theirs in self._installed.items():
            common = recorded.keys() & (theirs or {}).keys()
            # Shared files stay, unless the other is a version of this one, which is removed next.
            if theirs and other.name != distribution.name:
                doomed -= common
                if any(not self._is_stray_file(path) for path in common):
                    self._overlapped.add((distribution.name, other.name))
                shared[other.name] += sum(recorded[path] != theirs[path] for path in common)
        for name, count in (+shared).items():
            self._progress.warn(
                f"{distribution.name} and {name} wrote over {count} of each other's files, which "
                f"stay as they are; for a clean {name}, list it under uninstall and install too"
            )
        prefixes = [self._interpreter.prefix, distribution.site.rpartition("/lib")[0]]
        remove_distribution(self.changed, distribution, sorted(doomed), prefixes)

    def _is_stray_file(self, path: str) -> bool:
        """Whether a path is a stray file in the site folder, such as `tests/` or a README."""
        return bool(_STRAY_FILE.fullmatch(posixpath.relpath(path, self._site)))

    def _check_overwriting(
        self, name: str, written: Mapping[str, str], other: Distribution, theirs: Mapping[str, str]
    ) -> None:
        """Raise if a new wheel overwrites files of another distribution with different content.

        It only warns if the recipe installs both, or they overlapped in the image already: a
        project may split its files over wheels that overlap, and then needs them all.
        """
        differing = [
            path
            for path in sorted(written.keys() & theirs.keys())
            if written[path] != theirs[path] and not self._is_stray_file(path)
        ]
        if not differing:
            return
        if other not in self._added and (name, other.name) not in self._overlapped:
            raise InputError(
                f"{name} would overwrite {differing[0]}, "
                f"which belongs to {other.name} {other.version}",
                f"If {name} is to take its place, add {other.name} to `uninstall`. "
                "If both are needed, also list it under `install`, where the later one wins.",
            )
        self._progress.warn(
            f"{name} overwrites {len(differing)} file(s) of {other.name} {other.version}, "
            f"such as {differing[0]}; the later one wins, as with pip"
        )


def top_level_modules(paths: Iterable[str], site: str) -> dict[str, str]:
    """The top-level modules among a distribution's files, keyed by path from the site folder."""
    modules = {}
    for path in paths:
        relative = path.removeprefix(f"{site}/")
        module = re.fullmatch(r"(\w+)(/__init__)?\.py", relative)
        if module and not (_STRAY_FILE.match(relative) or module[1] in sys.stdlib_module_names):
            modules[relative] = path
    return modules


def _install_site(files: FileView, interpreter: Interpreter) -> str:
    """The site folder that new distributions are installed into."""
    lib = f"{interpreter.prefix}/lib/python{interpreter.version}"
    is_debians = not interpreter.own_sites and interpreter.home == "/usr"
    if is_debians and (is_debian(files) or kind_at(files, f"{lib}/dist-packages")):
        return f"{lib}/dist-packages"
    return f"{lib}/site-packages"
