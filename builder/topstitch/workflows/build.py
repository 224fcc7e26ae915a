"""`topstitch build`."""

from collections.abc import Iterable
from pathlib import Path

from topstitch.arguments import StrPath
from topstitch.bases.reader import BaseReader
from topstitch.errors import TopstitchError, os_errors_as_outside
from topstitch.oci.reference import ImageReference
from topstitch.plan.assembly import assemble
from topstitch.plan.plan import plan_to_build
from topstitch.progress import SILENT, Progress
from topstitch.publishing.pushing import move_tags, push_content
from topstitch.publishing.tag_policy import TagPolicy
from topstitch.recipe.lock import write_lock
from topstitch.recipe.recipe import Recipe, load_recipes
from topstitch.results.build import Result
from topstitch.runners.settings import RunnerChoice
from topstitch.smoke.gate import run_gate
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.staging import stage_built, tag_locally
from topstitch.store.cache import Cache
from topstitch.store.layout import Layout


@os_errors_as_outside()
def build(
    recipes: StrPath | Iterable[StrPath],
    *,
    smoke: bool = True,
    output: StrPath | None = None,
    locked: bool = False,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> list[Result]:
    """Patch, build, tag in Docker and test; with `output`, also write an OCI layout there."""
    folder = None if output is None else Path(output)
    loaded = load_recipes(recipes)
    reader, policy = BaseReader(Cache.default(), progress), TagPolicy()

    def build_base(recipe: Recipe, named: ImageReference, lazy_runner: LazyRunner) -> Result:
        result = Result(str(recipe.file), str(named))
        try:
            plan = plan_to_build(recipe, named, reader, progress, locked=locked)
            if (result := plan.result).exit_code:
                return result
            built = assemble(plan)
            result = built.result
            policy.claim(built, folder)

            if smoke:
                result = run_gate(built, lazy_runner, progress)
            elif folder is None:
                tag_locally(stage_built(lazy_runner.get(), built), built)
            if result.has_failure:
                return result

            if folder is not None:
                layout = Layout(folder, progress)
                push_content(built.images, layout)
                move_tags(built.images, built.tags, layout)
                progress.step(f"Wrote the layout {output}")
            write_lock(recipe.lock_file, plan.updated_lock())
            return result
        except (TopstitchError, OSError) as error:
            return result.with_error(error)

    with LazyRunner(runner, reader, progress) as lazy_runner:
        return [
            build_base(recipe, named, lazy_runner) for recipe in loaded for named in recipe.bases
        ]
