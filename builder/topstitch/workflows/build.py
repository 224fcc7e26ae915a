"""`topstitch build`: build and test a recipe's images without publishing them."""

from collections.abc import Iterable
from pathlib import Path

from topstitch.arguments import StrPath
from topstitch.bases.reader import BaseReader
from topstitch.errors import TopstitchError, os_errors_as_outside
from topstitch.plan.candidate import Candidate, make_candidate
from topstitch.progress import SILENT, Progress
from topstitch.publishing.base_keeping import require_exact_base
from topstitch.publishing.pushing import move_tags, push_content
from topstitch.publishing.tag_policy import TagPolicy
from topstitch.recipe.lock import update_lock
from topstitch.recipe.recipe import load_recipes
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
    """Patch, build, test, and tag what passed: in Docker, and with `output` in an OCI layout."""
    folder = None if output is None else Path(output)
    loaded = load_recipes(recipes)
    reader, policy = BaseReader(Cache.default(), progress), TagPolicy()

    results: list[Result] = []
    with LazyRunner(runner, reader, progress) as lazy_runner:
        for recipe in loaded:
            for bases in lazy_runner.batches(recipe):
                for each in bases if smoke else ():
                    lazy_runner.fetch_ahead(recipe, each)
                made = (
                    make_candidate(recipe, each, reader, progress, locked=locked) for each in bases
                )
                candidates = [_with_tags_claimed(each, policy, folder) for each in made]
                if smoke:
                    candidates = run_gate(candidates, lazy_runner, progress)
                results += [
                    _write(each, folder, lazy_runner, smoke, progress) for each in candidates
                ]
    return results


def _with_tags_claimed(candidate: Candidate, policy: TagPolicy, folder: Path | None) -> Candidate:
    """Reserve an image's tags for it, or fail it before any time goes into its tests."""
    try:
        if candidate.built:
            require_exact_base(candidate.built)
            policy.claim(candidate.built, folder)
    except (TopstitchError, OSError) as error:
        return candidate.with_error(error)
    return candidate


def _write(
    candidate: Candidate,
    folder: Path | None,
    lazy_runner: LazyRunner,
    is_tested: bool,
    progress: Progress,
) -> Result:
    """Write an image to the layout, or to Docker if no test put it there, and update the lock."""
    if (built := candidate.built) is None:
        return candidate.result
    try:
        if folder is not None:
            layout = Layout(folder, progress)
            push_content(built.images, layout)
            move_tags(built.images, built.tags, layout)
            progress.step(f"Wrote the layout {folder}")
        elif not is_tested:
            tag_locally(stage_built(lazy_runner.get(), built), built)
        update_lock(built.plan.recipe.lock_file, built.plan.updated_lock)
    except (TopstitchError, OSError) as error:
        return candidate.result.with_error(error)
    return candidate.result
