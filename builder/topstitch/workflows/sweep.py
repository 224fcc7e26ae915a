"""`topstitch sweep`: measure throughput and latency over a range of loads."""

from collections.abc import Callable, Sequence

from topstitch.arguments import StrPath, as_strings
from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, os_errors_as_outside
from topstitch.measuring.sequence import RunningServers, StartedProfile, measure_in_turn
from topstitch.measuring.servers import Procedure, RecipeImages
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe
from topstitch.runners.settings import RunnerChoice
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.load.workload import Workload
from topstitch.serving.operating_point import LatencyTarget, Sweep
from topstitch.smoke.profiles import profile_named, profile_names
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.servers import secrets_of
from topstitch.store.cache import Cache


@os_errors_as_outside()
def sweep(
    recipe: StrPath | None = None,
    *,
    endpoints: str | Sequence[str] = (),
    profiles: str | Sequence[str] = (),
    base: str | None = None,
    workload: Workload | None = None,
    max_latency_p95: float | None = None,
    max_ttft_p95: float | None = None,
    model: str | None = None,
    model_revision: str | None = None,
    timeout: float = 600,
    salvage: Callable[[Sweep], object] | None = None,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> Sweep:
    """Measure throughput against load: on replicas that are up, or on a recipe's profiles in turn.

    A profile with a grid is tried with each combination. If an error or Ctrl-C ends the run,
    `salvage` is first given what had been measured.
    """
    endpoints, profiles = as_strings(endpoints), as_strings(profiles)
    if (recipe is None) == (not endpoints) or (endpoints and (profiles or base)):
        raise InputError(
            "name either a recipe or endpoints",
            "Use RECIPE [--profile NAME] [--base TAG], or --endpoint URL.",
        )
    procedure = Procedure(workload or Workload(), (), model, model_revision, timeout)
    procedure.workload.require_first_token(max_ttft_p95)
    if recipe is None:
        target = LatencyTarget(max_latency_p95, max_ttft_p95)
        series = measure_in_turn([_replicas(endpoints, procedure)], procedure, progress)
        return series.conclude(Sweep(procedure.workload, target, series.measurements), salvage)
    loaded = load_recipe(recipe)
    limits = loaded.keys.thresholds
    target = LatencyTarget(
        max_latency_p95 or limits.max_latency_p95, max_ttft_p95 or limits.max_ttft_p95
    )
    procedure.workload.require_first_token(target.max_ttft_p95)
    reader = BaseReader(Cache.default(), progress)
    with LazyRunner(runner, reader, progress) as lazy_runner:
        images = RecipeImages(loaded, reader, lazy_runner, progress, base)
        series = measure_in_turn(_grid(images, profiles), procedure, progress)
        return series.conclude(Sweep(procedure.workload, target, series.measurements), salvage)


def _replicas(urls: Sequence[str], procedure: Procedure) -> RunningServers:
    """Parse the endpoints' URLs into one set of running servers. Raise if one is repeated."""
    endpoints = [
        Endpoint.parse(url, model=procedure.model, timeout=procedure.timeout) for url in urls
    ]
    if len(set(endpoints)) < len(endpoints):
        raise InputError("an endpoint is named twice", "Name each replica once.")
    name = endpoints[0].url if len(endpoints) == 1 else f"{len(endpoints)} replicas"
    return RunningServers(name, endpoints)


def _grid(images: RecipeImages, names: Sequence[str]) -> list[StartedProfile]:
    """Return a server to start for each named profile, and for each variant in its grid."""
    recipe = images.recipe
    profiles = {name: profile_named(name, recipe) for name in names or profile_names(recipe)}
    for profile in profiles.values():
        secrets_of(profile)
    image = images.patched
    return [
        StartedProfile(label, image, variant, recipe)
        for name, profile in profiles.items()
        for label, variant in profile.variants(name, image.cmd).items()
    ]
