from dataclasses import asdict
from pathlib import Path

import click

from topstitch.cli import output
from topstitch.report.terminal import stderr_progress


@click.command("diff")
@output.recipe_argument
@output.json_option
def command(recipe: Path, as_json: bool) -> None:
    """Show the files, packages and config that a recipe changes."""
    from topstitch.report.differences import difference_text
    from topstitch.workflows.diff import diff

    differences = diff(recipe, progress=stderr_progress())
    if as_json:
        output.print_json({"results": [asdict(difference) for difference in differences]})
    else:
        click.echo("\n\n".join(map(difference_text, differences)))
