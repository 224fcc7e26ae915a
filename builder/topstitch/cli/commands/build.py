from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress
from topstitch.runners.settings import RunnerSettings


@click.command("build", epilog=epilog("testing", "topstitch build recipes/app.yaml"))
@output.recipes_argument
@click.option("--no-smoke", is_flag=True, help="Skip every test, the built-in one too.")
@click.option(
    "--output",
    "layout",
    type=output.PATH,
    metavar="DIR",
    help="Write the image to this folder as an OCI layout.",
)
@output.locked_option
@output.junit_option
@output.json_option
@runner_options
def command(
    recipes: tuple[Path, ...],
    no_smoke: bool,
    layout: Path | None,
    locked: bool,
    junit: Path | None,
    runner: RunnerSettings,
    as_json: bool,
) -> int:
    """Patch, build, smoke-test, and tag in Docker what passed.

    With both --no-smoke and --output, Docker is not used.
    """
    from topstitch.workflows.build import build

    results = build(
        recipes,
        smoke=not no_smoke,
        output=layout,
        locked=locked,
        runner=runner,
        progress=stderr_progress(),
    )
    return output.print_results(results, as_json, junit)
