"""Which Python an image runs, and the folders that it imports from."""

import posixpath
import re
from dataclasses import dataclass

from topstitch.errors import InputError
from topstitch.files.view import FileView, Kind, kind_at, read_file, real_path
from topstitch.oci.config import Config

_DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PYTHON_NAME = re.compile(r"python(3(\.\d+t?)?)?")
_VERSIONED = re.compile(r"python(3\.\d+t?)")


@dataclass(frozen=True)
class Interpreter:
    path: str
    version: str  # Such as "3.12".
    site_folders: tuple[str, ...]


def search_path(config: Config) -> list[str]:
    folders = config.env.get("PATH", _DEFAULT_PATH).split(":")
    return [posixpath.normpath(folder) for folder in folders if folder.startswith("/")]


def python_command(config: Config, chosen: str | None) -> str:
    """The name by which the image's server starts Python."""
    started = config.command[0] if config.command else ""
    return chosen or (started if PYTHON_NAME.fullmatch(posixpath.basename(started)) else "python3")


def find_interpreter(files: FileView, config: Config, chosen: str | None) -> Interpreter | None:
    command = python_command(config, chosen)
    names = [command, "python"] if command == "python3" else [command]
    for folder in search_path(config):
        for path in (posixpath.join(folder, name) for name in names):
            if kind_at(files, path) is Kind.FILE:
                return _describe(files, path)
    if chosen:
        raise InputError(f"the image has no {chosen}", "Correct `python` in the recipe.")
    return None


def versions_under(files: FileView, prefix: str) -> list[str]:
    names = files.names(real_path(files, f"{prefix}/lib"))
    return [match[1] for name in names if (match := _VERSIONED.fullmatch(name))]


def _describe(files: FileView, path: str) -> Interpreter:
    binary = real_path(files, path)
    venv, home = (posixpath.dirname(posixpath.dirname(program)) for program in (path, binary))
    settings = read_file(files, f"{venv}/pyvenv.cfg")
    named = _VERSIONED.fullmatch(posixpath.basename(binary))
    versions = [named[1]] if named else versions_under(files, home if settings is None else venv)
    version = versions[-1] if versions else "3"
    system = [f"{home}/{lib}/python{version}/site-packages" for lib in ("lib64", "lib")]
    if home == "/usr":
        debian = [f"/usr/local/lib/python{version}/dist-packages", "/usr/lib/python3/dist-packages"]
        system = debian + system
    if settings is None:
        return Interpreter(path, version, tuple(system))
    own = [f"{venv}/{lib}/python{version}/site-packages" for lib in ("lib64", "lib")]
    shares = re.search(rb"(?im)^include-system-site-packages\s*=\s*true", settings)
    return Interpreter(path, version, tuple(own + system if shares else own))


def searches_workdir(config: Config) -> bool:
    """`python -m` and `python -c` import from the working folder first; a script does not."""
    command = config.command
    is_python = bool(command) and PYTHON_NAME.fullmatch(posixpath.basename(command[0]))
    options = [word for word in command[1:] if word not in ("-u", "-B", "-O", "-OO")]
    return bool(is_python) and options[:1] in (["-m"], ["-c"])
