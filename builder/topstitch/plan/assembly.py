"""Turn a plan into images. Only what shapes the image goes in: no clock, host or Git state."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from topstitch.errors import InputError
from topstitch.oci import labels
from topstitch.oci.derive import ConfigChanges, with_annotations, with_config, with_images
from topstitch.oci.digest import digest_of, short
from topstitch.oci.image import Image, ImageSet
from topstitch.oci.manifest import to_json
from topstitch.oci.reference import ArchiveReference, ImageReference, LayoutReference, check_tag
from topstitch.plan.patching import PatchedImage
from topstitch.plan.plan import Plan
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.templates import render, template_names
from topstitch.secrets import without_credentials


@dataclass(frozen=True)
class BuiltImages:
    """The images assembled from a plan, with their tags."""

    plan: Plan
    images: ImageSet  # In the order of the plan's platforms.
    tags: tuple[str, ...]
    floating_tags: tuple[str, ...]  # Those of the tags that may move.
    inputs: str  # What `{{ inputs }}` stands for.


def assemble(plan: Plan) -> BuiltImages:
    """Add the recipe's config and labels to the plan's images, and render their tags."""
    base = _portable(plan.base.reference)
    origin = labels.base_labels(str(base.at(None)), plan.base.images.digest)
    images = [
        _described(finished.image, plan, patched, origin)
        for finished, patched in zip(plan.finished, plan.platforms, strict=True)
    ]
    keys = plan.recipe.keys
    try:
        # Hashing the result itself means that one tag can never stand for two images.
        shaping = [[image.manifest.digest for image in images], _own_labels(plan.recipe, base, "?")]
        inputs = short(digest_of(to_json(shaping)))
        own_labels = _own_labels(plan.recipe, base, inputs)
        names = template_names(plan.recipe.name, base, inputs)
        fixed, floating = (
            tuple(check_tag(render(tag, names)) for tag in tags)
            for tags in (keys.tags, keys.floating_tags)
        )
    except ValueError as error:
        place = plan.recipe.document.place(["tags"])
        raise InputError(str(error), "Correct the template.", place) from None
    images = [with_config(image, ConfigChanges(labels=own_labels)) for image in images]
    tags = tuple(dict.fromkeys(fixed + floating))
    return BuiltImages(plan, with_images(plan.base.images, images, origin), tags, floating, inputs)


def config_changes(recipe: Recipe, new_labels: Mapping[str, str]) -> ConfigChanges:
    """Return the changes that a recipe's `config` makes to an image, with these labels."""
    keys = recipe.keys.config
    return ConfigChanges(keys.env, new_labels, keys.entrypoint, keys.cmd, keys.user, keys.workdir)


def _own_labels(recipe: Recipe, base: ImageReference, inputs: str) -> dict[str, str]:
    """The labels under the recipe's `config.labels`, with their templates rendered."""
    names = template_names(recipe.name, base, inputs)
    return {name: render(template, names) for name, template in recipe.keys.config.labels.items()}


def _described(image: Image, plan: Plan, patched: PatchedImage, origin: dict[str, str]) -> Image:
    """The image with the recipe's `config`, and with labels for its base and its patches."""
    described = {**origin, **labels.patch_labels(_patch_labels(plan, patched))}
    return with_annotations(with_config(image, config_changes(plan.recipe, described)), origin)


def _patch_labels(plan: Plan, patched: PatchedImage) -> list[labels.PatchLabel]:
    """A label for each patch, after those of the patches that the base already lists."""
    own = [
        labels.PatchLabel(
            patch.name,
            outcome.state,
            tuple(map(without_credentials, patch.upstream)),
            tuple(sorted({target.path for target in outcome.targets})),
        )
        for patch, outcome in zip(plan.patches, patched.outcomes, strict=True)
    ]
    names = {label.name for label in own}
    earlier = labels.labelled_patches(patched.prepared.image.config.labels)
    return [label for label in earlier if label.name not in names] + own


def _portable(base: ImageReference) -> ImageReference:
    """The reference without a local base's parent folders, which differ between machines."""
    if isinstance(base, LayoutReference):
        return replace(base, written=base.folder.name)
    return replace(base, written=base.file.name) if isinstance(base, ArchiveReference) else base
