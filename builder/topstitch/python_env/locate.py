"""Find the copy of a package that the image's interpreter imports."""

import posixpath
from dataclasses import dataclass
from functools import cache, cached_property

from topstitch.errors import InputError
from topstitch.files.view import FileView, Kind, kind_at, real_path
from topstitch.oci.config import Config
from topstitch.python_env.interpreter import (
    Interpreter,
    find_interpreter,
    search_path,
    versions_under,
)

SITE_FOLDER_NAMES = ("site-packages", "dist-packages")


@dataclass(frozen=True)
class LivePackage:
    path: str  # Its folder, or its file if it is a single module.
    others: tuple[str, ...]  # Copies that are not imported, as far as the layers were read.


class PythonEnvironment:
    def __init__(self, files: FileView, config: Config, chosen_python: str | None):
        self._files = files
        self._config = config
        self._chosen = chosen_python
        self.package = cache(self._package)

    @cached_property
    def interpreter(self) -> Interpreter | None:
        return find_interpreter(self._files, self._config, self._chosen)

    def locate(self, relative: str) -> str | None:
        """Where a path that starts with a package or module lies; it need not exist there."""
        top, slash, rest = relative.partition("/")
        package = self.package(top)
        return package.path + slash + rest if package else None

    def _package(self, top: str) -> LivePackage | None:
        for horizon in self._files.horizons():
            if path := self._settled_early(horizon, top):
                return _with_others(horizon, top, path)
        if self.interpreter:
            folders = [*self._python_path(), *self.interpreter.site_folders]
            path = next(filter(None, (_copy_in(self._files, each, top) for each in folders)), None)
            return _with_others(self._files, top, path) if path else None
        installed = [
            path
            for path in _copies(self._files, top)
            if posixpath.basename(posixpath.dirname(path)) in SITE_FOLDER_NAMES
        ]
        if len(installed) > 1:
            raise InputError(
                f"no Python is on the image's PATH, and {top} is in {' and '.join(installed)}",
                "Set `python` in the recipe to the interpreter that the server runs.",
            )
        return _with_others(self._files, top, installed[0]) if installed else None

    def _python_path(self) -> list[str]:
        folders = filter(None, self._config.env.get("PYTHONPATH", "").split(":"))
        return [posixpath.join(self._config.workdir, folder) for folder in folders]

    def _settled_early(self, horizon: FileView, top: str) -> str | None:
        """The copy in the environment that the config puts first, if nothing can outrank it."""
        first = posixpath.dirname(self._chosen) if self._chosen else search_path(self._config)[0]
        prefix = posixpath.dirname(first)
        versions = versions_under(horizon, prefix)
        if self._python_path() or len(versions) != 1:
            return None
        return _copy_in(horizon, f"{prefix}/lib/python{versions[0]}/site-packages", top)


def _copy_in(files: FileView, folder: str, top: str) -> str | None:
    path = posixpath.join(folder, top)
    marker = path if top.endswith(".py") else f"{path}/__init__.py"
    return real_path(files, path) if kind_at(files, marker) is Kind.FILE else None


def _copies(files: FileView, top: str) -> list[str]:
    found = (_copy_in(files, posixpath.dirname(path), top) for path in files.find(top))
    return sorted(set(filter(None, found)))


def _with_others(files: FileView, top: str, path: str) -> LivePackage:
    return LivePackage(path, tuple(other for other in _copies(files, top) if other != path))
