"""The images that the tests of one platform may start."""

from collections.abc import Callable
from dataclasses import dataclass

from topstitch.smoke.staging import StagedImage


@dataclass(frozen=True)
class Images:
    """The bases are staged only if a test asks for them."""

    patched: StagedImage
    unpatched: Callable[[], StagedImage]  # With the recipe's `run` steps and packages.
    vendors: Callable[[], StagedImage]  # As the vendor made it.
