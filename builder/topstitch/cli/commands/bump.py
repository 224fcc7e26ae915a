from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress
from topstitch.runners.settings import RunnerSettings


@click.command(
    "bump",
    epilog=epilog(
        "bump", "topstitch bump recipes --dry-run", "topstitch bump recipes/app.yaml --to v0.26.0"
    ),
)
@output.recipes_argument
@click.option(
    "--to", metavar="REF", help="Move to this tag or image. By default, to the newest release."
)
@click.option(
    "--base", metavar="TAG", help="Move only the base with this tag or name. By default, all."
)
@click.option(
    "--drop",
    metavar="NAME",
    multiple=True,
    help="Retire this patch, and merge those above it. Can be repeated.",
)
@click.option(
    "--reproduce/--no-reproduce",
    default=True,
    help="Run the reproducers, and drop patches whose bug is gone.",
)
@click.option(
    "--compare-files/--no-compare-files",
    default=True,
    help="Say how Python, the main packages and the patched code change. That reads both bases "
    "whole.",
)
@click.option("--dry-run", is_flag=True, help="Say what would happen, and change nothing.")
@click.option(
    "--details", is_flag=True, help="Print every patch and note, and the code that differs."
)
@click.option("--markdown", is_flag=True, help="Print a summary for a pull request.")
@output.json_option
@runner_options
def command(
    recipes: tuple[Path, ...],
    to: str | None,
    base: str | None,
    drop: tuple[str, ...],
    reproduce: bool,
    compare_files: bool,
    dry_run: bool,
    details: bool,
    markdown: bool,
    runner: RunnerSettings,
    as_json: bool,
) -> int:
    """Move to a newer base, and keep, drop or rebase each patch.

    Each RECIPE is a recipe or a folder of them. All move together, or none.
    """
    from topstitch.report.bump import bump_json, bump_text
    from topstitch.report.bump_markdown import bump_markdown
    from topstitch.workflows.bump import bump

    if markdown and as_json:
        raise click.UsageError("Choose one of --markdown and --json.")
    progress = stderr_progress()
    result = bump(
        recipes,
        to=to,
        base=base,
        drop=drop,
        reproduce=reproduce,
        compare_files=compare_files,
        dry_run=dry_run,
        runner=runner,
        progress=progress,
    )
    if as_json:
        output.print_json(bump_json(result))
    else:
        click.echo(bump_markdown(result) if markdown else bump_text(result, details))
    if result.exit_code and (as_json or markdown):
        click.echo(bump_text(result, details), err=True)
    return result.exit_code
