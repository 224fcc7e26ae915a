"""Find the copy of a package that the image's interpreter imports."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

from topstitch.errors import InputError
from topstitch.files.view import FileView, Kind, ancestors, kind_at, real_path
from topstitch.oci.config import Config
from topstitch.python_env.early import settled_early
from topstitch.python_env.import_path import ImportPath, import_path, is_package
from topstitch.python_env.interpreter import (
    Interpreter,
    find_interpreter,
    interpreter_at,
    script_interpreter,
)
from topstitch.python_env.launch import read_launch

SITE_FOLDER_NAMES = ("site-packages", "dist-packages")
NAME_THE_PYTHON = "Set `python` in the recipe to the interpreter that the server runs."


@dataclass(frozen=True)
class LivePackage:
    """The copy of a top-level package or module that the image's Python imports."""

    path: str  # Its folder, or its file if it is a single module.
    python: str  # The command for the interpreter that imports it.
    seen_in: FileView  # The layers that were read to find it.
    # For a namespace package, whose parts may lie in several folders.
    imports: ImportPath | None = None

    @property
    def others(self) -> tuple[str, ...]:
        """Copies that are not imported, as far as the layers were read."""
        copies = _copies(self.seen_in, posixpath.basename(self.path))
        return tuple(path for path in copies if path != self.path and not _is_vendored(path))


class PythonEnvironment:
    """Finds an image's interpreter and the packages it imports, reading as few layers as it can."""

    def __init__(self, files: FileView, config: Config, chosen_python: str | None):
        self._files = files
        self._chosen = chosen_python
        self.config = config
        self.launch = read_launch(config, chosen_python)
        self.package = cache(self._package)

    @cached_property
    def interpreter(self) -> Interpreter | None:
        """The interpreter that the image starts. Finding it may read every layer."""
        found = find_interpreter(self._files, self.launch)
        if found is None and self._chosen:
            raise InputError(f"the image has no {self._chosen}", "Correct `python` in the recipe.")
        return found or self.inactive_venv

    @cached_property
    def inactive_venv(self) -> Interpreter | None:
        """A venv that VIRTUAL_ENV names but PATH does not; an entrypoint may activate it."""
        venv = self.launch.env.get("VIRTUAL_ENV", "").rstrip("/")
        if not venv or self.launch.python or f"{venv}/bin" in self.launch.search_path:
            return None
        return interpreter_at(self._files, self.launch.absolute(f"{venv}/bin/python"))

    def locate(self, relative: str) -> str | None:
        """Where a path that starts with a package or module lies; it need not exist there."""
        top, slash, rest = relative.partition("/")
        package = self.package(top)
        if package and package.imports:
            found = package.imports.find(relative)
            return found.path if found else None
        return package.path + slash + rest if package else None

    def imported_instead(self, path: str) -> str | None:
        """The copy that Python imports instead of this module, if its layers show one."""
        top_view = package_view(self._files, path)
        root = None
        for folder in reversed(ancestors(path)):
            if not is_package(top_view, folder):
                break
            root = folder
        if root is None or _is_vendored(root):
            return None
        live = settled_early(top_view, self.launch, posixpath.basename(root))
        return None if live == root else live

    def hidden_install(self, top: str) -> str | None:
        """An error message if a plain folder on sys.path hides an editable install of its name."""
        package = self.package(top)
        real = package.imports.hooks.late.get(top) if package and package.imports else None
        if not (package and real and is_package(self._files, real)):
            return None
        return (
            f"the folder {package.path}, which is no package, hides the installed `{top}` at "
            f"{real}; start Python in another folder with `config.workdir`"
        )

    def _command(self, files: FileView) -> str:
        """Return the Python command that starts the server, or else `python3`."""
        return self.launch.python or script_interpreter(files, self.launch) or "python3"

    @cached_property
    def _import_paths(self) -> list[tuple[Interpreter, ImportPath]]:
        """The server's interpreter and any inactive venv, each with its sys.path."""
        pythons = dict.fromkeys(filter(None, [self.interpreter, self.inactive_venv]))
        return [(python, import_path(self._files, self.launch, python)) for python in pythons]

    def _package(self, top: str) -> LivePackage | None:
        """Find the imported copy of a top-level package, from the top layers alone if possible."""
        for top_view in partial_views(self._files):
            if path := settled_early(top_view, self.launch, top):
                return LivePackage(path, self._command(top_view), top_view)
        for python, imports in self._import_paths:
            if found := imports.find(top):
                portions = None if found.is_regular else imports
                return LivePackage(found.path, python.path, self._files, portions)
        if self._chosen:
            return None
        if not self.interpreter and (path := settled_early(self._files, self.launch, top)):
            return LivePackage(path, self._command(self._files), self._files)
        return self._only_installed_copy(top)

    def _only_installed_copy(self, top: str) -> LivePackage | None:
        """Fall back on the only copy in any site folder, for an image with no Python on its PATH.

        Raises if there are several copies, or if the image's Python imports none of them.
        """
        installed = [
            path
            for path in _copies(self._files, top)
            if posixpath.basename(posixpath.dirname(path)) in SITE_FOLDER_NAMES
        ]
        if not installed:
            return None
        if len(installed) == 1 and not self.interpreter:
            return LivePackage(installed[0], self._command(self._files), self._files)
        reason = (
            f"{self.interpreter.path} does not import {top}"
            if self.interpreter
            else "no Python is on the image's PATH"
        )
        raise InputError(f"{reason}, and {top} is in {' and '.join(installed)}", NAME_THE_PYTHON)


def partial_views(files: FileView) -> Iterator[FileView]:
    """All the top views but the last, which is the whole image."""
    return (top_view for top_view, _ in pairwise(files.top_views()))


def package_view(files: FileView, path: str) -> FileView:
    """The fewest top layers that hold both a module and the `__init__.py` beside it."""
    markers = (path, posixpath.join(posixpath.dirname(path), "__init__.py"))
    return next((each for each in files.top_views() if all(map(each.entry, markers))), files)


def imported_in_its_place(files: FileView, path: str) -> str | None:
    """The package or compiled module that shadows a source file, in that file's layers."""
    if not (path.endswith(".py") and files.entry(path)):
        return None
    top_view, stem = package_view(files, path), path.removesuffix(".py")
    if is_package(top_view, stem):
        return stem
    folder = posixpath.dirname(path)
    compiled = re.compile(rf"{re.escape(stem)}(\.abi3|\.cpython-[\w-]+)?\.so")
    beside = (posixpath.join(folder, name) for name in top_view.names(folder))
    return next(filter(compiled.fullmatch, beside), None)


def _copies(files: FileView, top: str) -> list[str]:
    """The real paths of all packages or modules of this name, anywhere in the files."""

    def is_copy(path: str) -> bool:
        """Whether a path is a copy of the top-level module or package."""
        return kind_at(files, path) is Kind.FILE if top.endswith(".py") else is_package(files, path)

    return sorted({real_path(files, path) for path in files.find(top) if is_copy(path)})


def _is_vendored(path: str) -> bool:
    """Whether a path is a copy that is vendored inside another installed package."""
    return any(folder in SITE_FOLDER_NAMES for folder in path.split("/")[:-2])
