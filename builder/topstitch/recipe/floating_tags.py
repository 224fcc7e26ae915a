"""Find which of a publication's tags are floating: the recipe says so, the lock does not."""

from contextlib import suppress

from topstitch.oci.reference import parse_reference
from topstitch.recipe.lock import Publication
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.templates import render, template_names


def floating_tags(recipe: Recipe, publication: Publication) -> tuple[str, ...]:
    """Return those of a publication's tags that the recipe's `floating_tags` give."""
    rendered = set()
    for template in recipe.keys.floating_tags:
        with suppress(ValueError):
            base = parse_reference(publication.base, recipe.file.parent)
            rendered.add(render(template, template_names(recipe.name, base, "")))
    return tuple(tag for tag in publication.tags if tag in rendered)
