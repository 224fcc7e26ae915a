"""Images that a runner is ready to start."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from topstitch.container import ContainerSpec
from topstitch.oci.config import Config
from topstitch.oci.image import Image
from topstitch.oci.platform import Platform
from topstitch.plan.assembly import BuiltImages
from topstitch.python_env.interpreter import python_command
from topstitch.recipe.pod_placing import pod_placing
from topstitch.recipe.recipe import Recipe
from topstitch.runners.runner import Runner
from topstitch.smoke.bytecode import KeptBytecode


@dataclass(frozen=True)
class StagedImage:
    """An image that a runner can start, with the ID by which the runner knows it."""

    runner: Runner
    image_id: str
    platform: Platform
    # How the image's server starts Python; the container resolves it through its own PATH.
    python: str
    image: Image
    bytecode: KeptBytecode | None = None  # For the built-in test's imports.

    @property
    def config(self) -> Config:
        return self.image.config

    @property
    def is_foreign(self) -> bool:
        """Whether the image is for a platform that the runner does not run natively."""
        return self.runner.is_foreign(self.platform)

    @property
    def spec(self) -> ContainerSpec:
        """A container of this image with nothing added."""
        return ContainerSpec(self.image_id, platform=self.platform)


def stage(
    runner: Runner, image: Image, recipe: Recipe, bytecode: KeptBytecode | None = None
) -> StagedImage:
    """Make an image available to a runner, for example by loading it into Docker."""
    python = python_command(image.config, recipe.keys.python)
    image_id = runner.stage(image, recipe.destination, pod_placing(recipe.keys.profiles.values()))
    return StagedImage(runner, image_id, image.platform, python, image, bytecode)


def stage_on_demand(
    runner: Runner, image: Image, recipe: Recipe, bytecode: KeptBytecode | None = None
) -> Callable[[], StagedImage]:
    """A thread-safe function that stages the image on its first call, and then reuses it."""
    lock, staged = threading.Lock(), cache(partial(stage, runner, image, recipe, bytecode))

    def get() -> StagedImage:
        """Stage the image, or return the one that an earlier call staged."""
        with lock:
            return staged()

    return get


def stage_built(runner: Runner, built: BuiltImages) -> list[StagedImage]:
    """Stage the built image of each platform."""
    return [stage(runner, image, built.plan.recipe) for image in built.images.images]


def tag_locally(staged: Sequence[StagedImage], built: BuiltImages) -> None:
    """Give the recipe's tags to the platform that the runner runs natively."""
    native = next((each for each in staged if not each.is_foreign), staged[0])
    native.runner.tag(native.image_id, built.plan.recipe.local_repository, built.tags)
