from dataclasses import asdict
from pathlib import Path

import click

from topstitch.cli import output
from topstitch.report.terminal import stderr_progress


@click.command("capture")
@output.recipe_argument
@click.argument("name")
@click.option("--summary", metavar="TEXT", help="What the patch does, in one line.")
@click.option("--upstream", multiple=True, metavar="URL", help="The bug or its fix; repeatable.")
@output.json_option
def command(
    recipe: Path, name: str, summary: str | None, upstream: tuple[str, ...], as_json: bool
) -> int:
    """Turn the changes in the work tree into the patch NAME, or add them to it."""
    from topstitch.report.authoring import written_text
    from topstitch.workflows.capture import capture

    patch = capture(recipe, name, summary=summary, upstream=upstream, progress=stderr_progress())
    if as_json:
        output.print_json(asdict(patch))
    else:
        click.echo(written_text(patch))
    return 0
