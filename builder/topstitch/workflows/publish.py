"""`topstitch publish`: build and test a recipe's images, and push those that pass."""

from collections.abc import Iterable

from topstitch.arguments import StrPath
from topstitch.bases.reader import BaseReader
from topstitch.errors import os_errors_as_outside
from topstitch.progress import SILENT, Progress
from topstitch.publishing.destinations import Destinations
from topstitch.recipe.recipe import load_recipes
from topstitch.results.build import Result
from topstitch.runners.settings import RunnerChoice
from topstitch.smoke.runners import LazyRunner
from topstitch.store.cache import Cache


@os_errors_as_outside()
def publish(
    recipes: StrPath | Iterable[StrPath],
    *,
    untested: bool = False,
    force: bool = False,
    locked: bool = False,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> list[Result]:
    """Build and test; if all passed, push, attest, sign, tag and record the digest in the lock.

    With `force`, a tag that names another digest moves even if it is not a floating one.
    """
    loaded = load_recipes(recipes)
    reader = BaseReader(Cache.default(), progress)
    destinations, results = Destinations(reader, progress), list[Result]()
    with LazyRunner(runner, reader, progress) as lazy_runner:
        for recipe in loaded[:1]:
            destinations.ask_about_base(recipe, recipe.bases[0])
        # Imported while those first requests are out, since it takes as long as they do.
        from topstitch.publishing.publisher import Publisher

        publisher = Publisher(
            loaded, reader, destinations, progress, force=force, locked=locked, tested=not untested
        )
        for recipe in loaded:
            for bases in lazy_runner.batches(recipe):
                for named in () if untested else bases:
                    lazy_runner.fetch_ahead(recipe, named)
                candidates = [publisher.prepare(recipe, named) for named in bases]
                if not untested:
                    # Imported here, since the tests' code is slow to load.
                    from topstitch.smoke.gate import run_gate

                    candidates = run_gate(candidates, lazy_runner, progress)
                results += map(publisher.release, candidates)
    return results
