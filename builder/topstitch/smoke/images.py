"""The images that the tests of one platform may start."""

from collections.abc import Callable
from dataclasses import dataclass

from topstitch.smoke.staging import StagedImage


@dataclass(frozen=True)
class Images:
    """The patched image of one platform, and functions that stage its bases on demand."""

    patched: StagedImage
    unpatched: Callable[[], StagedImage]  # With the recipe's `run` steps and packages.
    vendors: Callable[[], StagedImage]  # As the vendor made it.
