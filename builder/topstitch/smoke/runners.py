"""The runner that a command uses."""

from contextlib import suppress
from functools import partial
from typing import Self

from topstitch.bases.published_index import pinned_index
from topstitch.bases.reader import BaseReader
from topstitch.errors import TopstitchError
from topstitch.oci.parallel import in_background
from topstitch.oci.reference import ImageReference
from topstitch.progress import Progress
from topstitch.recipe.lock import read_lock
from topstitch.recipe.recipe import Recipe
from topstitch.runners.runner import Runner
from topstitch.runners.settings import RunnerChoice, chosen_settings


class LazyRunner:
    """The chosen runner, which is connected only on first use.

    Client libraries are slow to load, and many commands need none.
    """

    def __init__(self, choice: RunnerChoice, reader: BaseReader, progress: Progress):
        self.settings = chosen_settings(choice)
        self._reader = reader
        self._progress = progress
        self._runner: Runner | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._runner:
            self._runner.close()

    def get(self) -> Runner:
        """The runner, connected if need be. Raises NoRunnerError if it cannot be reached."""
        if self._runner is None:
            self._runner = self._connect()
        return self._runner

    def fetch_ahead(self, recipe: Recipe, named: ImageReference) -> None:
        """Begin to fetch what the lock's layer index has for tests, while the image is planned.

        A fault is left for the step that needs what failed.
        """
        with suppress(TopstitchError, OSError):
            lock, name = read_lock(recipe.lock_file), self.settings.name
            locked = lock.base(named)
            base = named.at(locked.digest) if locked else named
            # Until this base is published, the lock offers the index of another.
            is_published = any(each.base == str(base) for each in lock.published)
            if is_published and name != "kubernetes" and (pin := pinned_index(recipe, lock, base)):
                fetch = self._reader.index(pin).fetch_for_tests
                in_background(partial(fetch, streamed=name == "streamed"))

    def batches(self, recipe: Recipe) -> list[list[ImageReference]]:
        """The recipe's bases, in groups whose tests may run side by side."""
        bases = list(recipe.bases)
        return [bases] if self.settings.most_jobs > 1 else [[base] for base in bases]

    def _connect(self) -> Runner:
        """Create the runner that the settings name: Kubernetes, streamed or Docker."""
        if self.settings.name == "kubernetes":
            from topstitch.runners.kubernetes.runner import KubernetesRunner

            return KubernetesRunner(self.settings, self._progress)
        if self.settings.name == "streamed":
            from topstitch.runners.streamed.runner import StreamedRunner

            folder = self._reader.cache.root / "streamed"
            return StreamedRunner(self._reader.for_mounting, folder, self._progress)
        from topstitch.engine.client import Engine
        from topstitch.runners.docker.runner import DockerRunner

        return DockerRunner(Engine(), self._progress)
