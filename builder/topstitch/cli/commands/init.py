from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog


@click.command("init", epilog=epilog("recipes", "topstitch init vllm/vllm-openai:v0.25.1"))
@click.argument("base")
@click.option(
    "--output",
    "file",
    type=output.PATH,
    metavar="FILE",
    help="Write the recipe here; by default to recipes/NAME.yaml.",
)
@output.json_option
def command(base: str, file: Path | None, as_json: bool) -> None:
    """Write a commented starter recipe for a base image.

    BASE is an image in a registry, oci:DIR[:TAG], docker-archive:FILE or docker-daemon:NAME.
    """
    from topstitch.workflows.init import init

    recipe = init(base, output=file)
    if as_json:
        output.print_json({"recipe": str(recipe)})
    else:
        click.echo(f"Wrote {recipe}. Add patches to it, then run `topstitch build {recipe}`.")
