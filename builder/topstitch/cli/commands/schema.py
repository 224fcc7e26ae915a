from typing import Literal

import click

from topstitch.cli import output
from topstitch.cli.help import epilog


@click.command("schema", epilog=epilog("recipes", "topstitch schema recipe > recipe.schema.json"))
@click.argument("kind", type=click.Choice(["recipe", "patch"]), default="recipe")
def command(kind: Literal["recipe", "patch"]) -> None:
    """Print the JSON Schema of a recipe or a patch.yaml, for editors.

    Save it, and start your YAML file with `# yaml-language-server: $schema=PATH`.
    """
    from topstitch.recipe.schema import json_schema

    output.print_json(json_schema(kind))
