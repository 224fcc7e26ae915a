"""`topstitch sweep`."""

from collections.abc import Sequence

from topstitch.errors import InputError
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import Recipe, StrPath, load_recipe
from topstitch.serving.endpoint import Endpoint
from topstitch.serving.measurement import Measurement
from topstitch.serving.operating_point import Sweep, Target
from topstitch.serving.workload import Workload
from topstitch.smoke.profiles import profile_named, profile_names
from topstitch.workflows.measuring import (
    Procedure,
    RecipeImages,
    measure_endpoints,
    measure_profile,
)


def sweep(
    recipe: StrPath | None = None,
    *,
    endpoints: Sequence[str] = (),
    profiles: Sequence[str] = (),
    workload: Workload | None = None,
    max_latency_p95: float | None = None,
    max_ttft_p95: float | None = None,
    model: str | None = None,
    model_revision: str | None = None,
    timeout: float = 600,
    progress: Progress = SILENT,
) -> Sweep:
    """Measure throughput against load: on replicas that are up, or on a recipe's profiles in turn.

    A profile with a grid is tried with each combination.
    """
    if (recipe is None) == (not endpoints) or (endpoints and profiles):
        raise InputError(
            "name either a recipe or endpoints", "Use RECIPE [--profile NAME], or --endpoint URL."
        )
    procedure = Procedure(workload or Workload(), (), model, model_revision, timeout)
    if recipe is None:
        measured = _measure_replicas(endpoints, procedure, progress)
        return Sweep(procedure.workload, Target(max_latency_p95, max_ttft_p95), (measured,))
    loaded = load_recipe(recipe)
    limits = loaded.keys.thresholds
    target = Target(max_latency_p95 or limits.max_latency_p95, max_ttft_p95 or limits.max_ttft_p95)
    return Sweep(procedure.workload, target, _measure_grids(loaded, profiles, procedure, progress))


def _measure_replicas(urls: Sequence[str], procedure: Procedure, progress: Progress) -> Measurement:
    endpoints = [
        Endpoint.parse(url, model=procedure.model, timeout=procedure.timeout) for url in urls
    ]
    if len(set(endpoints)) < len(endpoints):
        raise InputError("an endpoint is named twice", "Name each replica once.")
    name = endpoints[0].url if len(endpoints) == 1 else f"{len(endpoints)} replicas"
    return measure_endpoints(name, endpoints, procedure, progress)


def _measure_grids(
    recipe: Recipe, names: Sequence[str], procedure: Procedure, progress: Progress
) -> tuple[Measurement, ...]:
    variants = {
        label: variant
        for name in names or profile_names(recipe)
        for label, variant in profile_named(name, recipe).variants(name).items()
    }
    image = RecipeImages(recipe, progress).patched
    return tuple(
        measure_profile(label, image, variant, recipe, procedure, progress)
        for label, variant in variants.items()
    )
