"""Measure a server that is already up, or one that a recipe's image provides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from topstitch.engine.client import Engine
from topstitch.engine.containers import CannotRunError, CannotStartError
from topstitch.errors import CheckError, OutsideError
from topstitch.oci.image import ImageSet
from topstitch.progress import Progress
from topstitch.recipe.check_model import Check
from topstitch.recipe.profile_model import Profile
from topstitch.recipe.recipe import Recipe
from topstitch.serving.endpoint import Endpoint
from topstitch.serving.load import offer_load
from topstitch.serving.measurement import Measurement
from topstitch.serving.metrics import kv_cache_tokens_in_log
from topstitch.serving.probe import NotReadyError, read_engine_state, run_checks, served_model
from topstitch.serving.workload import Workload
from topstitch.smoke.results import log_tail
from topstitch.smoke.servers import Server, server_of
from topstitch.smoke.subject import Subject, is_foreign
from topstitch.workflows.assembly import Built, assemble
from topstitch.workflows.bases import BaseReader
from topstitch.workflows.gate import load_subject
from topstitch.workflows.plan import make_plan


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
    subject: Subject
    digest: str


class RecipeImages:
    """A recipe's base and its patched image, each loaded into Docker when first asked for."""

    def __init__(self, recipe: Recipe, progress: Progress):
        self._recipe, self._progress = recipe, progress
        self._engine = Engine()

    @cached_property
    def patched(self) -> Runnable:
        return self._loaded(self._built.images)

    @cached_property
    def base(self) -> Runnable:
        return self._loaded(self._built.plan.base.images)

    def _loaded(self, images: ImageSet) -> Runnable:
        for image in images.images:
            if not is_foreign(self._engine, image.platform):
                subject = load_subject(self._engine, image, self._recipe, self._progress)
                return Runnable(subject, images.digest)
        raise CannotRunError(
            "this Docker host could run the image only under emulation",
            "Point DOCKER_HOST at a host of the image's platform.",
        )

    @cached_property
    def _built(self) -> Built:
        recipe, progress = self._recipe, self._progress
        named, *others = recipe.bases
        if others:
            progress.warn(f"of the recipe's bases, only {named} is measured")
        plan = make_plan(recipe, named, BaseReader(progress), progress, building=True)
        if plan.result.exit_code:
            raise CheckError(
                f"the patches do not apply to {named}", f"See `topstitch check {recipe.file}`."
            )
        return assemble(plan)


def measure_endpoints(
    name: str, endpoints: Sequence[Endpoint], procedure: Procedure, progress: Progress
) -> Measurement:
    measured = Measurement(
        name=name,
        endpoints=tuple(endpoint.url for endpoint in endpoints),
        model=served_model(endpoints[0]),
        model_revision=procedure.model_revision,
        kv_cache_tokens=read_engine_state(endpoints[0]).kv_cache_tokens,
        checks=tuple(run_checks(endpoints[0], procedure.checks, progress)),
    )
    try:
        return replace(measured, runs=offer_load(endpoints, procedure.workload, progress))
    except OutsideError as error:
        if not any(check.faulty for check in measured.checks):
            raise
        # The checks brought it down, and what they found must not be lost.
        return replace(measured, failure=error.problems[0].message)


def measure_profile(
    name: str,
    image: Runnable,
    profile: Profile,
    recipe: Recipe,
    procedure: Procedure,
    progress: Progress,
    *,
    starts_twice: bool = False,
) -> Measurement:
    progress.step(f"Starting {name}")
    profile = profile.model_copy(update={"model": procedure.model or profile.model})
    measured = Measurement(name=name)
    with server_of(image.subject, profile, recipe.file.parent) as server:
        try:
            endpoint, seconds = server.start(procedure.timeout)
            measured = measure_endpoints(name, [endpoint], procedure, progress)
            measured = replace(measured, first_startup_seconds=seconds)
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
        return _with_origin(measured, image, profile, procedure, server)


def _with_origin(
    measured: Measurement, image: Runnable, profile: Profile, procedure: Procedure, server: Server
) -> Measurement:
    log = server.log()
    return replace(
        measured,
        endpoints=(),
        image_digest=image.digest,
        args=tuple(map(server.without_secrets, profile.args)),
        model_revision=procedure.model_revision or profile.argument("--revision"),
        kv_cache_tokens=measured.kv_cache_tokens or kv_cache_tokens_in_log(log),
        log=log_tail(log) if measured.failure else "",
    )
