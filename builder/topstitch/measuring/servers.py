"""Measure a server that is already up, or one that a recipe's image provides."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from topstitch.bases.reader import BaseReader
from topstitch.container import CannotRunError, CannotStartError
from topstitch.errors import OutsideError
from topstitch.measuring.sequence import Keep
from topstitch.oci.image import ImageSet
from topstitch.plan.assembly import Built, assemble
from topstitch.plan.plan import make_plan
from topstitch.progress import Progress
from topstitch.recipe.check_model import Check
from topstitch.recipe.profile_model import Profile
from topstitch.recipe.recipe import Recipe
from topstitch.results.tests import log_tail
from topstitch.serving.checks.findings import CheckResult
from topstitch.serving.checks.probe import (
    NotReadyError,
    read_engine_state,
    record_answers,
    run_checks,
    served_model,
)
from topstitch.serving.checks.running import most_streams
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.client.metrics import kv_cache_tokens_in_log
from topstitch.serving.load.generator import allow_connections, offer_load
from topstitch.serving.load.samples import Run
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement
from topstitch.smoke.arguments import refuse_dropped_arguments
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.servers import server_of
from topstitch.smoke.staging import StagedImage, stage


@dataclass(frozen=True)
class Procedure:
    """What every side is put through."""

    workload: Workload
    checks: tuple[Check, ...]
    model: str | None
    model_revision: str | None
    timeout: float


@dataclass(frozen=True)
class Runnable:
    staged: StagedImage
    digest: str
    cmd: tuple[str, ...]


class RecipeImages:
    """A recipe's base and its patched image, each staged when first asked for."""

    def __init__(
        self,
        recipe: Recipe,
        reader: BaseReader,
        runner: LazyRunner,
        progress: Progress,
        base: str | None = None,
    ):
        self.recipe, self._reader, self._runner, self._progress = recipe, reader, runner, progress
        self._named = recipe.only_base(base)

    @cached_property
    def patched(self) -> Runnable:
        return self._loaded(self._built.images)

    @cached_property
    def base(self) -> Runnable:
        return self._loaded(self._built.plan.base.images)

    def _loaded(self, images: ImageSet) -> Runnable:
        for image in images.images:
            if not self._runner.get().is_foreign(image.platform):
                staged = stage(self._runner.get(), image, self.recipe)
                return Runnable(staged, images.digest, tuple(image.config.runtime.get("Cmd") or ()))
        raise CannotRunError(
            "this Docker host could run the image only under emulation",
            "Point DOCKER_HOST at a host of the image's platform.",
        )

    @cached_property
    def _built(self) -> Built:
        plan = make_plan(self.recipe, self._named, self._reader, self._progress, building=True)
        return assemble(plan.sound())


def measure_endpoints(
    endpoints: Sequence[Endpoint], procedure: Procedure, progress: Progress, name: str, keep: Keep
) -> Measurement:
    urls = tuple(endpoint.url for endpoint in endpoints)
    progress.step(f"Measuring {name}")
    known = Measurement(name=name, endpoints=urls, model_revision=procedure.model_revision)
    return _check_and_load(endpoints, procedure, progress, known, keep)


def measure_profile(
    image: Runnable,
    profile: Profile,
    recipe: Recipe,
    procedure: Procedure,
    progress: Progress,
    name: str,
    keep: Keep,
    *,
    starts_twice: bool = False,
) -> Measurement:
    refuse_dropped_arguments(profile, image.staged.config)
    progress.step(f"Starting {name}")
    profile = profile.model_copy(update={"model": procedure.model or profile.model})
    # Now, so that an SSH tunnel inherits the limit.
    allow_connections(max(*procedure.workload.concurrency, most_streams(procedure.checks)))
    with server_of(image.staged, profile, recipe.file.parent) as server:
        measured = Measurement(
            name=name,
            image_digest=image.digest,
            args=tuple(map(server.without_secrets, profile.args)),
            model_revision=procedure.model_revision or profile.argument("--revision"),
        )
        try:
            endpoint, seconds = server.start(procedure.timeout)
            measured = replace(measured, first_startup_seconds=seconds, relay=server.relay())
            measured = _check_and_load([endpoint], procedure, progress, measured, keep)
            if death := server.death(1 if measured.problems else 0):
                measured = replace(measured, failure=death)
            elif starts_twice:
                progress.step(f"Starting {name} again, with its compile cache")
                server.stop()
                measured = replace(measured, second_startup_seconds=server.start(1)[1])
        except (NotReadyError, CannotStartError) as error:
            measured = replace(measured, failure=error.problems[0].message)
        except OutsideError as error:
            if isinstance(error, CannotRunError) or not (death := server.death(1)):
                raise
            measured = replace(measured, failure=death)
        log = server.log()
    return replace(
        measured,
        kv_cache_tokens=measured.kv_cache_tokens or kv_cache_tokens_in_log(log),
        log=log_tail(log) if measured.failure else "",
    )


def _check_and_load(
    endpoints: Sequence[Endpoint],
    procedure: Procedure,
    progress: Progress,
    known: Measurement,
    keep: Keep,
) -> Measurement:
    models = list(dict.fromkeys(map(served_model, endpoints)))
    if len(models) > 1:
        progress.warn(f"the replicas serve different models: {', '.join(models)}")
    measured = replace(
        known,
        model=", ".join(models),
        kv_cache_tokens=read_engine_state(endpoints[0]).kv_cache_tokens,
    )

    def record_check(check: CheckResult) -> None:
        nonlocal measured
        measured = _refusing(measured, check.refused_fields)
        keep(measured := replace(measured, checks=(*measured.checks, check)))

    def record_run(run: Run) -> None:
        nonlocal measured
        keep(measured := replace(measured, runs=(*measured.runs, run)))

    def informed(endpoint: Endpoint) -> Endpoint:
        return replace(endpoint, refused_fields=measured.refused_fields)

    # First, while the prefix cache is as empty on one side as on the other.
    if options := next((check.fidelity for check in procedure.checks if check.fidelity), None):
        recording = record_answers(endpoints[0], options, progress)
        measured = replace(_refusing(measured, recording.refused_fields), recording=recording)
    others = [check for check in procedure.checks if not check.fidelity]
    try:
        run_checks(informed(endpoints[0]), others, progress, record_check)
        refused = offer_load([*map(informed, endpoints)], procedure.workload, record_run, progress)
    except OutsideError as error:
        traces = measured.recording.traces if measured.recording else ()
        if not any(check.faulty for check in measured.checks) and not any(t.fault for t in traces):
            raise
        # The checks brought it down, and what they found must not be lost.
        return replace(measured, failure=error.problems[0].message)
    return _refusing(measured, refused)


def _refusing(measured: Measurement, fields: Iterable[str]) -> Measurement:
    return replace(measured, refused_fields=tuple(sorted({*measured.refused_fields, *fields})))
