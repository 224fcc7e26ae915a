"""Files of the project that a patch puts into an image or reads."""

import os
import stat
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, ValidationInfo

from topstitch.edits.add import LocalFile
from topstitch.errors import InputError, Place, did_you_mean
from topstitch.git import repository_root
from topstitch.recipe.fields import LocalPath

# Files to skip: they vary from machine to machine, and would change the image's digest.
_LITTER = ("__pycache__", ".git", ".DS_Store", "Thumbs.db", "*.swp", "*~")


def _project_around(patch_folder: Path) -> Path:
    """Find a patch's project folder: the Git work tree, or else the parent of `patches/`."""
    folder = patch_folder.resolve()
    if tree := repository_root(folder):
        return tree
    return folder.parent.parent if folder.parent.name == "patches" else folder.parent


def _inside_project(path: Path, info: ValidationInfo) -> Path:
    """Refuse a path outside the project's files, or inside `.git`.

    A patch from someone else must not be able to publish this machine's files.
    """
    project = _project_around((info.context or {})["folder"])
    real = path.resolve()
    if not real.is_relative_to(project) or ".git" in real.relative_to(project).parts:
        raise ValueError(f"{real} is outside the project's files in {project}; copy it in")
    if not (real.is_file() or real.is_dir()):
        raise ValueError(f"{path} is neither a file nor a folder")
    return path


def written_path(text: str) -> str:
    """Tidy a path from YAML: strip it, and turn backslashes into slashes."""
    return text.strip().replace("\\", "/")


def missing_path_hint(path: Path) -> str:
    """Suggest a similar name beside a missing path, or else say what paths are relative to."""
    siblings = os.listdir(path.parent) if os.path.isdir(path.parent) else []
    return did_you_mean(path.name, siblings) or "Paths are relative to the file that names them."


def _forward_slashes(value: object) -> object:
    """Turn a path's backslashes into slashes before it is validated."""
    return written_path(value) if isinstance(value, str) else value


ProjectPath = Annotated[
    LocalPath, AfterValidator(_inside_project), BeforeValidator(_forward_slashes)
]


def list_files(path: Path) -> tuple[LocalFile, ...]:
    """List the file itself, or every file below a folder. Symlinks in a folder stay symlinks."""
    try:
        files = tuple(_below(path, "")) if path.is_dir() else (_described(path, "", path.stat()),)
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", None, Place(path)) from None
    if not files:
        raise InputError("the folder holds no file to add", "Put one in it.", Place(path))
    return files


def _below(folder: Path, prefix: str) -> Iterator[LocalFile]:
    """Yield the files and links below a local folder, without caches and the like."""
    for path in sorted(folder.iterdir()):
        if any(fnmatchcase(path.name, pattern) for pattern in _LITTER):
            continue
        status = path.lstat()
        if stat.S_ISDIR(status.st_mode):
            yield from _below(path, f"{prefix}{path.name}/")
        elif stat.S_ISLNK(status.st_mode):
            yield LocalFile(path, prefix + path.name, link=os.readlink(path))
        else:
            yield _described(path, prefix + path.name, status)


def _described(path: Path, name: str, status: os.stat_result) -> LocalFile:
    """Describe a local file for `add`. Raise for a special file or a Git LFS pointer."""
    if not stat.S_ISREG(status.st_mode):
        raise InputError("only files, folders and links can be added", "Remove it.", Place(path))
    if status.st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
        raise InputError("this is a Git LFS pointer", "Run `git lfs pull`.", Place(path))
    return LocalFile(path, name, status.st_size, bool(status.st_mode & stat.S_IXUSR))
