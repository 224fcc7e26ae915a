"""`topstitch publish`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from topstitch.errors import OutsideError
from topstitch.progress import SILENT, Progress
from topstitch.recipe.lock import Publication
from topstitch.recipe.recipe import StrPath, load_recipes
from topstitch.workflows.assembly import Built
from topstitch.workflows.each_base import build_each, record_in_lock
from topstitch.workflows.pushing import move_tags, push_content
from topstitch.workflows.results import Result
from topstitch.workflows.sources import open_store


def publish(
    recipes: StrPath | Iterable[StrPath],
    *,
    untested: bool = False,
    locked: bool = False,
    progress: Progress = SILENT,
) -> list[Result]:
    """Build and test; if all passed, push and record the digest in the lock."""

    def stages(built: Built, result: Result) -> Iterator[Result]:
        if not untested:
            # Imported here because Docker's client is slow to load.
            from topstitch.workflows.gate import run_gate

            yield (result := run_gate(built, result, progress))
        if result.has_failure:
            return
        if result.exit_code:
            raise OutsideError(
                "not published, because a test could not run",
                "Point DOCKER_HOST at a daemon that can run it, or pass --untested.",
            )
        _release(built, result, progress)
        yield replace(result, published=True)

    return build_each(load_recipes(recipes), stages, locked, progress)


def _release(built: Built, result: Result, progress: Progress) -> None:
    target = built.plan.recipe.destination
    progress.step(f"Publishing to {target.name}")
    destination = open_store(target, progress)
    push_content(built.images, destination)
    move_tags(built.images, built.tags, destination)
    publication = Publication(
        image=target.name,
        digest=built.images.digest,
        tags=built.tags,
        base=result.base,
        tested=bool(result.tests),
    )
    record_in_lock(built.plan, lambda lock: lock.with_publication(publication))
