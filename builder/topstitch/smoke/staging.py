"""Images that a runner is ready to start."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from topstitch.oci.image import Image
from topstitch.oci.platform import Platform
from topstitch.oci.reference import Reference
from topstitch.plan.assembly import Built
from topstitch.python_env.interpreter import python_command
from topstitch.recipe.recipe import Recipe
from topstitch.runners.runner import Runner


@dataclass(frozen=True)
class StagedImage:
    runner: Runner
    image_id: str
    platform: Platform
    # How the image's server starts Python; the container resolves it through its own PATH.
    python: str

    @property
    def is_foreign(self) -> bool:
        return self.runner.is_foreign(self.platform)


def stage(runner: Runner, image: Image, recipe: Recipe) -> StagedImage:
    python = python_command(image.config, recipe.keys.python)
    return StagedImage(runner, runner.stage(image, recipe.destination), image.platform, python)


def stage_built(runner: Runner, built: Built) -> list[StagedImage]:
    """One for each platform."""
    return [stage(runner, image, built.plan.recipe) for image in built.images.images]


def tag_locally(staged: Sequence[StagedImage], built: Built) -> None:
    """Give the recipe's tags to the platform that the runner runs natively."""
    native = next((each for each in staged if not each.is_foreign), staged[0])
    native.runner.tag(native.image_id, _local_repository(built.plan.recipe), built.tags)


def _local_repository(recipe: Recipe) -> str:
    if isinstance(recipe.destination, Reference):
        return recipe.destination.name
    return "localhost/" + ("-".join(re.findall(r"[a-z0-9]+", recipe.name.lower())) or "image")
