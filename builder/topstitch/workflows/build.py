"""`topstitch build`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from topstitch.plan.assembly import Built
from topstitch.plan.each_base import build_each, lock_with_base
from topstitch.progress import SILENT, Progress
from topstitch.publishing.pushing import move_tags, push_content
from topstitch.publishing.tag_policy import TagPolicy
from topstitch.recipe.lock import write_lock
from topstitch.recipe.recipe import StrPath, load_recipes
from topstitch.results.build import Result
from topstitch.store.layout import Layout


def build(
    recipes: StrPath | Iterable[StrPath],
    *,
    smoke: bool = True,
    output: StrPath | None = None,
    locked: bool = False,
    progress: Progress = SILENT,
) -> list[Result]:
    """Patch, build, tag in Docker and test; with `output`, also write an OCI layout there."""
    folder = None if output is None else Path(output)
    policy = TagPolicy()

    def stages(built: Built, result: Result) -> Iterator[Result]:
        policy.claim(built, folder)
        # Imported here because Docker's client is slow to load, and not every run needs it.
        if smoke:
            from topstitch.smoke.gate import run_gate

            yield (result := run_gate(built, result, progress))
        elif folder is None:
            from topstitch.runners.docker.client import Engine
            from topstitch.smoke.gate import tag_in_docker

            tag_in_docker(Engine(), built, progress)
        if result.has_failure:
            return
        if folder is not None:
            layout = Layout(folder, progress)
            push_content(built.images, layout)
            move_tags(built.images, built.tags, layout)
            progress.step(f"Wrote the layout {output}")
        write_lock(built.plan.recipe.lock_file, lock_with_base(built.plan))

    return build_each(load_recipes(recipes), stages, locked, progress)
