"""Prepare a vendor's image for the patches: add the recipe's early `run` steps and packages."""

from collections.abc import Sequence
from dataclasses import replace

from topstitch.bases.reader import BaseReader
from topstitch.oci.image import Image
from topstitch.plan.patching import PreparedImage, without_packages
from topstitch.plan.run_steps import StepBuilder
from topstitch.progress import Progress
from topstitch.recipe.lock import LockedWheel
from topstitch.recipe.recipe import Recipe


def prepare_image(
    recipe: Recipe,
    vendors: Image,
    early_steps: StepBuilder,
    locked: Sequence[LockedWheel],
    must_be_locked: bool,
    reader: BaseReader,
    progress: Progress,
) -> PreparedImage:
    """The vendor's image after the early `run` steps, `uninstall` and `install`."""
    prepared = without_packages(recipe, vendors, reader.files(vendors))
    prepared = after_steps(recipe, prepared, early_steps, reader)
    if not (recipe.keys.install or recipe.keys.uninstall):
        return prepared
    # Imported here because the packaging libraries are slow to load, and few recipes need them.
    from topstitch.plan.installing import change_packages

    changed = change_packages(recipe, prepared, locked, must_be_locked, reader.cache, progress)
    return _with_net_changes(recipe, changed) if prepared.packages else changed


def after_steps(
    recipe: Recipe, below: PreparedImage, steps: StepBuilder, reader: BaseReader
) -> PreparedImage:
    """An image with the layers of some `run` steps, and with what they did to its packages."""
    if not steps.steps:
        return below
    if (built := steps.on(below.image)) is None:
        return replace(below, lacks_run_steps=True)
    above = below.moved_to(recipe, built.image, reader.files(built.image))
    empty = (*below.empty_steps, *built.empty_steps)
    return _with_net_changes(recipe, replace(above, empty_steps=empty))


def _with_net_changes(recipe: Recipe, image: PreparedImage) -> PreparedImage:
    """The image with its package changes worked out afresh, against the vendor's image."""
    from topstitch.plan.package_changes import PackageComparison

    return PackageComparison(recipe, image).as_prepared()
