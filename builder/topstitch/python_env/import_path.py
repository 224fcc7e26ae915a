"""Python's import rules, followed over an image's files."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from topstitch.files.view import FileView, Kind, kind_at, read_file, real_path
from topstitch.python_env.interpreter import Interpreter
from topstitch.python_env.launch import Launch
from topstitch.python_env.site_hooks import SiteHooks, read_hooks


@dataclass(frozen=True)
class ImportLocation:
    """Where Python finds a path that starts with a package or module."""

    path: str  # Where the path that was asked for lies, or would lie.
    is_regular: bool  # False in a namespace package, which any plain folder is.


@dataclass(frozen=True)
class ImportPath:
    """An interpreter's sys.path and import hooks, over an image's files."""

    files: FileView
    hooks: SiteHooks  # With the whole of sys.path as its folders.

    @classmethod
    def of(
        cls,
        files: FileView,
        leading: Sequence[str],
        sites: Sequence[str],
        editable_only: bool = False,
    ) -> Self:
        """Build the path from the `leading` folders, then each site folder and its .pth files."""
        merged = SiteHooks(list(leading))
        for site in dict.fromkeys(real_path(files, site) for site in sites):
            hooks = read_hooks(files, site, editable_only)
            merged.folders += [site, *hooks.folders]
            merged.early, merged.late = hooks.early | merged.early, hooks.late | merged.late
        return cls(files, merged)

    def find(self, relative: str) -> ImportLocation | None:
        """Locate a path such as "vllm/config.py" as Python's import system would.

        It goes down through namespace packages until a regular package or a module decides.
        """
        parts = relative.split("/")
        folders, namespace = self.hooks.folders, None
        for depth, part in enumerate(parts, 1):
            dotted = ".".join(parts[:depth]).removesuffix(".py")
            name = part.removesuffix(".py")
            places, folders = self._places(folders, name, dotted)
            if found := self._package_or_module(places):
                place, is_folder = found
                if is_folder != (name == part):
                    return None  # A module hides the package that was asked for, or the reverse.
                return self._found(place, parts[depth:] if is_folder else [], True)
            if folders and name == part:
                rest = parts[depth:]
                holders = (f for f in folders if kind_at(self.files, posixpath.join(f, *rest)))
                namespace = self._found(next(holders, folders[0]), rest, False)
            elif not any(key.startswith(f"{dotted}.") for key in self.hooks.late):
                break
        return namespace

    def _places(self, parents: list[str], name: str, dotted: str) -> tuple[list[str], list[str]]:
        """Where Python looks for a name, in order, and the folders of its namespace package."""
        places = [posixpath.join(parent, name) for parent in parents]
        folders = [place for place in places if kind_at(self.files, place) is Kind.FOLDER]
        if dotted in self.hooks.early:
            places.insert(0, self.hooks.early[dotted])
        if dotted in self.hooks.late and not folders:
            places.append(late := self.hooks.late[dotted])
            folders = [late] if kind_at(self.files, late) is Kind.FOLDER else []
        return places, folders

    def _package_or_module(self, places: Sequence[str]) -> tuple[str, bool] | None:
        """The first regular package or module at these places, and whether it is a package."""
        for place in places:
            if is_package(self.files, place):
                return place, True
            if kind_at(self.files, f"{place}.py") is Kind.FILE:
                return f"{place}.py", False
        return None

    def _found(self, place: str, rest: Sequence[str], is_regular: bool) -> ImportLocation:
        """Make the location for a path below a found package, with links resolved."""
        return ImportLocation(posixpath.join(real_path(self.files, place), *rest), is_regular)


def is_package(files: FileView, folder: str) -> bool:
    """Whether a folder has an `__init__.py` or `__init__.pyc`."""
    return any(kind_at(files, f"{folder}/__init__{end}") is Kind.FILE for end in (".py", ".pyc"))


def import_path(files: FileView, launch: Launch, interpreter: Interpreter) -> ImportPath:
    """Work out an interpreter's sys.path and import hooks for this launch."""
    leading = [*launch.leading_folders, *interpreter.stdlib]
    return ImportPath.of(files, leading, site_folders(files, launch, interpreter))


def site_folders(files: FileView, launch: Launch, interpreter: Interpreter) -> list[str]:
    """An interpreter's site folders, in the order that Python searches. Some may not exist."""
    user = []
    if interpreter.has_user_site and launch.allows_user_site:
        base = launch.env.get("PYTHONUSERBASE") or f"{_home(files, launch)}/.local"
        user = [launch.absolute(f"{base}/lib/python{interpreter.version}/site-packages")]
    shared = interpreter.shared_sites
    if interpreter.home == "/usr" and is_debian(files):
        shared = tuple(site for site in shared if site.endswith("/dist-packages"))
    return [*interpreter.own_sites, *user, *shared]


def is_debian(files: FileView) -> bool:
    return kind_at(files, "/etc/debian_version") is Kind.FILE


def _home(files: FileView, launch: Launch) -> str:
    """The user's home folder. Without HOME, the runtime takes it from /etc/passwd."""
    if home := launch.env.get("HOME"):
        return home
    for line in (read_file(files, "/etc/passwd") or b"").decode(errors="replace").splitlines():
        fields = line.split(":")
        if len(fields) > 5 and (launch.user or "0") in (fields[0], fields[2]):
            return fields[5]
    return "/root" if launch.is_root else ""
