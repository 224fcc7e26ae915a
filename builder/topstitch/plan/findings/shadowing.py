"""Find patched modules that Python never imports, because another of that name comes first."""

import posixpath
import sys
from collections.abc import Iterator

from topstitch.edits.outcome import Target
from topstitch.files.view import Kind, kind_at, real_path
from topstitch.plan.patching import PatchedImage
from topstitch.python_env.import_path import ImportPath, import_path
from topstitch.python_env.locate import SITE_FOLDER_NAMES, imported_in_its_place
from topstitch.results.findings import Finding, FindingKind, Severity


def shadowing_finding(patched: PatchedImage, target: Target) -> Finding | None:
    """A finding if Python imports something else in place of a patched file."""
    for severity, message in _shadowings(patched, target):
        return Finding(severity, FindingKind.SHADOWED, target.path, None, message)
    return None


def _shadowings(patched: PatchedImage, target: Target) -> Iterator[tuple[Severity, str]]:
    """A severity and a message for each way in which a patched file is shadowed."""
    python, path = patched.prepared.python, target.path
    is_by_path = target.name.startswith("/")
    if not is_by_path and (hidden := python.hidden_install(target.name.partition("/")[0])):
        yield Severity.ERROR, hidden
    if not path.endswith(".py"):
        return
    if rival := imported_in_its_place(patched.files, path):
        # A script is run by its path, whatever lies beside it.
        severity = Severity.WARNING if is_by_path and not _is_in_site(path) else Severity.ERROR
        yield severity, f"the patch has no effect: Python imports {rival} instead"
    if not is_by_path:
        return
    if patched.prepared.files.entry(path) is None and (rival := _earlier_entry(patched, path)):
        yield Severity.ERROR, f"the module is never imported: Python finds {rival} first"
    live = python.imported_instead(path)
    if live and not any(each.path.startswith(f"{live}/") for each in patched.targets):
        yield (
            Severity.WARNING,
            f"this is not in the copy that Python imports, which is {live}; "
            "to patch that one, start the path at the package's name",
        )
    elif not live and (rival := _earlier_module(patched, path)):
        yield Severity.ERROR, f"the module is never imported: Python finds {rival} first"


def _is_in_site(path: str) -> bool:
    """Whether a path lies in a site-packages or dist-packages folder."""
    return any(folder in SITE_FOLDER_NAMES for folder in path.split("/"))


def _earlier_module(patched: PatchedImage, path: str) -> str | None:
    """The module that shadows an existing top-level module, from earlier on sys.path.

    Only the folders that the image's config names can come earlier, so only they are searched.
    """
    launch, (folder, name) = patched.prepared.python.launch, posixpath.split(path)
    leading = launch.leading_folders
    if folder not in leading and posixpath.basename(folder) not in SITE_FOLDER_NAMES:
        return None
    earlier = leading[: leading.index(folder)] if folder in leading else leading
    return _first_of(patched, earlier, name.removesuffix(".py"), name)


def _earlier_entry(patched: PatchedImage, path: str) -> str | None:
    """The module or package that shadows a newly added file, from earlier on sys.path.

    All layers were read to see that the file is new, so all of sys.path is known.
    """
    files, python = patched.files, patched.prepared.python
    interpreter = python.interpreter
    if interpreter:
        folders = import_path(files, python.launch, interpreter).hooks.folders
    else:
        folders = [*python.launch.leading_folders, *filter(_is_site, _above(path))]
    folders = [real_path(files, folder) for folder in folders]
    site = max((each for each in folders if each in _above(path)), key=len, default=None)
    if site is None:
        return None
    relative = posixpath.relpath(path, site)
    top = relative.partition("/")[0].removesuffix(".py")
    if top in sys.builtin_module_names and not top.startswith("_") and "/" not in relative:
        return f"its built-in `{top}`"
    earlier = folders[: folders.index(site)]
    for library in interpreter.stdlib if interpreter else ():
        if real_path(files, library) in earlier:
            earlier.append(f"{library}/lib-dynload")
    return _first_of(patched, earlier, top, relative)


def _first_of(patched: PatchedImage, folders: list[str], top: str, relative: str) -> str | None:
    """The first module or package named `top` in these folders.

    None if a patch also writes the file `relative` in the folder where it is found.
    """
    files = patched.files
    for folder in folders:
        imports = ImportPath.of(files, [folder], [])
        found = [each for name in (top, f"{top}.py") if (each := imports.find(name))]
        rivals = [each.path for each in found if each.is_regular]
        rivals += [
            posixpath.join(folder, name)
            for name in files.names(folder)
            if name.startswith(f"{top}.") and name.endswith(".so")
            if kind_at(files, posixpath.join(folder, name)) is Kind.FILE
        ]
        if rivals:
            return None if posixpath.join(folder, relative) in files.changes else rivals[0]
    return None


def _above(path: str) -> list[str]:
    """The folders that contain a path, from the root down."""
    parts = path.split("/")
    return ["/".join(parts[:end]) or "/" for end in range(1, len(parts))]


def _is_site(folder: str) -> bool:
    """Whether a folder is named site-packages or dist-packages."""
    return posixpath.basename(folder) in SITE_FOLDER_NAMES
