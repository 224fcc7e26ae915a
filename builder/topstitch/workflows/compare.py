"""`topstitch compare`: check and measure a candidate server against a baseline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from topstitch.arguments import StrPath, as_strings
from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, os_errors_as_outside
from topstitch.measuring.check_choice import checks_to_compare
from topstitch.measuring.sequence import RunningServers, StartedProfile, measure_in_turn
from topstitch.measuring.servers import Procedure, RecipeImages
from topstitch.progress import SILENT, Progress
from topstitch.recipe.profile_model import Thresholds
from topstitch.recipe.recipe import Recipe, load_recipe
from topstitch.runners.settings import RunnerChoice
from topstitch.serving.checks.behaviour import groups_for
from topstitch.serving.checks.probe import served_model
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.comparison import Comparison
from topstitch.serving.load.workload import Workload
from topstitch.smoke.profiles import profile_named, profile_names
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.servers import secrets_of
from topstitch.store.cache import Cache

_UNPATCHED = "base:"


@dataclass(frozen=True)
class _ProfileSide:
    """One side of a comparison: a profile, on the patched image or on the base."""

    images: RecipeImages
    profile: str
    is_patched: bool


@os_errors_as_outside()
def compare(
    recipe: StrPath | None = None,
    *,
    baseline: str | None = None,
    candidate: str | None = None,
    base: str | None = None,
    checks: str | Sequence[str] | None = None,
    prompts: int | None = None,
    prompts_file: StrPath | None = None,
    workload: Workload | None = None,
    model: str | None = None,
    model_revision: str | None = None,
    timeout: float = 600,
    salvage: Callable[[Comparison], object] | None = None,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> Comparison:
    """Put two servers, in turn, through the same checks and the same load.

    A side is a URL, a profile of the patched image, or `base:PROFILE`. The baseline defaults to
    the base under the candidate's profile, and the candidate to the recipe's only profile. If an
    error or Ctrl-C ends the run, `salvage` is first given what had been measured.
    """
    loaded = None if recipe is None else load_recipe(recipe)
    checks = None if checks is None else as_strings(checks)
    baseline, candidate = _side_names(loaded, baseline, candidate)
    has_image = loaded is not None and not ("://" in baseline and "://" in candidate)
    if base and not has_image:
        raise InputError("no side starts an image of a recipe", "Leave out --base.")
    reader = BaseReader(Cache.default(), progress)
    lazy_runner = LazyRunner(runner, reader, progress)
    images = (
        RecipeImages(loaded, reader, lazy_runner, progress, base) if loaded and has_image else None
    )
    sides = [_side(name, images, model, timeout) for name in (baseline, candidate)]
    workload, profile = workload or Workload(), candidate.removeprefix(_UNPATCHED)
    chosen = checks_to_compare(loaded, profile, checks, prompts, prompts_file, workload)
    procedure = Procedure(workload, chosen, model, model_revision, timeout, groups_for(checks))
    # A wrong URL should show now, not after the other side has been measured.
    for side in sides:
        if isinstance(side, Endpoint):
            served_model(side)
    thresholds = loaded.keys.thresholds if loaded else Thresholds()
    workload.require_first_token(thresholds.max_ttft_p95)
    with lazy_runner:
        servers = [
            _server(role, side, progress)
            for role, side in zip(("baseline", "candidate"), sides, strict=True)
        ]
        series = measure_in_turn(servers, procedure, progress)
        return series.conclude(Comparison(workload, thresholds, *series.measurements), salvage)


def _server(
    role: str, side: Endpoint | _ProfileSide, progress: Progress
) -> RunningServers | StartedProfile:
    """Return the server to measure for one side.

    Its image is built now, so that a conflict shows before any measuring.
    """
    if isinstance(side, Endpoint):
        return RunningServers(role, [side])
    images, recipe = side.images, side.images.recipe
    profile = recipe.keys.profiles[side.profile]
    secrets_of(profile)
    if any(test.serve == side.profile and (test.env or test.devices) for test in recipe.keys.smoke):
        progress.warn(
            f"the {role} starts without the `env` and `devices` of the tests for {side.profile};"
            " put them in a profile to compare with them"
        )
    image, kind = (images.patched, "patched") if side.is_patched else (images.base, "base")
    name = f"{role} ({kind}, {side.profile})"
    return StartedProfile(name, image, profile, recipe, starts_twice=True)


def _side_names(
    recipe: Recipe | None, baseline: str | None, candidate: str | None
) -> tuple[str, str]:
    """Return the names of the baseline and the candidate, with defaults from the recipe."""
    if recipe and candidate is None:
        candidate, *others = profile_names(recipe)
        if others:
            names = ", ".join(profile_names(recipe))
            raise InputError(
                "the recipe has several profiles", f"Give --candidate one of: {names}."
            )
    is_patched = candidate and "://" not in candidate and not candidate.startswith(_UNPATCHED)
    if recipe and candidate and baseline is None and is_patched:
        baseline = _UNPATCHED + candidate
    if baseline is None or candidate is None:
        raise InputError("two sides are needed", "Name a recipe, or --baseline and --candidate.")
    return baseline, candidate


def _side(
    name: str, images: RecipeImages | None, model: str | None, timeout: float
) -> Endpoint | _ProfileSide:
    """Parse a side's name as a server's URL, or as a profile of the patched or base image."""
    if images is None or "://" in name:
        return Endpoint.parse(name, model=model, timeout=timeout)
    profile = name.removeprefix(_UNPATCHED)
    profile_named(profile, images.recipe)
    return _ProfileSide(images, profile, is_patched=profile == name)
