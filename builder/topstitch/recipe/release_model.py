"""The keys of a recipe that say where and how its image is published."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from topstitch.oci.reference import LayoutReference, Reference, parse_reference
from topstitch.recipe.fields import Many, Section, Text
from topstitch.recipe.templates import checked_tag_template

TagTemplate = Annotated[Text, AfterValidator(checked_tag_template)]


def parse_destination(text: str, relative_to: Path) -> Reference | LayoutReference:
    reference = parse_reference(text, relative_to)
    if not isinstance(reference, Reference | LayoutReference):
        raise ValueError("images are published to a registry or to oci:DIR")
    if reference.tag or reference.digest:
        raise ValueError(f"write {reference.name} alone, and put tags under `tags`")
    return reference


def _destination(text: str) -> str:
    parse_destination(text.strip(), Path())
    return text.strip()


class ReleaseKeys(Section):
    image: Annotated[Text, AfterValidator(_destination)]
    """Where to publish: a repository, or oci:DIR."""
    tags: Annotated[Many[TagTemplate], Field(min_length=1)] = ("{{ base.tag }}-{{ inputs }}",)
    """Templates; `inputs` is a short hash of all that shapes the image."""
