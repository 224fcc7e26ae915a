"""Which Python an image runs, and where that Python keeps its packages."""

import posixpath
import re
from dataclasses import dataclass

from topstitch.files.view import FileView, Kind, kind_at, read_file, real_path
from topstitch.oci.config import Config
from topstitch.python_env.launch import PYTHON_NAME, Launch, read_launch
from topstitch.syntax.shell_words import shebang_words

_VERSIONED = re.compile(r"python(3\.\d+t?)")
# Larger programs are not scripts, and reading one could mean fetching its layer again.
_LARGEST_SCRIPT = 8 << 10


@dataclass(frozen=True)
class Interpreter:
    """A Python installation or venv in an image, with its site folders."""

    path: str
    version: str  # Such as "3.12", or "3.13t" for a free-threaded build.
    prefix: str  # Where an installer puts scripts and data.
    home: str  # The prefix of the base installation. For a venv it differs from `prefix`.
    own_sites: tuple[str, ...]
    shared_sites: tuple[str, ...] = ()  # The site folders after the user's.
    has_user_site: bool = False

    @property
    def stdlib(self) -> list[str]:
        """The folders in which its standard library may lie."""
        return [f"{self.home}/{lib}/python{self.version}" for lib in ("lib", "lib64")]


def python_command(config: Config, chosen: str | None) -> str:
    """The name by which the image's server starts Python."""
    return read_launch(config, chosen).python or "python3"


def find_interpreter(files: FileView, launch: Launch) -> Interpreter | None:
    """The interpreter that the image's command names, or else the first Python on its PATH."""
    named = launch.python or script_interpreter(files, launch)
    for command in [named] if named else ["python3", "python"]:
        for path in launch.places_of(command):
            if interpreter := interpreter_at(files, path):
                return interpreter
    return None


def script_interpreter(files: FileView, launch: Launch) -> str | None:
    """The Python in the `#!` line of the program that the image starts."""
    for path in launch.places_of(launch.program) if launch.program else ():
        entry = files.entry(real_path(files, path))
        if entry and entry.kind is Kind.FILE:
            script = read_file(files, path) if entry.size <= _LARGEST_SCRIPT else None
            words = shebang_words((script or b"").decode(errors="replace"))
            return next((w for w in words if PYTHON_NAME.fullmatch(posixpath.basename(w))), None)
    return None


def interpreter_at(files: FileView, path: str) -> Interpreter | None:
    """Describe the Python at a path, with its venv if it has one. None if there is no file."""
    if kind_at(files, path) is not Kind.FILE:
        return None
    binary = real_path(files, path)
    venv, home = prefix_of(path), prefix_of(binary)
    settings = _venv_settings(files, venv)
    if settings and prefix_of(binary) == real_path(files, venv or "/") and "home" in settings:
        home = posixpath.dirname(settings["home"].rstrip("/"))  # The venv holds a copy.
    version = _version(files, binary, home if settings is None else venv, settings or {})
    system = system_sites(home, version)
    if settings is None:
        prefix = "/usr/local" if home == "/usr" else home
        return Interpreter(path, version, prefix, home, (), system, has_user_site=True)
    shares = settings.get("include-system-site-packages", "true").lower() == "true"
    own = prefix_sites(venv, version)
    return Interpreter(path, version, venv, home, own, system if shares else (), shares)


def prefix_of(program: str) -> str:
    """The prefix of a program: "/opt/venv" for "/opt/venv/bin/python"."""
    return posixpath.dirname(posixpath.dirname(program)).rstrip("/")


def prefix_sites(prefix: str, version: str) -> tuple[str, ...]:
    """Return the site-packages folders below a prefix, for lib64 and lib."""
    return tuple(f"{prefix}/{lib}/python{version}/site-packages" for lib in ("lib64", "lib"))


def system_sites(home: str, version: str) -> tuple[str, ...]:
    """The site folders of a prefix. For /usr, both Debian's and Red Hat's are listed."""
    if home != "/usr":
        return prefix_sites(home, version)
    return (
        f"/usr/local/lib/python{version}/dist-packages",
        "/usr/lib/python3/dist-packages",
        *prefix_sites("/usr/local", version),
        *prefix_sites("/usr", version),
    )


def versions_under(files: FileView, prefix: str) -> list[str]:
    """Python versions, oldest first. Links are skipped: conda links python3.1 to python3.12."""
    versions = {
        match[1]
        for lib in (real_path(files, f"{prefix}/{name}") for name in ("lib", "lib64"))
        for match in map(_VERSIONED.fullmatch, files.names(lib))
        if match and (entry := files.entry(f"{lib}/{match[0]}")) and entry.kind is Kind.FOLDER
    }
    return sorted(versions, key=lambda version: (int(version[2:].rstrip("t")), version))


def _venv_settings(files: FileView, prefix: str) -> dict[str, str] | None:
    """Parse the pyvenv.cfg in a prefix, or return None if it is no venv."""
    text = read_file(files, f"{prefix}/pyvenv.cfg")
    if text is None:
        return None
    pairs = (line.partition("=") for line in text.decode(errors="replace").splitlines())
    return {key.strip().lower(): value.strip() for key, _, value in pairs}


def _version(files: FileView, binary: str, prefix: str, settings: dict[str, str]) -> str:
    """An interpreter's version, from its file name, its pyvenv.cfg or its `lib` folder."""
    if named := _VERSIONED.fullmatch(posixpath.basename(binary)):
        return named[1]
    versions = versions_under(files, prefix)
    stated = re.match(r"3\.\d+", settings.get("version") or settings.get("version_info") or "")
    if stated and f"{stated[0]}t" not in versions:
        return stated[0]
    return versions[-1] if versions else "3"
