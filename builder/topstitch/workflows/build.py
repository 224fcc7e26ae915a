"""`topstitch build`."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from topstitch.progress import SILENT, Progress
from topstitch.recipe.lock import write_lock
from topstitch.recipe.recipe import StrPath, load_recipes
from topstitch.store.layout import Layout
from topstitch.workflows.assembly import Built
from topstitch.workflows.each_base import build_each, lock_with_base
from topstitch.workflows.pushing import move_tags, push_content
from topstitch.workflows.results import Result


def build(
    recipes: StrPath | Iterable[StrPath],
    *,
    smoke: bool = True,
    output: StrPath | None = None,
    locked: bool = False,
    progress: Progress = SILENT,
) -> list[Result]:
    """Patch, build, tag in Docker and test; with `output`, also write an OCI layout there."""

    def stages(built: Built, result: Result) -> Iterator[Result]:
        # Imported here because Docker's client is slow to load, and not every run needs it.
        if smoke:
            from topstitch.workflows.gate import run_gate

            yield (result := run_gate(built, result, progress))
        elif output is None:
            from topstitch.engine.client import Engine
            from topstitch.workflows.gate import tag_in_docker

            tag_in_docker(Engine(), built, progress)
        if result.has_failure:
            return
        if output is not None:
            layout = Layout(Path(output), progress)
            push_content(built.images, layout)
            move_tags(built.images, built.tags, layout)
            progress.step(f"Wrote the layout {output}")
        write_lock(built.plan.recipe.lock_file, lock_with_base(built.plan))

    return build_each(load_recipes(recipes), stages, locked, progress)
