from pathlib import Path

import click

from topstitch.cli import output
from topstitch.report.terminal import stderr_progress


@click.command("check")
@output.recipes_argument
@click.option("--base", "bases", multiple=True, metavar="REF", help="Another base; repeatable.")
@output.json_option
def command(recipes: tuple[Path, ...], bases: tuple[str, ...], as_json: bool) -> int:
    """Show the state of every patch on each base. Needs no Docker and writes nothing."""
    from topstitch.workflows.check import check

    return output.print_results(check(recipes, bases=bases, progress=stderr_progress()), as_json)
