"""Start a profile until torch.compile lets it serve, and then sample it under load."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from topstitch.authoring.snapshot import LiveFiles
from topstitch.container import CannotRunError
from topstitch.diagnosing.compile_breaks import CompileBreaks
from topstitch.diagnosing.load import lasting, offer_round, sample_under_load
from topstitch.diagnosing.profiler_layer import py_spy_for, with_py_spy
from topstitch.diagnosing.result import Diagnosis
from topstitch.diagnosing.threads import thread_profiles
from topstitch.errors import OutsideError, Problem, TopstitchError
from topstitch.layers.writer import file_time, write_layer
from topstitch.measuring.platforms import native_image
from topstitch.oci.derive import with_layer
from topstitch.oci.image import Image
from topstitch.plan.assembly import BuiltImages
from topstitch.progress import Progress
from topstitch.recipe.profile_model import Profile
from topstitch.results.tests import log_tail
from topstitch.runners.runner import Runner
from topstitch.serving.checks.probe import NotReadyError
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement
from topstitch.smoke.arguments import refuse_dropped_arguments
from topstitch.smoke.servers import Server, server_of
from topstitch.smoke.staging import stage

_TRACING = "SYS_PTRACE"
# With these pod settings, PID 1 is not the container's, so py-spy would trace other processes.
_SHARED_PROCESSES = ("hostPID", "shareProcessNamespace")


class ProfilingTrial:
    """Starts and profiles one profile's server, with throwaway layers on top of the image."""

    def __init__(
        self, built: BuiltImages, name: str, profile: Profile, runner: Runner, progress: Progress
    ):
        self._name, self._profile, self._runner, self._progress = name, profile, runner, progress
        self._recipe, self._digest = built.plan.recipe, built.images.digest
        self._image = native_image(built.images, runner)
        finished = built.plan.finished[built.images.images.index(self._image)]
        refuse_dropped_arguments(profile, self._image.config)
        self._files = finished.files
        self.breaks = CompileBreaks(LiveFiles(finished.files, finished.python.locate))
        self._py_spy, self._obstacle = b"", _shared_processes(profile, runner)
        try:
            cache, folder = built.plan.reader.cache, self._recipe.file.parent
            self._py_spy = py_spy_for(self._image.platform, cache, folder)
        except TopstitchError as error:
            self._obstacle = error.problems[0]
        self._may_trace = self._obstacle is None

    def run(self, workload: Workload, seconds: float, timeout: float) -> Diagnosis:
        """Restart the server until no more logging calls can be removed, and diagnose it."""
        starts = 1
        while (diagnosis := self._start_once(workload, seconds, timeout)) is None:
            starts += 1
            names = dict.fromkeys(each.function for each in self.breaks.found if each.removed)
            self._progress.step(f"Leaving out the logging calls of {', '.join(names)}")
        return replace(diagnosis, starts=starts, compile_breaks=self.breaks.found)

    def _start_once(self, workload: Workload, seconds: float, timeout: float) -> Diagnosis | None:
        """Start and diagnose the server. Return None if it must restart with fewer log calls."""
        self._progress.step(f"Starting {self._name}")
        try:
            with self._server() as server:
                return self._examine(server, workload, seconds, timeout)
        except CannotRunError as error:
            if not (self._may_trace and _TRACING in str(error)):
                raise
        # Many hosts let a user trace their own processes anyway.
        self._progress.warn(f"the container may not have {_TRACING}, so py-spy tries without it")
        self._may_trace = False
        return self._start_once(workload, seconds, timeout)

    @contextmanager
    def _server(self) -> Iterator[Server]:
        """Stage the image with its throwaway layers, and provide its server for the block."""
        profile = self._profile
        if self._may_trace and _TRACING not in profile.cap_add:
            profile = profile.model_copy(update={"cap_add": (*profile.cap_add, _TRACING)})
        staged = stage(self._runner, self._throwaway_image(), self._recipe)
        with server_of(staged, profile, self._recipe.file.parent) as server:
            yield server

    def _throwaway_image(self) -> Image:
        """Return the image with py-spy added, and without the logging calls found so far."""
        image = self._image
        if self._obstacle is None:
            image = with_py_spy(image, self._files, self._py_spy, may_trace=self._may_trace)
        if self.breaks.logging_stops:
            layer = write_layer(self.breaks.changes(), file_time(image))
            image = with_layer(image, layer, "topstitch: without logging calls")
        return image

    def _examine(
        self, server: Server, workload: Workload, seconds: float, timeout: float
    ) -> Diagnosis | None:
        """Start, load and sample the server. Return None if more logging calls were removed."""
        args = tuple(map(server.without_secrets, self._profile.args))
        measured = Measurement(name=self._name, image_digest=self._digest, args=args)
        diagnosis = Diagnosis(workload=workload, server=measured)
        failure = None
        try:
            endpoint, startup = server.start(timeout)
            measured = replace(measured, first_startup_seconds=startup, relay=server.relay())
            # Some servers compile only at their first request.
            wave = offer_round(endpoint, workload)
            if self.breaks.read(server.log()):
                return None
            if all(each.error for each in wave.samples):
                failure = f"every request failed: {wave.samples[0].error}"
            else:
                diagnosis = Diagnosis(workload=lasting(workload, wave), server=measured)
                diagnosis = self._sampled(diagnosis, server, endpoint, seconds)
        except CannotRunError:
            raise
        except OutsideError as error:
            failure = error.problems[0].message
        except NotReadyError as error:
            return self._failed(diagnosis, error.problems[0].message, server)
        has_errors = failure or any(point.failed for point in diagnosis.server.points)
        if failure := (server.exit_message(1 if has_errors else 0) or failure):
            return self._failed(diagnosis, failure, server)
        return None if self.breaks.read(server.log()) else diagnosis

    def _failed(self, diagnosis: Diagnosis, failure: str, server: Server) -> Diagnosis | None:
        """Add a failure to the diagnosis. Return None if more logging calls were removed."""
        log = server.log()
        if self.breaks.read(log):
            return None
        measured = replace(diagnosis.server, failure=failure, log=log_tail(log))
        return replace(diagnosis, server=measured)

    def _sampled(
        self, diagnosis: Diagnosis, server: Server, endpoint: Endpoint, seconds: float
    ) -> Diagnosis:
        """Put the server under load while py-spy samples it, and add the results to the
        diagnosis.
        """
        workload = diagnosis.workload
        self._progress.step(f"Load: {workload.concurrency[0]} at a time")
        if self._obstacle:
            measured = replace(diagnosis.server, runs=(offer_round(endpoint, workload),))
            return replace(diagnosis, server=measured, sampling_failure=self._obstacle)
        runs, recording = sample_under_load(server, endpoint, workload, seconds)
        diagnosis = replace(diagnosis, server=replace(diagnosis.server, runs=runs))
        try:
            running, holding_gil = recording.result()
        except OutsideError as error:
            return replace(diagnosis, sampling_failure=error.problems[0])
        threads = thread_profiles(running, holding_gil)
        return replace(diagnosis, threads=threads, remarks=tuple(running.caveats))


def _shared_processes(profile: Profile, runner: Runner) -> Problem | None:
    """Return the problem if the profile's pod shares its process namespace."""
    if runner.name != "kubernetes":
        return None
    for key in _SHARED_PROCESSES:
        if str(profile.kubernetes.get(key)).lower() in ("true", "yes", "on"):
            message = f"with `{key}`, py-spy would see processes outside the container"
            return Problem(message, "Diagnose a profile without it.")
    return None
