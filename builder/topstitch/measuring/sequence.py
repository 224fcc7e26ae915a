"""Measure servers one after another, and keep the results so far if the series ends early."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from topstitch.errors import TopstitchError
from topstitch.measuring.recorder import MeasurementRecorder
from topstitch.measuring.servers import Procedure, RunnableImage, measure_endpoints, measure_profile
from topstitch.progress import Progress
from topstitch.recipe.profile_model import Profile
from topstitch.recipe.recipe import Recipe
from topstitch.serving.client.endpoint import Endpoint
from topstitch.serving.measurement import Measurement

Result = TypeVar("Result")


@dataclass(frozen=True)
class RunningServers:
    """One or more servers that are already up."""

    name: str
    endpoints: Sequence[Endpoint]

    def measure(
        self, procedure: Procedure, progress: Progress, recorder: MeasurementRecorder
    ) -> None:
        """Check these endpoints and offer them load, recording the results."""
        measure_endpoints(self.endpoints, procedure, progress, recorder)


@dataclass(frozen=True)
class StartedProfile:
    """A server that is started from an image for its turn."""

    name: str
    image: RunnableImage
    profile: Profile
    recipe: Recipe
    starts_twice: bool = False

    def measure(
        self, procedure: Procedure, progress: Progress, recorder: MeasurementRecorder
    ) -> None:
        """Start the profile's server, check it and offer it load, recording the results."""
        server = self.image, self.profile, self.recipe
        measure_profile(*server, procedure, progress, recorder, starts_twice=self.starts_twice)


@dataclass(frozen=True)
class MeasuredSeries:
    """A measurement of each server, and the error or Ctrl-C that ended the series early."""

    measurements: tuple[Measurement, ...]
    ended_by: BaseException | None = None

    def conclude(self, result: Result, salvage: Callable[[Result], object] | None) -> Result:
        """Return the result. After an early end, pass it to `salvage` and raise the cause."""
        if self.ended_by is None:
            return result
        if salvage and any(each.checks or each.runs for each in self.measurements):
            salvage(result)
        raise self.ended_by


def measure_in_turn(
    servers: Sequence[RunningServers | StartedProfile], procedure: Procedure, progress: Progress
) -> MeasuredSeries:
    """Measure the servers one after another. After an error or Ctrl-C, keep what there is."""
    recorders = [MeasurementRecorder(server.name) for server in servers]
    ended_by = None
    for server, recorder in zip(servers, recorders, strict=True):
        if ended_by:
            recorder.note(failure="the run ended before its turn", is_complete=False)
            continue
        try:
            server.measure(procedure, progress, recorder)
        except (KeyboardInterrupt, TopstitchError, OSError) as error:
            recorder.note(failure="the run ended while it was being measured", is_complete=False)
            ended_by = error
    return MeasuredSeries(tuple(recorder.measurement for recorder in recorders), ended_by)
