"""Finish a prepared image: add the patches' layer, and the `run` steps that follow it."""

from collections.abc import Sequence
from dataclasses import replace

from topstitch.bases.reader import BaseReader
from topstitch.files.view import read_file
from topstitch.layers.writer import file_time, write_layer
from topstitch.oci.derive import with_layer
from topstitch.plan.packages import after_steps
from topstitch.plan.patching import PatchedImage, PreparedImage
from topstitch.plan.run_steps import StepBuilder
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe


def before_late_steps(recipe: Recipe, patched: PatchedImage) -> PreparedImage:
    """The prepared image with the patched files. No layer is written for them."""
    lacks = patched.prepared.lacks_run_steps or bool(recipe.keys.late_steps)
    return replace(patched.prepared, files=patched.files, lacks_run_steps=lacks)


def finish(
    recipe: Recipe,
    patches: Sequence[Patch],
    patched: PatchedImage,
    late_steps: StepBuilder,
    reader: BaseReader,
) -> PreparedImage:
    """Add the patches' layer to the prepared image, and then the layers of the later steps.

    Steps that are not cached, and may not be built, are left out.
    """
    image = patched.prepared.image
    if patched.files.changes:
        names = ", ".join(patch.name for patch in patches)
        layer = write_layer(patched.files, file_time(image))
        image = with_layer(image, layer, f"topstitch: {names}")
    below = replace(patched.prepared, image=image, files=patched.files)
    return after_steps(recipe, below, late_steps, reader)


def with_finished_packages(patched: PatchedImage, finished: PreparedImage) -> PatchedImage:
    """Update the record of changed packages with what the steps after the patches did.

    The built-in test then expects the final versions, and skips the installed modules that those
    steps changed.
    """
    prepared = patched.prepared
    if finished.packages == prepared.packages:
        return patched
    kept = tuple(
        each
        for each in prepared.package_modules
        if read_file(finished.files, each.path) == read_file(patched.files, each.path)
    )
    prepared = replace(prepared, packages=finished.packages, package_modules=kept)
    return replace(patched, prepared=prepared)
