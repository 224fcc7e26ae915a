"""Measure a server that is already up, or one that a recipe's image provides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from topstitch.bases.reader import BaseReader
from topstitch.container import CannotRunError, CannotStartError
from topstitch.errors import InputError, OutsideError
from topstitch.measuring.platforms import native_image
from topstitch.measuring.recorder import MeasurementRecorder
from topstitch.oci.image import ImageSet
from topstitch.plan.assembly import BuiltImages, assemble
from topstitch.plan.plan import make_plan
from topstitch.progress import Progress
from topstitch.recipe.check_model import Check
from topstitch.recipe.profile_model import Profile
from topstitch.recipe.recipe import Recipe
from topstitch.results.tests import log_tail
from topstitch.serving.checks.probe import (
    NotReadyError,
    observe_behaviour,
    read_engine_state,
    record_answers,
    run_checks,
    served_model,
)
from topstitch.serving.checks.running import most_streams
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.client.metrics import kv_cache_tokens_in_log
from topstitch.serving.load.generator import allow_connections, offer_load
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement
from topstitch.smoke.arguments import refuse_dropped_arguments
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.servers import server_of
from topstitch.smoke.staging import StagedImage, stage


@dataclass(frozen=True)
class Procedure:
    """The checks, load and settings with which every server is measured."""

    workload: Workload
    checks: tuple[Check, ...]
    model: str | None
    model_revision: str | None
    timeout: float
    behaviour: tuple[str, ...] = ()  # The groups of traits to observe.


@dataclass(frozen=True)
class RunnableImage:
    """An image that is staged on a runner, with its digest and default command."""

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
    def patched(self) -> RunnableImage:
        """The patched image, built and staged on the runner."""
        return self._loaded(self._built.images)

    @cached_property
    def base(self) -> RunnableImage:
        """The unpatched base, staged on the runner."""
        return self._loaded(self._built.plan.base.images)

    def _loaded(self, images: ImageSet) -> RunnableImage:
        """Stage the image for the runner's platform, and return it with its default command."""
        image = native_image(images, self._runner.get())
        staged = stage(self._runner.get(), image, self.recipe)
        return RunnableImage(staged, images.digest, tuple(image.config.runtime.get("Cmd") or ()))

    @cached_property
    def _built(self) -> BuiltImages:
        """The recipe's images. Raises if a patch fails or a finding is an error."""
        plan = make_plan(self.recipe, self._named, self._reader, self._progress, building=True)
        return assemble(plan.sound())


def measure_endpoints(
    endpoints: Sequence[Endpoint],
    procedure: Procedure,
    progress: Progress,
    recorder: MeasurementRecorder,
) -> Measurement:
    """Measure one server that is up, or several replicas together."""
    progress.step(f"Measuring {recorder.name}")
    urls = tuple(endpoint.url for endpoint in endpoints)
    recorder.note(endpoints=urls, model_revision=procedure.model_revision)
    _check_and_load(endpoints, procedure, progress, recorder)
    return recorder.measurement


def measure_profile(
    image: RunnableImage,
    profile: Profile,
    recipe: Recipe,
    procedure: Procedure,
    progress: Progress,
    recorder: MeasurementRecorder,
    *,
    starts_twice: bool = False,
) -> Measurement:
    """Start the image with a profile, and measure it.

    A server that fails to start, or dies, is recorded as the measurement's `failure`.
    """
    refuse_dropped_arguments(profile, image.staged.config)
    progress.step(f"Starting {recorder.name}")
    profile = profile.model_copy(update={"model": procedure.model or profile.model})
    # Raise the limit on open files before the server starts, so that an SSH tunnel inherits it.
    allow_connections(max(*procedure.workload.concurrency, most_streams(procedure.checks)))
    with server_of(image.staged, profile, recipe.file.parent) as server:
        recorder.note(
            image_digest=image.digest,
            args=tuple(map(server.without_secrets, profile.args)),
            model_revision=procedure.model_revision or profile.argument("--revision"),
        )
        try:
            endpoint, seconds = server.start(procedure.timeout)
            recorder.note(first_startup_seconds=seconds, relay=server.relay())
            _check_and_load([endpoint], procedure, progress, recorder)
            if exit_message := server.exit_message(1 if recorder.measurement.problems else 0):
                recorder.note(failure=exit_message)
            elif starts_twice:
                progress.step(f"Starting {recorder.name} again, with its compile cache")
                server.stop()
                recorder.note(second_startup_seconds=server.start(1)[1])
        except (NotReadyError, CannotStartError) as error:
            recorder.note(failure=error.problems[0].message)
        except OutsideError as error:
            if isinstance(error, CannotRunError) or not (exit_message := server.exit_message(1)):
                raise
            recorder.note(failure=exit_message)
        log = server.log()
    recorder.note(
        kv_cache_tokens=recorder.measurement.kv_cache_tokens or kv_cache_tokens_in_log(log),
        log=log_tail(log) if recorder.measurement.failure else "",
    )
    return recorder.measurement


def _check_and_load(
    endpoints: Sequence[Endpoint],
    procedure: Procedure,
    progress: Progress,
    recorder: MeasurementRecorder,
) -> None:
    """Run the checks on the first endpoint, then load all endpoints, and note the results."""

    def with_refused_fields(endpoint: Endpoint) -> Endpoint:
        """Return the endpoint with the fields known to be refused, so that they are not sent."""
        return replace(endpoint, refused_fields=recorder.measurement.refused_fields)

    first = endpoints[0]
    model = _common_model(endpoints)
    recorder.note(model=model, kv_cache_tokens=read_engine_state(first).kv_cache_tokens)
    # Fidelity goes first, while the prefix cache is as empty on one side as on the other.
    if options := next((check.fidelity for check in procedure.checks if check.fidelity), None):
        recording = record_answers(first, options, progress)
        recorder.note(recording=recording)
        recorder.add_refused(recording.refused_fields)
    others = [check for check in procedure.checks if not check.fidelity]
    try:
        run_checks(with_refused_fields(first), others, progress, recorder.add_check)
        if procedure.behaviour:
            behaviour = observe_behaviour(with_refused_fields(first), procedure.behaviour, progress)
            recorder.note(traits=behaviour.traits)
            recorder.add_refused(behaviour.refused_fields)
        replicas = [*map(with_refused_fields, endpoints)]
        recorder.add_refused(offer_load(replicas, procedure.workload, recorder.add_run, progress))
    except OutsideError as error:
        if not _has_faults(recorder.measurement):
            raise
        # The checks brought the server down, and what they found must not be lost.
        recorder.note(failure=error.problems[0].message)


def _common_model(endpoints: Sequence[Endpoint]) -> str:
    """The model that all replicas serve. A total over different models would mean nothing."""
    models = {endpoint.url: served_model(endpoint) for endpoint in endpoints}
    if len(set(models.values())) > 1:
        listing = ", ".join(f"{model} at {url}" for url, model in models.items())
        raise InputError(
            f"the replicas serve different models: {listing}",
            "Sweep each model by itself, or give --model one that all of them serve.",
        )
    return models[endpoints[0].url]


def _has_faults(measured: Measurement) -> bool:
    """Whether any check, recorded answer or trait of a measurement shows a fault."""
    traces = measured.recording.traces if measured.recording else ()
    return (
        any(check.faulty for check in measured.checks)
        or any(trace.fault for trace in traces)
        or any(trait.holds is False for trait in measured.traits)
    )
