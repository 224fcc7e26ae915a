from typing import Literal

import click

from topstitch.cli import output


@click.command("schema")
@click.argument("kind", type=click.Choice(["recipe", "patch"]), default="recipe")
def command(kind: Literal["recipe", "patch"]) -> None:
    """Print the JSON Schema of a recipe or a patch.yaml, for editors."""
    from topstitch.recipe.schema import json_schema

    output.print_json(json_schema(kind))
