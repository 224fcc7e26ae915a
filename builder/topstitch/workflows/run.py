"""`topstitch run`: start a recipe's image in the foreground."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TextIO

from topstitch.arguments import StrPath, as_strings
from topstitch.authoring.draft import Draft
from topstitch.authoring.uncaptured import with_uncaptured
from topstitch.bases.reader import BaseReader
from topstitch.errors import CheckError, InputError, os_errors_as_outside
from topstitch.plan.assembly import assemble
from topstitch.plan.plan import make_plan
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe
from topstitch.runners.settings import RunnerChoice
from topstitch.smoke.foreground import foreground_spec, run_in_foreground
from topstitch.smoke.mounts import covering_mount
from topstitch.smoke.profiles import profile_named
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.servers import secrets_of
from topstitch.smoke.staging import stage
from topstitch.store.cache import Cache


@dataclass(frozen=True)
class RunResult:
    """The result of `run`."""

    recipe: str
    base: str
    uncaptured: tuple[str, ...]  # The work tree's files that were put on top.
    exit_code: int  # The container's.


@os_errors_as_outside()
def run(
    recipe: StrPath,
    command: str | Sequence[str] = (),
    *,
    profile: str | None = None,
    base: str | None = None,
    port: int | None = None,
    stdout: TextIO | None = None,
    stderr: TextIO | None = None,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> RunResult:
    """Start the image, with the work tree's uncaptured changes on top, and wait until it ends.

    `command` is a list of words. What the container prints goes to `stdout` and `stderr`.
    """
    loaded, reader = load_recipe(recipe), BaseReader(Cache.default(), progress)
    chosen = profile_named(profile, loaded) if profile else None
    if chosen:
        secrets_of(chosen)
    if port is not None and not 0 < port < 1 << 16:
        raise InputError(f"--port cannot be {port}", "Give a number from 1 to 65535.")
    draft = Draft.of(loaded.file)
    if base is None and draft and draft.base in loaded.keys.base:
        base = draft.base
    named = loaded.bases[loaded.base_index(base) if base else 0]
    with LazyRunner(runner, reader, progress) as runners:
        connected = runners.get()
        plan = make_plan(loaded, named, reader, progress, building=True).applying()
        # Errors only warn here, since running the image is how one investigates them.
        for finding in plan.judged.all_findings:
            if finding.is_error:
                progress.warn(f"`topstitch build` will stop at {finding}")
        images = assemble(plan).images.images
        native = (i for i, each in enumerate(images) if not connected.is_foreign(each.platform))
        index = next(native, 0)
        image, patched = images[index], plan.platforms[index]
        names = tuple(draft.changed) if draft else ()
        if draft and names:
            progress.step(f"With the work tree's changes to {', '.join(names)}")
            image, patched = with_uncaptured(image, patched, draft)
        if chosen and (hidden := covering_mount(chosen, patched)):
            raise CheckError(hidden, "The container would run without that change.")
        staged = stage(connected, image, loaded)
        spec = foreground_spec(staged, chosen, as_strings(command), port, loaded.file.parent)
        code = run_in_foreground(connected, spec, stdout, stderr, progress)
    return RunResult(str(loaded.file), str(plan.base.reference), names, code)
