"""The names by which a patch calls an image's paths."""

import posixpath
import re
from contextlib import suppress

from topstitch.authoring.snapshot import LiveFiles
from topstitch.errors import InputError
from topstitch.files.view import ancestors
from topstitch.python_env.locate import SITE_FOLDER_NAMES, package_view
from topstitch.python_env.removal import unlinked_parents


def patch_name(live: LiveFiles, path: str) -> str:
    """The name by which a patch should refer to a path of the image.

    If Python imports this copy of the file, the name starts at its package, and so stays valid in
    later releases. Otherwise it is the absolute path.
    """
    for folder in _import_folders(live, path):
        relative = path.removeprefix(f"{folder}/")
        if not re.fullmatch(r"\w+(\.py)?", relative.partition("/")[0]):
            continue
        with suppress(InputError):  # The image leaves open which Python it runs.
            located = live.locate(relative)
            if located and unlinked_parents(live.files, located) == path:
                return relative
    return path


def is_in_site_folder(path: str) -> bool:
    return any(part in SITE_FOLDER_NAMES for part in path.split("/")[:-1])


def _import_folders(live: LiveFiles, path: str) -> list[str]:
    """The folders around a path that may be on `sys.path`."""
    around = ancestors(path)
    if sites := [each for each in around if posixpath.basename(each) in SITE_FOLDER_NAMES]:
        return sites
    # Look for an editable install or a checkout, reading only the layers that hold it.
    files = live.files
    top_view = (
        package_view(files, path)
        if path.endswith(".py")
        else next((each for each in files.top_views() if each.entry(path)), files)
    )
    packages = (each for each in (*around, path) if top_view.entry(f"{each}/__init__.py"))
    return [posixpath.dirname(each).rstrip("/") for each in packages]
