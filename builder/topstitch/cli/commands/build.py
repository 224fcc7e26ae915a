from pathlib import Path

import click

from topstitch.cli import output
from topstitch.report.terminal import stderr_progress


@click.command("build")
@output.recipes_argument
@click.option("--no-smoke", is_flag=True, help="Run no tests.")
@click.option("--output", "layout", type=output.PATH, metavar="DIR", help="Write an OCI layout.")
@output.locked_option
@output.junit_option
@output.json_option
def command(
    recipes: tuple[Path, ...],
    no_smoke: bool,
    layout: Path | None,
    locked: bool,
    junit: Path | None,
    as_json: bool,
) -> int:
    """Patch, build, tag in Docker and smoke-test.

    With both --no-smoke and --output, Docker is not used.
    """
    from topstitch.workflows.build import build

    results = build(
        recipes, smoke=not no_smoke, output=layout, locked=locked, progress=stderr_progress()
    )
    return output.print_results(results, as_json, junit)
