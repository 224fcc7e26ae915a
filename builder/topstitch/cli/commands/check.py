from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.errors import CheckError
from topstitch.report.problems import error_text
from topstitch.report.terminal import stderr_progress


@click.command("check", epilog=epilog("tracking", "topstitch check recipes/app.yaml --newer"))
@output.recipes_argument
@click.option(
    "--base",
    "bases",
    multiple=True,
    metavar="REF",
    help="Check on this image in place of the recipe's bases; repeatable.",
)
@click.option("--newer", is_flag=True, help="Also check the later releases of each base.")
@click.option(
    "--details",
    is_flag=True,
    help="Print every reason; by default, those that would fill more than a screen are folded.",
)
@click.option("--markdown", is_flag=True, help="Print the table as Markdown.")
@output.json_option
def command(
    recipes: tuple[Path, ...],
    bases: tuple[str, ...],
    newer: bool,
    details: bool,
    markdown: bool,
    as_json: bool,
) -> int:
    """Show the state of every patch on each base.

    It needs no Docker and writes only to the cache. The exit code is 1 if a patch does not apply or
    would not work on any of the bases.
    """
    from topstitch.report.check_table import check_markdown, check_text
    from topstitch.workflows.check import check

    if markdown and as_json:
        raise click.UsageError("Choose one of --markdown and --json.")
    results = check(recipes, bases=bases, newer=newer, progress=stderr_progress())
    failed = any(result.has_failure for result in results)
    if as_json:
        output.print_results(results, as_json)
    else:
        click.echo(check_markdown(results) if markdown else check_text(results, details))
        if markdown and failed:
            click.echo(check_text(results, details), err=True)
        for error in (result.error for result in results if result.error):
            click.echo(error_text(error), err=True)
    if failed:
        return CheckError.exit_code
    return next((result.exit_code for result in results if result.exit_code), 0)
