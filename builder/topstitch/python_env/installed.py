"""The versions of the distributions that an image's Python has."""

import posixpath

from packaging.utils import canonicalize_name

from topstitch.files.view import FileView
from topstitch.python_env.distributions import Distribution, live_by_name, read_distributions
from topstitch.python_env.import_path import site_folders
from topstitch.python_env.locate import SITE_FOLDER_NAMES, PythonEnvironment


def module_name(distribution: str) -> str:
    """The package that a distribution of this name usually holds."""
    return canonicalize_name(distribution).replace("-", "_")


def installed_version(files: FileView, python: PythonEnvironment, name: str) -> str | None:
    """The installed version of a distribution, or None if the image lacks it.

    It looks beside the package of that name first, which needs no further layer.
    """
    name = canonicalize_name(name)
    if package := python.package(module_name(name)):
        beside = read_distributions(package.seen_in, [posixpath.dirname(package.path)], name)
        versions = {each.version for each in beside if each.name == name}
        if len(versions) == 1:
            return versions.pop()
    return installed_versions(files, python).get(name)


def installed_versions(files: FileView, python: PythonEnvironment) -> dict[str, str]:
    """Each distribution's version, by normalised name. This may read every layer."""
    return {name: each.version for name, each in installed_distributions(files, python).items()}


def installed_distributions(files: FileView, python: PythonEnvironment) -> dict[str, Distribution]:
    """The distributions that Python finds first, by normalised name."""
    if python.interpreter:
        sites = site_folders(files, python.launch, python.interpreter)
    else:  # An entrypoint script may find it. Packages are then located the same way.
        sites = sorted(folder for name in SITE_FOLDER_NAMES for folder in files.find(name))
    return live_by_name(read_distributions(files, sites))
