"""Find who else relies on a patch."""

import os
from collections.abc import Iterator
from pathlib import Path

from topstitch.errors import InputError
from topstitch.recipe.yaml_document import LARGEST_FILE, read_document


def other_users(patch: Path, recipe: Path) -> list[Path]:
    """The project's YAML files, apart from `recipe`, that name the patch or a file in it.

    A patch in another repository has users that cannot be seen: that repository stands for them.
    """
    patch, recipe = patch.resolve(), recipe.resolve()
    home = _repository_of(patch)
    if home and home != _repository_of(recipe):
        return [home]
    project = home or Path(os.path.commonpath([patch.parent, recipe.parent]))
    return [
        file
        for file in _yaml_files(project)
        if file.resolve() != recipe and not file.is_relative_to(patch) and _names(file, patch)
    ]


def _repository_of(path: Path) -> Path | None:
    return next((folder for folder in path.parents if (folder / ".git").exists()), None)


def _yaml_files(project: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(project):
        subfolders[:] = sorted(name for name in subfolders if name not in (".git", ".topstitch"))
        if "pyvenv.cfg" in names:
            subfolders.clear()
        files = (Path(folder, name) for name in sorted(names) if name.endswith((".yaml", ".yml")))
        yield from (file for file in files if os.path.isfile(file))


def _names(file: Path, patch: Path) -> bool:
    if not os.access(file, os.R_OK) or file.stat().st_size > LARGEST_FILE:
        return False
    letters = file.read_bytes().replace(b"\0", b"")  # So that UTF-16 is searched too.
    # Parsing is slow, and most YAML in a large repository is neither recipe nor patch.
    if b"patches" not in letters and b"edits" not in letters:
        return False
    try:
        data = read_document(file).data
    except InputError:
        # A recipe that is broken today still needs its patches tomorrow.
        return os.fsencode(patch.name) in letters
    values = (
        [data.get("patches"), data.get("edits"), data.get("reproducer")]
        if isinstance(data, dict)
        else []
    )
    paths = (file.parent / text.strip().replace("\\", "/") for text in _texts(values))
    return any(os.path.exists(path) and path.resolve().is_relative_to(patch) for path in paths)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
