"""From the paths that a user names to deployment files, and the deployments that they make up."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from topstitch.deploy.pinning.documents import DeploymentFile, finder_for, read_document
from topstitch.deploy.rendering.compose import compose_projects, files_picked_up
from topstitch.deploy.rendering.deployment import Deployment, absolute, shown
from topstitch.deploy.rendering.helm import helm_releases, sibling_values, stray_overrides
from topstitch.deploy.rendering.kustomize import kustomizations
from topstitch.deploy.rendering.manifests import text_of
from topstitch.errors import InputError, Place, Problem
from topstitch.progress import Progress

_NOT_DEPLOYED = re.compile(
    r".*(?:\.(?:bak|orig|rej|swp|partial|md|rst|txt|log|lock|patch|diff|dockerignore)|~)"
)
# Environments and image layouts are full of JSON and YAML that is nobody's deployment.
_FOREIGN_FOLDER_MARKS = ("pyvenv.cfg", "oci-layout")
_LARGEST_SCRIPT = 256 << 10


@dataclass(frozen=True)
class Scope:
    paths: Sequence[Path]
    exclude: Sequence[str] = ()
    values: Sequence[Path] = ()
    chart: Path | None = None
    env_files: Sequence[Path] = ()

    def excludes(self, file: Path) -> bool:
        """A pattern is a path, or matches the end of the file's path or of a folder above it."""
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


@dataclass(frozen=True)
class FoundFiles:
    documents: list[DeploymentFile]
    deployments: list[Deployment]
    named: set[Path]  # As opposed to those that the search of a folder found.
    scripts: list[DeploymentFile]  # Of no known format, so they are read but never written.


def search(scope: Scope, repositories: Collection[str], progress: Progress) -> FoundFiles:
    """Files in folders are parsed only if they may name one of `repositories`; "" is any."""
    named = [*(path for path in scope.paths if not path.is_dir()), *scope.values, *scope.env_files]
    for file in (*scope.values, *scope.env_files):
        if not file.is_file():
            raise InputError("there is no such file", "Check the path.", Place(file))
    named = [file for file in named if not scope.excludes(file)]
    searched = [file for path in scope.paths if path.is_dir() for file in _files_in(path, scope)]
    files = [*named, *filter(finder_for, searched)]

    places = list(dict.fromkeys(map(absolute, files)))
    values = [*map(absolute, scope.values)]
    siblings = [] if values else [f for f in sibling_values(places) if not scope.excludes(f)]
    releases, inherited = helm_releases([*dict.fromkeys(places + siblings)], values, scope.chart)
    projects = compose_projects(places, [*map(absolute, scope.env_files)])
    picked_up = [file for project in projects for file in files_picked_up(project)]
    files += [shown(file) for file in picked_up if not scope.excludes(file)]

    words = {name.rpartition("/")[2] for name in repositories}
    if not scope.chart:
        for file, chart in stray_overrides([f for f in places if f not in values], words):
            remedy = f"name it with --chart {shown(chart)}"
            progress.warn(f"{shown(file)}: not pinned: it may override a chart's image; {remedy}")
    always = {file.resolve() for file in (*named, *inherited)}
    documents: dict[Path, DeploymentFile] = {}
    problems: list[Problem] = []
    for real, file in _first_names(files).items():
        try:
            wanted = ("",) if real in always else words
            documents[real] = read_document(file, wanted, inherited.get(absolute(file)))
        except InputError as error:
            text = text_of(file).replace("\0", "") if file not in named else None
            if text is None or any(name in text for name in repositories):
                problems += error.problems
            else:
                progress.warn(f"{error.problems[0].place}: left out: {error.problems[0].message}")
    if problems:
        raise InputError.of(problems)

    unknown = [file for file in searched if not finder_for(file) and file.resolve() not in always]
    scripts = [] if "" in repositories else list(_scripts(unknown, repositories))
    deployments = [*releases, *kustomizations(places), *projects]
    return FoundFiles(list(documents.values()), deployments, set(named), scripts)


def _first_names(files: Sequence[Path]) -> dict[Path, Path]:
    """Links give one file several names."""
    names: dict[Path, Path] = {}
    for file in files:
        names.setdefault(file.resolve(), file)
    return names


def _scripts(files: Sequence[Path], repositories: Collection[str]) -> Iterator[DeploymentFile]:
    for file in files:
        if file.stat().st_size <= _LARGEST_SCRIPT:
            with suppress(InputError):
                yield read_document(file, repositories)


def _files_in(folder: Path, scope: Scope) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    for parent, folders, names in os.walk(folder, onerror=fail):
        if Path(parent) != folder and any(mark in names for mark in _FOREIGN_FOLDER_MARKS):
            folders.clear()
            continue
        folders[:] = sorted(
            name
            for name in folders
            if name[0] != "." and name != "node_modules" and not scope.excludes(Path(parent, name))
        )
        for name in sorted(names):
            file = Path(parent, name)
            if not _NOT_DEPLOYED.fullmatch(name) and file.is_file() and not scope.excludes(file):
                yield file
