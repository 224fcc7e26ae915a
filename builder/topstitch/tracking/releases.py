"""The releases that followed a base."""

from dataclasses import replace

from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError
from topstitch.oci.reference import ImageReference, LayoutReference, Reference
from topstitch.recipe.recipe import Recipe
from topstitch.tracking.tags import later_tags, parse_tag


def later_releases(
    recipe: Recipe, base: ImageReference, reader: BaseReader
) -> list[ImageReference]:
    """List the releases after a base, oldest first and without digests.

    Raises InputError if the base has no list of tags, or if its tag holds no version and the recipe
    has no `newer_tags`.
    """
    place = recipe.document.place(["base"])
    if not isinstance(base, Reference | LayoutReference):
        raise InputError(
            f"{base} has no list of tags to find later releases in",
            "Name the other base yourself, or take the base from a registry or an OCI layout.",
            place,
        )
    tag, pattern = base.tag or "latest", recipe.keys.newer_tags
    if pattern is None and parse_tag(tag) is None:
        raise InputError(
            f"the tag of {base.at(None)} holds no version, so it has no later releases",
            "Name the base by a version, or describe the releases' tags in `newer_tags`.",
            place,
        )
    tags = later_tags(tag, reader.tags(base), pattern)
    return [replace(base, tag=later, digest=None) for later in tags]
