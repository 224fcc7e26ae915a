from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.cli.load_options import workload_options
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress
from topstitch.runners.settings import RunnerSettings


@click.command(
    "bisect",
    epilog=epilog(
        "find-a-regression",
        "topstitch bisect recipes/app.yaml --good v0.25.1 --bad v0.26.0 --test api",
    ),
)
@output.recipe_argument
@click.option(
    "--good", required=True, metavar="BASE", help="Start from this base, on which the test passes."
)
@click.option(
    "--bad", required=True, metavar="BASE", help="End at this base, on which the test fails."
)
@click.option(
    "--test",
    required=True,
    metavar="NAME",
    help="Run this smoke test or this patch's reproducer, or hold this profile to `thresholds`.",
)
@click.option(
    "--repository",
    metavar="GIT",
    help="Search the server's commits in this repository; by default its files are searched.",
)
@click.option(
    "--good-commit",
    metavar="REF",
    help="Take this as the good base's commit; by default it is found from its version.",
)
@click.option(
    "--bad-commit",
    metavar="REF",
    help="Take this as the bad base's commit; by default it is found from its version.",
)
@click.option("--capture", metavar="NAME", help="Write the workaround as a patch of this name.")
@click.option(
    "--restart", is_flag=True, help="Forget an interrupted search; by default it goes on."
)
@workload_options
@output.json_option
@runner_options
def command(
    recipe: Path,
    good: str,
    bad: str,
    test: str,
    repository: str | None,
    good_commit: str | None,
    bad_commit: str | None,
    capture: str | None,
    restart: bool,
    runner: RunnerSettings,
    as_json: bool,
    **workload: Any,
) -> int:
    """Find what broke a test between two bases, and work around it.

    A BASE is an image, or a tag beside the recipe's base. The options for load apply when speed
    is tested. The exit code is 0 with a culprit, and 1 without one or if its workaround fails.
    """
    from topstitch.report.bisection import bisect_text, upstream_report
    from topstitch.serving.load.workload import Workload
    from topstitch.workflows.bisect import bisect

    progress = stderr_progress()
    result = bisect(
        recipe,
        good=good,
        bad=bad,
        test=test,
        repository=repository,
        good_commit=good_commit,
        bad_commit=bad_commit,
        capture=capture,
        restart=restart,
        workload=Workload(**workload),
        runner=runner,
        progress=progress,
    )
    if as_json:
        if result.not_captured:
            progress.warn(f"no workaround was written: {result.not_captured}")
        output.print_json({**asdict(result), "report": upstream_report(result)})
    else:
        click.echo(bisect_text(result))
    return result.exit_code
