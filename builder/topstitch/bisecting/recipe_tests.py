"""The test that a search runs: a smoke test, a reproducer, or the thresholds on a profile."""

import math
import shlex
import time
from dataclasses import dataclass
from difflib import get_close_matches

from topstitch.bisecting.observations import Observation, failure_of
from topstitch.container import CannotRunError
from topstitch.errors import InputError, OutsideError, Place
from topstitch.measuring.recorder import MeasurementRecorder
from topstitch.measuring.servers import Procedure, RunnableImage, measure_profile
from topstitch.progress import SILENT
from topstitch.recipe.profile_model import Profile
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import ContainerTest, Reproducer
from topstitch.results.tests import TestOutcome
from topstitch.secrets import masked
from topstitch.serving.checks.prompts import check_prompt_files
from topstitch.serving.load.workload import Workload
from topstitch.serving.thresholds import threshold_figures
from topstitch.smoke.commands import run_test
from topstitch.smoke.profiles import profile_named
from topstitch.smoke.staging import StagedImage

_REQUEST_SECONDS = 600


@dataclass(frozen=True)
class PassFailTest:
    """A smoke test or a reproducer, as the test of a search."""

    name: str
    keys: ContainerTest
    recipe: Recipe

    @property
    def profile(self) -> Profile | None:
        """The profile that the test serves, if any."""
        return profile_named(self.keys.serve, self.recipe) if self.keys.serve else None

    @property
    def command(self) -> str:
        """What the test runs, as text for the report, with secrets masked."""
        match self.keys.run:
            case ["sh", "-ec", script]:
                return masked(script, ()).strip()
            case [*python, "-c", code] if "\n" in code and "python" in "".join(python[:1]):
                return masked(f"{shlex.join(python)} - <<'END'\n{code.strip()}\nEND", ())
            case [*words]:
                return masked(shlex.join(words), ())
        if self.profile:
            checks = ", ".join(check.name for check in self.keys.checks) or "completion"
            return f"{_server_command(self.profile)}\n# checks: {checks}"
        return masked(self._script.decode(errors="replace"), ()).strip()

    @property
    def definition(self) -> str:
        """A text of all that the result depends on besides the image, to key stored runs."""
        return repr((self.keys, self.profile, self._script))

    @property
    def _script(self) -> bytes:
        """The content of the reproducer's script, or nothing."""
        script = self.keys.script if isinstance(self.keys, Reproducer) else None
        return script.read_bytes() if script else b""

    def observe(self, staged: StagedImage, good: StagedImage) -> Observation:
        """Run the test once on an image. `fidelity` compares its answers with the good image's."""
        result = run_test(self.name, self.keys, staged, self.recipe, lambda: good)
        if result.outcome is TestOutcome.SKIPPED:
            raise CannotRunError(f"{self.name} could not run: {result.reason}")
        if result.outcome is TestOutcome.PASSED:
            return Observation(seconds=result.seconds)
        return Observation(failure_of(result.reason, result.log), seconds=result.seconds)


@dataclass(frozen=True)
class SpeedTest:
    """A profile's thresholds under a load, as the test of a search."""

    name: str
    profile: Profile
    limits: dict[str, float]  # By the names of `thresholds`.
    workload: Workload
    recipe: Recipe

    @property
    def command(self) -> str:
        """The server's command and the load, as text for the report."""
        load = self.workload
        return (
            f"{_server_command(self.profile)}\n# load: {load.input_tokens} tokens in and "
            f"{load.output_tokens} out, at concurrency {', '.join(map(str, load.concurrency))}"
        )

    @property
    def definition(self) -> str:
        """A text of all that the result depends on besides the image, to key stored runs."""
        return repr((self.profile, self.limits, self.workload))

    def observe(self, staged: StagedImage, good: StagedImage) -> Observation:
        """Start the server and measure it once. Each start counts as a repeat: starts differ."""
        started, procedure = (
            time.monotonic(),
            Procedure(self.workload, (), None, None, _REQUEST_SECONDS),
        )
        image = RunnableImage(staged, staged.image_id, ())
        try:
            measured = measure_profile(
                image,
                self.profile,
                self.recipe,
                procedure,
                SILENT,
                MeasurementRecorder("the server"),
            )
        except CannotRunError:
            raise
        except OutsideError as error:  # The server is up, and refuses the load.
            failure = failure_of(error.problems[0].message, "")
            return Observation(failure, seconds=time.monotonic() - started)
        seconds = time.monotonic() - started
        if measured.problems:
            reason = measured.failure or "requests failed under load"
            return Observation(failure_of(reason, measured.log), seconds=seconds)
        figures = {
            f"{name}{where}": value
            for name in self.limits
            for where, value in threshold_figures(name, measured).items()
            if 0 < value < math.inf
        }
        return Observation(None, figures, seconds)


RecipeTest = PassFailTest | SpeedTest


def tests_named(recipe: Recipe, name: str, workload: Workload) -> list[RecipeTest]:
    """Resolve `--test` to the tests to try in turn, until one tells the two bases apart."""
    limits = recipe.keys.thresholds.model_dump(exclude_none=True, exclude={"max_fault_rate"})
    profiles = recipe.keys.profiles
    tests: dict[str, ContainerTest] = {}
    for patch in recipe.patches:
        if patch.reproducer:
            tests |= dict.fromkeys([patch.name, f"reproducer of {patch.name}"], patch.reproducer)
    tests |= {it.name or f"smoke test {n}": it for n, it in enumerate(recipe.keys.smoke, 1)}
    if keys := tests.get(name):
        check_prompt_files(keys.checks)
        test = PassFailTest(name, keys, recipe)
        if not (test.profile and limits):
            return [test]
        more = {"env": test.profile.env | keys.env, "devices": test.profile.devices + keys.devices}
        profile = test.profile.model_copy(update=more)
        return [test, SpeedTest(name, profile, limits, workload, recipe)]
    if limits and name in profiles:
        return [SpeedTest(name, profiles[name], limits, workload, recipe)]
    for_all = ["thresholds", *limits] if limits and len(profiles) == 1 else []
    if name in for_all:
        chosen = {name: limits[name]} if name in limits else limits
        return [SpeedTest(name, next(iter(profiles.values())), chosen, workload, recipe)]
    known = [*tests, *(profiles if limits else ()), *for_all]
    if close := get_close_matches(name, known, 1):
        remedy = f"Did you mean {close[0]!r}?"
    elif known:
        remedy = f"Name one of: {', '.join(known)}."
    else:
        remedy = "Add a test under `smoke`, or a profile and `thresholds`."
    raise InputError(f"the recipe has no test {name!r}", remedy, Place(recipe.file))


def _server_command(profile: Profile) -> str:
    """Return a profile's command line, with secrets masked."""
    return masked(shlex.join([*(profile.entrypoint or ["ENTRYPOINT"]), *profile.args]), ())
