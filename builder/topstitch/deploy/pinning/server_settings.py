"""Flags and variables of pinned containers that the pinned image's server no longer takes."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from topstitch.bases.reader import BaseReader
from topstitch.deploy.pinning.containers import PinnedContainer
from topstitch.deploy.pinning.documents import marked_lines
from topstitch.deploy.pinning.pins import FileEdit
from topstitch.deploy.pinning.words import without_comments
from topstitch.deploy.rendering.deployment import shown
from topstitch.deploy.rendering.manifests import text_of
from topstitch.errors import Place, Problem, TopstitchError
from topstitch.oci.reference import Reference
from topstitch.plan.server_settings.findings import ContainerSettings, ServerImage, SettingsCheck
from topstitch.progress import Progress
from topstitch.python_env.locate import PythonEnvironment
from topstitch.recipe.lock import Lock, Publication
from topstitch.recipe.recipe import Recipe
from topstitch.results.findings import Finding
from topstitch.store.cache import Cache

_REMEDY = "Correct it, or accept it with `allow` in the recipe."


class PinnedServers:
    """Checks containers' flags and variables against the server in their pinned image."""

    def __init__(self, recipe: Recipe, lock: Lock, repository: Reference, progress: Progress):
        self._recipe, self._lock, self._repository = recipe, lock, repository
        self._reader, self._progress = BaseReader(Cache.default(), progress), progress

    def problems(
        self, containers: Sequence[PinnedContainer], edits: Sequence[FileEdit]
    ) -> list[Problem]:
        """Return a problem for each flag or variable that is an error, and warn of the rest."""
        problems = []
        for container, finding in self._findings(containers, edits):
            place = _place_of(finding, container)
            if place.file and place.line in marked_lines(text_of(place.file)):
                continue
            if finding.under(self._recipe.keys.allow).is_error:
                problems.append(Problem(str(finding), _REMEDY, place))
            else:
                self._progress.warn(f"{place}: {finding}")
        return list(dict.fromkeys(problems))

    def _findings(
        self, containers: Sequence[PinnedContainer], edits: Sequence[FileEdit]
    ) -> Iterator[tuple[PinnedContainer, Finding]]:
        """Check each pinned container's flags and variables against its publication's server."""
        before = " ".join(pin.before for edit in edits for pin in edit.pins)
        for publication in {each.digest: each for each in self._lock.published}.values():
            own = (each for each in containers if each.digest == publication.digest)
            pinned = [each for each in own if _settings(each).may_be_unknown]
            if not pinned:
                continue
            earlier = partial(self._replaced, publication, before)
            try:
                check = SettingsCheck(self._open(publication), earlier)
                for each in pinned:
                    yield from ((each, finding) for finding in check.findings(_settings(each)))
            except TopstitchError as error:
                reason = error.problems[0].message
                self._progress.warn(f"the server's flags and variables were not checked: {reason}")

    def _replaced(self, publication: Publication, before: str) -> Iterator[ServerImage]:
        """Yield the earlier images to compare a publication's server with.

        These are the publications on other bases that the files named before the pin, or else the
        last one on an earlier base.
        """
        others = [each for each in self._lock.published if each.base != publication.base]
        older = self._lock.published[self._lock.published.index(publication) :]
        named = [each for each in others if each.digest in before]
        for each in named or [each for each in older if each in others][:1]:
            with suppress(TopstitchError):  # The registry may have deleted it since.
                yield self._open(each)

    def _open(self, publication: Publication) -> ServerImage:
        """Open a published image, with its files and its Python environment."""
        index = self._repository.at(publication.layer_index) if publication.layer_index else None
        index = index if self._recipe.keys.layer_index else None
        opened = self._reader.open(self._repository.at(publication.digest), (), index)
        image = opened.images.images[0]
        files = self._reader.files(image)
        python = PythonEnvironment(files, image.config, self._recipe.keys.python)
        return ServerImage(image, files, python)


def _settings(pinned: PinnedContainer) -> ContainerSettings:
    """Return a pinned container's command, variables and mounts, for the check of settings."""
    each = pinned.container
    return ContainerSettings(each.name, each.entrypoint, each.args, dict(each.env), each.mounts)


def _place_of(finding: Finding, container: PinnedContainer) -> Place:
    """The first line that names the flag or the variable, or else the container's first file."""
    name = re.findall("`(.+?)`", finding.message)[-1]
    spellings = "[-_]".join(map(re.escape, re.split("[-_]", name)))
    for file in container.files:
        text = without_comments(text_of(file))
        if found := re.search(rf"(?<![\w-]){spellings}(?![\w-])", text):
            return Place(shown(file), text.count("\n", 0, found.start()) + 1)
    return Place(shown(container.files[0]))
