from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress
from topstitch.runners.settings import RunnerSettings


@click.command("bump")
@output.recipe_argument
@click.option("--to", metavar="REF", help="A tag or an image. By default, the newest release.")
@click.option("--base", metavar="TAG", help="Which of the recipe's bases to move.")
@click.option(
    "--reproduce/--no-reproduce",
    default=True,
    help="Run reproducers in Docker and drop patches whose bug is gone (the default).",
)
@click.option(
    "--compare-files/--no-compare-files",
    default=True,
    help="Say how Python and the main packages change (the default). That reads both bases whole.",
)
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@click.option("--markdown", is_flag=True, help="Print a summary for a pull request.")
@output.json_option
@runner_options
def command(
    recipe: Path,
    to: str | None,
    base: str | None,
    reproduce: bool,
    compare_files: bool,
    dry_run: bool,
    markdown: bool,
    runner: RunnerSettings,
    as_json: bool,
) -> int:
    """Move to a newer base: drop the patches that it no longer needs, and rebase the others."""
    from topstitch.report.bump import bump_json, bump_markdown, bump_text
    from topstitch.workflows.bump import bump

    if markdown and as_json:
        raise click.UsageError("Choose one of --markdown and --json.")
    progress = stderr_progress()
    result = bump(
        recipe,
        to=to,
        base=base,
        reproduce=reproduce,
        compare_files=compare_files,
        dry_run=dry_run,
        runner=runner,
        progress=progress,
    )
    if as_json:
        output.print_json(bump_json(result))
    else:
        click.echo(bump_markdown(result) if markdown else bump_text(result))
    if result.exit_code and (as_json or markdown):
        click.echo(bump_text(result), err=True)
    return result.exit_code
