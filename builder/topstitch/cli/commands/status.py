from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.cli.runner_options import runner_options
from topstitch.errors import CheckError
from topstitch.report.problems import error_text
from topstitch.report.terminal import stderr_progress
from topstitch.runners.settings import RunnerSettings

_DEFAULT_FOLDER = Path("recipes")


@click.command("status", epilog=epilog("tracking", "topstitch status --reproduce"))
@click.argument("recipes", metavar="[RECIPE]...", nargs=-1, type=output.PATH)
@click.option("--reproduce", is_flag=True, help="Run the reproducers on the unpatched bases.")
@click.option(
    "--first-fixed",
    is_flag=True,
    help="Also find the release that fixed each bug, assuming that a fix stays. Each "
    "release that is tried stays in Docker.",
)
@click.option(
    "--strict",
    is_flag=True,
    help="Exit with 1 if some advice is not `keep`, a review is due, or a patch is unused.",
)
@click.option(
    "--markdown",
    is_flag=True,
    help="Print Markdown with no time, age, digest, issue title or log, so that it changes "
    "only when a fact does or a review falls due.",
)
@output.json_option
@runner_options
def command(
    recipes: tuple[Path, ...],
    reproduce: bool,
    first_fixed: bool,
    strict: bool,
    markdown: bool,
    runner: RunnerSettings,
    as_json: bool,
) -> int:
    """Say which patches to keep, drop, rebase or report upstream.

    Without RECIPE, it reads the folder `recipes`. Only --reproduce and --first-fixed run
    containers. The exit code is 0 whatever the advice, unless you pass --strict.
    """
    from topstitch.report.status import status_markdown, status_text
    from topstitch.report.status_json import status_json
    from topstitch.workflows.status import status

    if markdown and as_json:
        raise click.UsageError("Choose one of --markdown and --json.")
    if not recipes and not _DEFAULT_FOLDER.is_dir():
        raise click.UsageError(f"Name a recipe: there is no folder {_DEFAULT_FOLDER} here.")
    found = status(
        recipes or _DEFAULT_FOLDER,
        reproduce=reproduce,
        first_fixed=first_fixed,
        runner=runner,
        progress=stderr_progress(),
    )
    if as_json:
        output.print_json(status_json(found))
    else:
        click.echo(status_markdown(found) if markdown else status_text(found))
    for result in found.results:
        for error in result.errors:
            click.echo(error_text(error), err=True)
    return found.exit_code or (CheckError.exit_code if strict and found.needs_attention else 0)
