"""Find who else relies on a patch."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from topstitch.errors import InputError
from topstitch.recipe.yaml_document import LARGEST_FILE, read_document


@dataclass(frozen=True)
class _User:
    """A YAML file that may be a recipe or a patch."""

    file: Path
    paths: tuple[Path, ...] = ()
    unparsed: bytes = b""  # A recipe that is broken today still needs its patches tomorrow.

    def names(self, patch: Path) -> bool:
        is_named = any(path.is_relative_to(patch) for path in self.paths)
        return is_named or os.fsencode(patch.name) in self.unparsed


def other_users(patch: Path, recipe: Path) -> list[Path]:
    return users_of([patch], recipe, [recipe])[patch]


def users_of(
    patches: Iterable[Path], recipe: Path, apart_from: Iterable[Path]
) -> dict[Path, list[Path]]:
    """For each patch, the YAML files of the recipe's project that name it or a file in it.

    A patch outside the project has users that cannot be seen: its folder stands for them.
    """
    recipe, known = recipe.resolve(), {file.resolve() for file in apart_from}

    @cache
    def users_in(project: Path) -> list[_User]:
        return [_read(file) for file in _yaml_files(project) if file.resolve() not in known]

    def files_naming(patch: Path) -> list[Path]:
        home = _repository_of(patch)
        if home and home != _repository_of(recipe):
            return [home]
        project = home or Path(os.path.commonpath([patch.parent, recipe.parent]))
        if not home and project == project.parent:
            return [patch.parent]
        users = (user for user in users_in(project) if not user.file.is_relative_to(patch))
        return [user.file for user in users if user.names(patch)]

    return {patch: files_naming(patch.resolve()) for patch in patches}


def _repository_of(path: Path) -> Path | None:
    return next((folder for folder in path.parents if (folder / ".git").exists()), None)


def _yaml_files(project: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(project):
        subfolders[:] = sorted(name for name in subfolders if name not in (".git", ".topstitch"))
        if "pyvenv.cfg" in names:
            subfolders.clear()
        files = (Path(folder, name) for name in sorted(names) if name.endswith((".yaml", ".yml")))
        yield from (file for file in files if os.path.isfile(file))


def _read(file: Path) -> _User:
    if not os.access(file, os.R_OK) or file.stat().st_size > LARGEST_FILE:
        return _User(file)
    letters = file.read_bytes().replace(b"\0", b"")  # So that UTF-16 is searched too.
    # Parsing is slow, and most YAML in a large repository is neither recipe nor patch.
    if b"patches" not in letters and b"edits" not in letters:
        return _User(file)
    try:
        data = read_document(file).data
    except InputError:
        return _User(file, unparsed=letters)
    values = (
        [data.get("patches"), data.get("edits"), data.get("reproducer")]
        if isinstance(data, dict)
        else []
    )
    paths = (file.parent / text.strip().replace("\\", "/") for text in _texts(values))
    return _User(file, tuple(path.resolve() for path in paths if os.path.exists(path)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
