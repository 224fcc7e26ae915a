"""Settle which copy of a package is live from an image's top layers alone.

Proof would take every layer, since any of them might hold a Python that comes first. So the config
says which environment comes first, and a copy in it counts unless the config gives reason to think
that another outranks it. The built-in test then asks the real interpreter.
"""

import posixpath
import re
import sys

from topstitch.files.view import FileView, kind_at
from topstitch.python_env.import_path import ImportPath, site_folders
from topstitch.python_env.interpreter import (
    Interpreter,
    find_interpreter,
    prefix_of,
    prefix_sites,
    script_interpreter,
    versions_under,
)
from topstitch.python_env.launch import Launch

_SYSTEM = ("", "/usr", "/usr/local")
# Toolkits that vendors put on PATH and PYTHONPATH ahead of their Python.
_TOOLKIT = re.compile(
    r"/(cuda|nvidia|nsight|tensorrt|oneapi|rocm|amdgpu|habanalabs|ascend|hpcx|(open|o)?mpi(ch)?|ucx"
    r"|ucc|efa|libfabric|llvm|cmake|gcc|\.?cargo|go|node)(?![a-z])|/sbin$",
    re.IGNORECASE,
)
_ENVIRONMENT = re.compile(
    r"env|conda|mamba|forge|python(?!api)|/py(?!thonapi)|torch|-packages|\.local"
)


def settled_early(top_view: FileView, launch: Launch, top: str) -> str | None:
    """The path of a top-level package or module, found from the top layers alone.

    None if they do not hold it, or if unread layers could plausibly hold one that comes first.
    """
    leading = launch.leading_folders
    for count, folder in enumerate(leading, 1):
        if path := _regular(ImportPath.of(top_view, leading[:count], []), top):
            return path
        if folder != "/" and not _is_toolkit(folder):
            return None
    if top.removesuffix(".py") in sys.stdlib_module_names:
        return None
    # An editable install removes the copy that would outrank it; a hand-made .pth file does not.
    sites = first_sites(top_view, launch)
    return _regular(ImportPath.of(top_view, leading, sites, editable_only=True), top)


def _regular(imports: ImportPath, top: str) -> str | None:
    """The path of a regular package or a module. None for a namespace package."""
    found = imports.find(top)
    return found.path if found and found.is_regular else None


def _is_toolkit(folder: str) -> bool:
    """Whether a folder belongs to a toolkit such as CUDA, and not to a Python environment."""
    return bool(_TOOLKIT.search(folder)) and not _ENVIRONMENT.search(folder)


def first_sites(top_view: FileView, launch: Launch) -> list[str]:
    """The site folders that come first on sys.path; empty if unread layers could change that."""
    places = _python_places(top_view, launch)
    first = next((place for place in places if _may_be_python(top_view, launch, place)), None)
    if first is None:
        return []
    prefix = prefix_of(first)
    seen = find_interpreter(top_view, launch)
    if seen and not _agrees(seen, prefix):
        if seen.path in places[: places.index(first)]:
            return []
        seen = None
    if seen and seen.own_sites:
        return list(seen.own_sites)
    version = _only_version(top_view, first, seen)
    if version is None or _user_site_may_win(top_view, launch, prefix, version):
        return []
    if prefix not in _SYSTEM:
        return list(prefix_sites(prefix, version))
    return _system_sites(top_view, launch, prefix, version, seen)


def _python_places(top_view: FileView, launch: Launch) -> list[str]:
    """The paths at which the server's Python is looked for; empty if its name is not known yet."""
    named = launch.python or script_interpreter(top_view, launch)
    program = launch.program or ""
    if not named and "/" in program and kind_at(top_view, launch.absolute(program)) is None:
        return []  # Its `#!` line may name any Python.
    return launch.places_of(named or "python3")


def _only_version(top_view: FileView, python: str, seen: Interpreter | None) -> str | None:
    """The version of the Python at a path, or None if the top layers leave it open."""
    if stated := re.search(r"3\.\d+t?$", python):
        return stated[0]
    prefix = prefix_of(python)
    # A venv's link may be in view while the pyvenv.cfg that makes it a venv is not.
    if seen and (seen.home == prefix or prefix in _SYSTEM):
        return seen.version
    versions = versions_under(top_view, "/usr/local" if prefix in _SYSTEM else prefix)
    return versions[0] if len(versions) == 1 else None


def _system_sites(
    top_view: FileView, launch: Launch, prefix: str, version: str, seen: Interpreter | None
) -> list[str]:
    """The site folders of Debian's Python or of one built in /usr/local; empty if it is unclear."""
    debian = f"/usr/local/lib/python{version}/dist-packages"
    built = list(prefix_sites("/usr/local", version))
    if seen:
        return [debian] if seen.home == "/usr" else built
    if prefix != "/usr/local":
        return [debian]
    if _is_official_python_image(launch) or kind_at(top_view, debian) is None:
        return built
    return [] if any(kind_at(top_view, site) for site in built) else [debian]


def _agrees(seen: Interpreter, prefix: str) -> bool:
    """Whether an interpreter lies under `prefix`. The system's prefixes count as one."""
    place = prefix_of(seen.path)
    return place == prefix or (place in _SYSTEM and prefix in _SYSTEM)


def _may_be_python(top_view: FileView, launch: Launch, place: str) -> bool:
    """Whether Python is at this path, or may be there in a layer that was not read."""
    folder = posixpath.dirname(place)
    if top_view.entry(place):
        return True
    # NGC starts PATH with dist-packages/torch_tensorrt/bin: a package's tools, and no Python.
    if _is_toolkit(folder) or re.search(r"/(site|dist)-packages/", folder):
        return False
    venv = launch.env.get("VIRTUAL_ENV", "").rstrip("/")
    if venv and f"{venv}/bin" in launch.search_path:
        return prefix_of(place) in (venv, *_SYSTEM) or bool(_ENVIRONMENT.search(folder))
    return True


def _user_site_may_win(top_view: FileView, launch: Launch, prefix: str, version: str) -> bool:
    """Whether the user's site folder may be in use, and so outrank the interpreter's own."""
    is_venv = prefix == launch.env.get("VIRTUAL_ENV", "-").rstrip("/") or "venv" in prefix
    if is_venv or not launch.allows_user_site:
        return False
    is_in_use = {"PYTHONUSERBASE", "PIP_USER"} & set(launch.env) or any(
        folder.endswith("/.local/bin") for folder in launch.search_path
    )
    plain = Interpreter("", version, prefix, prefix, (), has_user_site=True)
    is_seen = any(kind_at(top_view, site) for site in site_folders(top_view, launch, plain))
    return bool(is_in_use) or is_seen or not launch.is_root


def _is_official_python_image(launch: Launch) -> bool:
    """Whether this is Docker's `python` image, where /usr/local's Python precedes Debian's."""
    return launch.env.get("PYTHON_VERSION", "").count(".") > 1 or (
        launch.search_path[:2] == ["/usr/local/bin", "/usr/local/sbin"]
    )
