"""Find the other files that rely on a patch, or on a file that a recipe extends."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from topstitch.errors import InputError
from topstitch.git import repository_root
from topstitch.recipe.entries import glob_covers, is_glob
from topstitch.recipe.extending import parents_of
from topstitch.recipe.fields import as_list
from topstitch.recipe.local_files import written_path
from topstitch.recipe.yaml_document import LARGEST_FILE, read_document

_TELLING_KEY = re.compile(rb"patches|edits|extends|(?m:^base:)")


@dataclass(frozen=True)
class _YamlFile:
    """A YAML file that may be a recipe, a part of one, or a patch."""

    file: Path
    paths: tuple[Path, ...] = ()
    globs: tuple[str, ...] = ()
    parents: tuple[Path, ...] = ()
    keys: dict[str, object] = field(default_factory=dict)
    # The raw text of a file that does not parse. A broken recipe still needs its patches.
    unparsed: bytes = b""

    def names(self, patch: Path) -> bool:
        """Whether this file names the patch, or a file inside it."""
        return patch in self._folders or os.fsencode(patch.name) in self.unparsed

    @cached_property
    def _folders(self) -> set[Path]:
        """The paths that it names, and the folders above them."""
        return {each for path in self.paths for each in (path, *path.parents)}

    @cached_property
    def skipped(self) -> set[str]:
        """The names of the patches under the file's `skip`."""
        return set(_texts(self.keys.get("skip")))

    @cached_property
    def replaced(self) -> set[str]:
        """The names of the patches that the file's entries replace."""
        entries = (each for each in as_list(self.keys.get("patches")) if isinstance(each, dict))
        return set(_texts([each.get("replaces") for each in entries]))

    def covers(self, patch: Path) -> bool:
        """Whether one of this file's globs matches the patch."""
        return any(glob_covers(self.file.parent, pattern, patch) for pattern in self.globs)


class Neighbours:
    """Finds which YAML files of a recipe's project use a patch or extend a file.

    Each file is read at most once. The users of a path outside the project cannot be listed, so its
    repository or folder is returned in their place.
    """

    def __init__(self, recipe: Path, apart_from: Iterable[Path] = ()):
        self._recipe = recipe.resolve()
        self._users: dict[Path, _YamlFile] = {}
        self._listed: dict[Path, list[Path]] = {}
        self._extending_cache: dict[Path, list[_YamlFile]] = {}
        self._chains: dict[Path, list[_YamlFile]] = {}
        self._own = {file.resolve() for file in (recipe, *apart_from)}
        parents = {user.file for file in self._own for user in self._chain(file)}
        # A file that is extended can be a whole recipe too, with a base of its own to patch.
        self._own |= {file for file in parents if not self._is_recipe(file)}

    def users_of(self, patch: Path, name: str | None = None) -> list[Path]:
        """The other files that name the patch or a file in it, or that inherit it."""
        patch = patch.resolve()
        if outside := self._outside(patch):
            return [outside]
        name = name or (patch.name if patch.is_dir() else patch.stem)
        return [
            user.file
            for user in self._others(patch)
            if (user.names(patch) or self._inherits(user, patch, name))
            and not user.file.is_relative_to(patch)
        ]

    def is_globbed(self, patch: Path) -> bool:
        """Whether a glob of any recipe in the project would match a patch at this path."""
        return self.is_globbed_by_recipe(patch) or self.is_globbed_by_others(patch)

    def is_globbed_by_others(self, patch: Path) -> bool:
        """Whether a patch that was written here would join another recipe."""
        others = self._others(patch.resolve())
        return any(each.covers(patch) for user in others for each in self._chain(user.file))

    def is_globbed_by_recipe(self, patch: Path) -> bool:
        """Whether a glob of the recipe, or of a file that it extends, covers this patch."""
        return any(user.covers(patch) for file in self._own for user in self._chain(file))

    def extending_files(self, file: Path, patch: str = "") -> list[Path]:
        """The other files that extend `file`, except those that skip or replace `patch`."""
        file = file.resolve()
        if outside := self._outside(file):
            return [outside]
        return [
            user.file
            for user in self._extending(file)
            if user.file not in self._own and not self._skips_or_replaces(user, patch)
        ]

    def skipping_and_replacing(self, file: Path, patch: str) -> tuple[set[Path], set[Path]]:
        """Among the files that extend `file`, find those that skip and those that replace `patch`.

        The recipe's own files are included.
        """
        users = [each for each in self._extending(file.resolve()) if each.file != file.resolve()]
        skipping = {user.file for user in users if patch in user.skipped}
        return skipping, {user.file for user in users if patch in user.replaced}

    def inheriting_base(self, file: Path) -> list[Path]:
        """The other files that extend `file` and take their base from it."""
        above = {each.file for each in self._chain(file)}
        return [
            child
            for child in self.extending_files(file)
            if not any(e.keys.get("base") for e in self._chain(child) if e.file not in above)
        ]

    def _inherits(self, user: _YamlFile, patch: Path, name: str) -> bool:
        """Whether a file gets the patch through a glob, or by extending one of our own files."""
        chain = self._chain(user.file)
        is_listed = any(e.covers(patch) or (e.file in self._own and e.names(patch)) for e in chain)
        return is_listed and not self._skips_or_replaces(user, name)

    def _skips_or_replaces(self, user: _YamlFile, name: str) -> bool:
        """Whether a file, or one that it extends, skips or replaces the named patch."""
        return any(name in each.skipped or name in each.replaced for each in self._chain(user.file))

    def _is_recipe(self, file: Path) -> bool:
        """Whether a file has both `base` and `image`, itself or through `extends`."""
        chain = self._chain(file)
        return all(any(each.keys.get(key) for each in chain) for key in ("base", "image"))

    def _project(self, path: Path) -> Path:
        """Return the folder to search: a path's Git repository, or what it shares with the
        recipe.
        """
        return repository_root(path.parent) or Path(
            os.path.commonpath([path.parent, self._recipe.parent])
        )

    def _outside(self, path: Path) -> Path | None:
        """The repository or folder of a path that is outside the recipe's project, or None."""
        repository, project = repository_root(path.parent), self._project(path)
        if repository:
            return repository if repository != repository_root(self._recipe.parent) else None
        return path.parent if project == project.parent else None

    def _others(self, near: Path) -> list[_YamlFile]:
        """List the project's YAML files, except the recipe's own."""
        return [user for user in self._all(near) if user.file not in self._own]

    def _all(self, near: Path) -> list[_YamlFile]:
        """List and read all YAML files of the project around a path. None if that is outside it."""
        if self._outside(near):
            return []
        project = self._project(near)
        if project not in self._listed:
            self._listed[project] = list(dict.fromkeys(map(Path.resolve, _yaml_files(project))))
        return list(map(self._user, self._listed[project]))

    def _extending(self, file: Path) -> list[_YamlFile]:
        """The files that extend `file`, or that mention its name and cannot be parsed."""
        if file not in self._extending_cache:
            self._extending_cache[file] = [
                user
                for user in self._all(file)
                if os.fsencode(file.name) in user.unparsed
                or any(each.file == file for each in self._chain(user.file))
            ]
        return self._extending_cache[file]

    def _user(self, file: Path) -> _YamlFile:
        """Read a YAML file, once."""
        if file not in self._users:
            self._users[file] = _read(file)
        return self._users[file]

    def _chain(self, file: Path) -> list[_YamlFile]:
        """A file and every file that it extends, directly or not."""
        if file not in self._chains:
            files = [file.resolve()]
            for each in files:
                files += [parent for parent in self._user(each).parents if parent not in files]
            self._chains[file] = [self._user(each) for each in files]
        return self._chains[file]


def followers_of(recipes: Sequence[Path]) -> list[Path]:
    """The other recipes that inherit their base from one of these."""
    neighbours = Neighbours(recipes[0], recipes)
    return list(
        dict.fromkeys(child for each in recipes for child in neighbours.inheriting_base(each))
    )


def other_users(patch: Path, recipe: Path) -> list[Path]:
    """The files, other than the recipe's own, that use a patch."""
    return Neighbours(recipe).users_of(patch)


def users_of(
    patches: Iterable[Path], recipe: Path, apart_from: Iterable[Path]
) -> dict[Path, list[Path]]:
    """Map each patch to the files that use it, other than `recipe` and those in `apart_from`."""
    neighbours = Neighbours(recipe, apart_from)
    return {patch: neighbours.users_of(patch) for patch in patches}


def _yaml_files(project: Path) -> Iterator[Path]:
    """Yield the YAML files below a folder, except in .git, .topstitch and venvs."""
    for folder, subfolders, names in os.walk(project):
        subfolders[:] = sorted(name for name in subfolders if name not in (".git", ".topstitch"))
        if "pyvenv.cfg" in names:
            subfolders.clear()
        files = (Path(folder, name) for name in sorted(names) if name.endswith((".yaml", ".yml")))
        yield from (file for file in files if os.path.isfile(file))


def _read(file: Path) -> _YamlFile:
    """Read the keys of a file that may be a recipe or a patch. Other files come back empty."""
    if not (os.path.isfile(file) and os.access(file, os.R_OK)):
        return _YamlFile(file)
    if file.stat().st_size > LARGEST_FILE:
        return _YamlFile(file)
    letters = file.read_bytes().replace(b"\0", b"")  # So that UTF-16 is searched too.
    # Parsing is slow, and most YAML in a large repository is neither recipe nor patch.
    if not _TELLING_KEY.search(letters):
        return _YamlFile(file)
    try:
        document = read_document(file)
    except InputError:
        return _YamlFile(file, unparsed=letters)
    keys = document.data if isinstance(document.data, dict) else {}
    values = [keys.get("patches"), keys.get("edits"), keys.get("reproducer")]
    paths = (file.parent / written_path(text) for text in _texts(values))
    listed = map(written_path, _texts(keys.get("patches")))
    return _YamlFile(
        file,
        tuple(path.resolve() for path in paths if os.path.exists(path)),
        tuple(text for text in listed if is_glob(file.parent, text)),
        tuple(path.resolve() for _, path in parents_of(document) if os.path.isfile(path)),
        keys,
    )


def _texts(value: object) -> Iterator[str]:
    """Yield every string in nested lists and mappings."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
