"""Find the deployment files under the user's paths, and the deployments that they make up."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from topstitch.deploy.pinning.documents import (
    DeploymentFile,
    finder_for,
    read_document,
    read_text_file,
)
from topstitch.deploy.pinning.search_scope import SearchedFile, SearchScope
from topstitch.deploy.rendering.compose import compose_projects, files_picked_up
from topstitch.deploy.rendering.deployment import COMPOSE, Deployment, absolute, shown
from topstitch.deploy.rendering.helm import InheritedValues, helm_releases, sibling_values
from topstitch.deploy.rendering.kustomize import kustomizations
from topstitch.deploy.rendering.manifests import text_of
from topstitch.errors import InputError, Place, Problem
from topstitch.progress import Progress


@dataclass(frozen=True)
class FoundFiles:
    """The files that a search found, both rewritable and read-only, and their deployments."""

    documents: list[DeploymentFile]  # The files that may be rewritten.
    deployments: list[Deployment]
    named: set[Path]  # The files that the user named, as opposed to those found in a folder.
    others: list[SearchedFile]  # Scripts and the like, which are read but never written.
    tests: set[Path]  # The files, rewritable or not, that belong to a test suite.

    def deploying(self, words: Collection[str]) -> Iterator[DeploymentFile]:
        """Yield the files, rewritable or not, that contain one of `words` and are not tests."""
        for document in self.documents:
            if document.file not in self.tests and any(word in document.text for word in words):
                yield document
        yield from self.read_others(words, tests=False)

    def read_others(self, words: Collection[str], *, tests: bool) -> Iterator[DeploymentFile]:
        """The text files among `others` that hold one of `words`: the tests, or the rest."""
        for each in self.others:
            is_wanted = each.is_test == tests and os.access(each.file, os.R_OK)
            if is_wanted and (document := read_text_file(each.file, words)):
                yield document


def search(scope: SearchScope, repositories: Collection[str], progress: Progress) -> FoundFiles:
    """Find the deployment files. Those in folders are parsed if they may name a repository.

    The repository "" stands for any.
    """
    named, searched = _named_files(scope), list(scope.searched_files())
    files = [*named, *(each.file for each in searched if _is_rewritten(each))]
    deployments, inherited = _deployments(scope, [*dict.fromkeys(map(absolute, files))])
    projects = (each for each in deployments if each.tool == COMPOSE)
    picked_up = [file for project in projects for file in files_picked_up(project)]
    files += [shown(file) for file in picked_up if not scope.excludes(file)]
    documents = _read(files, named, inherited, repositories, progress)
    read = {document.real for document in documents}
    rest = [*searched, *_argo_files(scope, deployments)]
    others = {real: each for each in reversed(rest) if (real := each.file.resolve()) not in read}
    tests = {each.file for each in searched if each.is_test}
    return FoundFiles(documents, deployments, set(named), [*reversed(others.values())], tests)


def last_parts(repositories: Collection[str]) -> set[str]:
    """The words that any reference to these repositories holds, however it is split."""
    return {name.rpartition("/")[2] for name in repositories}


def _is_rewritten(searched: SearchedFile) -> bool:
    """Whether `pin` may write to a found file: its format is known, and it is not set aside."""
    return not searched.is_aside and finder_for(searched.file) is not None


def _named_files(scope: SearchScope) -> list[Path]:
    """List the files that the command line names directly, except the excluded ones."""
    for file in (*scope.values, *scope.env_files):
        if not file.is_file():
            raise InputError("there is no such file", "Check the path.", Place(file))
    named = [*(path for path in scope.paths if not path.is_dir()), *scope.values, *scope.env_files]
    return [file for file in named if not scope.excludes(file)]


def _deployments(
    scope: SearchScope, files: list[Path]
) -> tuple[list[Deployment], dict[Path, InheritedValues]]:
    """The deployments that the files belong to, and what each values file inherits."""
    values = [*map(absolute, scope.values)]
    siblings = [] if values else [f for f in sibling_values(files) if not scope.excludes(f)]
    releases, inherited = helm_releases([*dict.fromkeys(files + siblings)], values, scope.chart)
    projects = compose_projects(files, [*map(absolute, scope.env_files)])
    return [*releases, *kustomizations(files), *projects], inherited


def _argo_files(scope: SearchScope, deployments: Sequence[Deployment]) -> Iterator[SearchedFile]:
    """Yield the `.argocd-source*.yaml` overrides, which Argo CD reads without being told."""
    roots = ("Chart.yaml", "kustomization.yaml", "kustomization.yml")
    for folder in {
        file.parent for each in deployments for file in each.inputs if file.name in roots
    }:
        for file in sorted(folder.glob(".argocd-source*.yaml")):
            if not scope.excludes(file):
                yield SearchedFile(shown(file), is_aside=True, is_test=False)


def _read(
    files: Sequence[Path],
    named: Sequence[Path],
    inherited: Mapping[Path, InheritedValues],
    repositories: Collection[str],
    progress: Progress,
) -> list[DeploymentFile]:
    """Read each file once, even if links give it several names.

    An invalid file is an error if the user named it or it mentions one of `repositories`. Any other
    is left out with a warning.
    """
    always = {file.resolve() for file in (*named, *inherited)}
    first_names: dict[Path, Path] = {}
    for file in files:
        first_names.setdefault(file.resolve(), file)
    documents: list[DeploymentFile] = []
    problems: list[Problem] = []
    for real, file in first_names.items():
        words = ("",) if real in always else last_parts(repositories)
        try:
            documents.append(read_document(file, words, inherited.get(absolute(file))))
        except InputError as error:
            if file in named or any(n in text_of(file).replace("\0", "") for n in repositories):
                problems += error.problems
            else:
                progress.warn(f"{error.problems[0].place}: left out: {error.problems[0].message}")
    if problems:
        raise InputError.of(problems)
    return documents
