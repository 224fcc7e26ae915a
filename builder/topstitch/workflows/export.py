"""`topstitch export`: write a recipe as a Dockerfile with its context."""

from pathlib import Path

from topstitch.arguments import StrPath
from topstitch.bases.reader import BaseReader
from topstitch.errors import os_errors_as_outside
from topstitch.plan.exporting import dockerfile_export
from topstitch.plan.plan import make_plan
from topstitch.progress import SILENT, Progress
from topstitch.recipe.export_folder import require_replaceable, write_export
from topstitch.recipe.recipe import load_recipe
from topstitch.store.cache import Cache


@os_errors_as_outside()
def export(
    recipe: StrPath,
    *,
    output: StrPath | None = None,
    base: str | None = None,
    platform: str | None = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> Path:
    """Write a Dockerfile and its context to a folder, by default NAME-export, and return it.

    An earlier export is replaced. Replacing an edited export, or any other file, needs `force`.
    """
    loaded = load_recipe(recipe)
    folder = Path(output or f"{loaded.name}-export")
    if not force:
        require_replaceable(folder)
    named = loaded.only_base(base)
    plan = make_plan(
        loaded, named, BaseReader(Cache.default(), progress), progress, building=True
    ).sound()
    exported = dockerfile_export(plan, platform)
    write_export(folder, exported.text, exported.archives, force=force)
    if plan.base.copy:
        progress.warn(
            f"the Dockerfile starts from {exported.start}, which cannot be pulled now: "
            "pass a copy of it in --build-arg BASE=IMAGE, or use `topstitch build`, "
            "which needs none"
        )
    return folder
