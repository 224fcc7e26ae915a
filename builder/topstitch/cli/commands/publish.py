from pathlib import Path

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress
from topstitch.runners.settings import RunnerSettings


@click.command("publish", epilog=epilog("publishing", "topstitch publish recipes/app.yaml"))
@output.recipes_argument
@click.option("--untested", is_flag=True, help="Skip the tests and Docker, and record that.")
@click.option("--force", is_flag=True, help="Move tags that name another digest.")
@output.locked_option
@output.junit_option
@output.json_option
@runner_options
def command(
    recipes: tuple[Path, ...],
    untested: bool,
    force: bool,
    locked: bool,
    junit: Path | None,
    runner: RunnerSettings,
    as_json: bool,
) -> int:
    """Build, smoke-test, push, and record the digest in the lock.

    Provenance, test results and a CycloneDX document are attached before any tag moves.
    """
    from topstitch.workflows.publish import publish

    results = publish(
        recipes,
        untested=untested,
        force=force,
        locked=locked,
        runner=runner,
        progress=stderr_progress(),
    )
    return output.print_results(results, as_json, junit)
