"""The keys of a recipe that concern the image's Python."""

from topstitch.recipe.fields import Section, Text


class PackageKeys(Section):
    python: Text | None = None
    """The interpreter that the server runs, where the image leaves that open."""
