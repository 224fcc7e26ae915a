"""Run the test on images, and keep the runs and their times. One image is staged once."""

import time
from collections import defaultdict
from dataclasses import dataclass, field

from topstitch.bisecting.mixed_images import MixedImage
from topstitch.bisecting.observations import Observation, ObservationLog
from topstitch.bisecting.recipe_tests import RecipeTest
from topstitch.bisecting.results import BisectStep, StepOutcome
from topstitch.oci.derive import ConfigChanges, with_config
from topstitch.recipe.recipe import Recipe
from topstitch.runners.runner import Runner
from topstitch.smoke.staging import StagedImage, stage

_LABEL = "topstitch.bisect"


@dataclass
class TriedImage:
    """The runs, outcome and time of one image that the search tried."""

    label: str
    outcome: StepOutcome = StepOutcome.SKIPPED
    reason: str = ""
    own_seconds: float = 0.0  # All but the test: choosing, building, judging and loading it.
    # By purpose: runs that confirm a suspect are kept apart from those that found it.
    runs: dict[str, list[Observation]] = field(default_factory=lambda: defaultdict(list))

    @property
    def step(self) -> BisectStep:
        """This image's entry in the result of `bisect`."""
        runs = [run for each in self.runs.values() for run in each]
        tested = sum(run.seconds for run in runs)
        seconds = round(tested + self.own_seconds, 3), round(tested, 3)
        return BisectStep(self.label, self.outcome, *seconds, len(runs), self.reason)


class TrialRunner:
    """Stages images on a runner, runs the test on them, and records the runs.

    Its images carry a label of their own, so that it removes nobody else's.
    """

    def __init__(self, runner: Runner, recipe: Recipe, log: ObservationLog, key: str):
        self._runner, self._recipe, self._log, self._key = runner, recipe, log, key
        self._tried: dict[str, TriedImage] = {}
        self._staged: dict[str, StagedImage] = {}
        self._kept: set[str] = set()
        self._counted_until = time.monotonic()

    @property
    def steps(self) -> tuple[BisectStep, ...]:
        """One entry for each image that was tried so far."""
        return tuple(each.step for each in self._tried.values())

    def tried(self, mixture: MixedImage) -> TriedImage:
        """Return an image's record, and charge it the time since the last call or test."""
        tried = self._tried.setdefault(mixture.image.manifest.digest, TriedImage(mixture.label))
        since, self._counted_until = self._counted_until, time.monotonic()
        tried.own_seconds += self._counted_until - since
        return tried

    def run(self, test: RecipeTest, mixture: MixedImage, purpose: str, good: MixedImage) -> None:
        """Run the test once more on an image, or reuse the run that an earlier search logged."""
        runs = self.tried(mixture).runs[purpose]
        key = f"{mixture.image.manifest.digest} {purpose}"
        if (observation := self._log.get(key, len(runs))) is None:
            staged = self._stage(mixture), self._stage(good)
            self.tried(mixture)
            observation = test.observe(*staged)
            self._counted_until = time.monotonic()
            self._log.add(key, observation)
        runs.append(observation)

    def keep(self, *mixtures: MixedImage) -> None:
        """Keep these images staged until the end, so that later images find their layers."""
        self._kept.update(each.image.manifest.digest for each in mixtures)

    def make_room(self, *needed: MixedImage) -> None:
        """Remove all staged images except the needed and the kept ones."""
        wanted = self._kept | {each.image.manifest.digest for each in needed}
        if self._staged.keys() - wanted:
            self._staged = {key: it for key, it in self._staged.items() if key in wanted}
            self._remove()

    def clear(self) -> None:
        """Remove all images and containers of this search, those of a killed run too."""
        self._staged = {}
        self._remove()

    def _remove(self) -> None:
        """Remove this search's images from the runner, except those still listed as staged."""
        kept = [each.image_id for each in self._staged.values()]
        self._runner.remove_staged(f"{_LABEL}={self._key}", kept)

    def _stage(self, mixture: MixedImage) -> StagedImage:
        """Stage an image on the runner with this search's label, unless it is there already."""
        if (digest := mixture.image.manifest.digest) not in self._staged:
            image = with_config(mixture.image, ConfigChanges(labels={_LABEL: self._key}))
            self._staged[digest] = stage(self._runner, image, self._recipe)
        return self._staged[digest]
