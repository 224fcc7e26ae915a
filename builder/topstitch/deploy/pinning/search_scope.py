"""The paths that `pin` is given, and the files below them."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

from topstitch.arguments import StrPath, as_paths, as_strings
from topstitch.deploy.rendering.deployment import absolute

_NOT_DEPLOYED = re.compile(
    r".*(?:\.(?:bak|orig|rej|swp|partial|md|mdx|markdown|rst|adoc|html?|po|svg|csv|jsonl|log|out"
    r"|err|lock|patch|diff|dockerignore)|~)|(?:README|CHANGELOG)(?:\..*)?|CHANGES|NOTES"
    r"|values\.schema\.json|\..*_history"
)
_FOREIGN_FOLDERS = re.compile(
    r"node_modules|__pycache__|\.(?:git|hg|svn|jj|tox|nox|terraform|topstitch|.*cache)"
)
# Environments and image layouts are full of JSON and YAML that is nobody's deployment.
_FOREIGN_FOLDER_MARKS = ("pyvenv.cfg", "conda-meta", "oci-layout", "CACHEDIR.TAG")
_TEST_FOLDERS = {"tests", "__tests__", "testdata", "fixtures"}
_TEST_FILE = re.compile(r"test_.*\.py|.*_test\.(?:py|go)|.*\.(?:test|spec)\.[jt]s|.*\.bats")


@dataclass(frozen=True)
class SearchedFile:
    """A file that was found by searching a folder."""

    file: Path
    is_aside: bool  # In a hidden or linked folder, where files are read but never rewritten.
    is_test: bool  # Tests name images without deploying them.


@dataclass(frozen=True)
class SearchScope:
    """The paths to search, with the exclusions and the Helm and Compose options."""

    paths: Sequence[Path]
    exclude: Sequence[str] = ()
    values: Sequence[Path] = ()
    chart: Path | None = None
    env_files: Sequence[Path] = ()

    @classmethod
    def of(
        cls,
        files: StrPath | Iterable[StrPath],
        exclude: str | Iterable[str],
        values: StrPath | Iterable[StrPath],
        chart: StrPath | None,
        env_files: StrPath | Iterable[StrPath],
    ) -> Self:
        """Make a scope from API arguments, each of which may be one value or several."""
        folder = None if chart is None else Path(chart)
        return cls(
            as_paths(files), as_strings(exclude), as_paths(values), folder, as_paths(env_files)
        )

    def excludes(self, file: Path) -> bool:
        """Whether an `--exclude` pattern matches the file or a searched folder above it.

        A pattern may match the whole path or its last components.
        """
        if not self.exclude:
            return False
        whole = absolute(file)
        start = next((p for p in map(absolute, self.paths) if p in whole.parents), whole.parent)
        inner = [each for each in (whole, *whole.parents) if start in each.parents]
        patterns = [os.path.normpath(each).removeprefix("**/") for each in self.exclude]
        return any(
            fnmatchcase(str(each), os.path.abspath(pattern))
            or fnmatchcase(f"/{each.relative_to(start.parent)}", f"*/{pattern}")
            for each in inner
            for pattern in patterns
        )

    def searched_files(self) -> Iterator[SearchedFile]:
        """The files in the folders among `paths`."""
        for folder in filter(Path.is_dir, self.paths):
            for file in self._walk(folder):
                above = file.relative_to(folder).parents[:-1]
                yield SearchedFile(
                    file,
                    any(each.name[0] == "." or (folder / each).is_symlink() for each in above),
                    any(each.name in _TEST_FOLDERS for each in above)
                    or _TEST_FILE.fullmatch(file.name) is not None,
                )

    def _walk(self, folder: Path) -> Iterator[Path]:
        """Yield a folder's files, except excluded ones, docs, backups, caches and environments."""

        def fail(error: OSError) -> None:
            """Raise the error, which `os.walk` would otherwise ignore."""
            raise error

        root, followed = folder.resolve(), set[Path]()

        def is_entered(inner: Path) -> bool:
            """Whether to search a folder: not if it is excluded, foreign, or a link to a
            searched one.
            """
            if _FOREIGN_FOLDERS.fullmatch(inner.name) or self.excludes(inner):
                return False
            if any(os.path.exists(inner / mark) for mark in _FOREIGN_FOLDER_MARKS):
                return False
            if not inner.is_symlink():
                return inner.name[0] != "." or os.access(inner, os.R_OK | os.X_OK)
            # A link to a folder inside, above or already seen would repeat files, or never end.
            real = inner.resolve()
            is_new = not (
                real.is_relative_to(root) or root.is_relative_to(real) or real in followed
            )
            followed.add(real)
            return is_new and os.access(real, os.R_OK | os.X_OK)

        for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
            folders[:] = [name for name in sorted(folders) if is_entered(Path(parent, name))]
            for name in sorted(names):
                file = Path(parent, name)
                if not _NOT_DEPLOYED.fullmatch(name) and file.is_file() and not self.excludes(file):
                    yield file
