from functools import partial
from pathlib import Path
from typing import Any

import click

from topstitch.cli import output
from topstitch.cli.load_options import (
    listed,
    load_options,
    print_measured,
    report_folder,
    save_measured,
)
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress
from topstitch.runners.settings import RunnerSettings


@click.command("compare")
@click.argument("recipe", type=output.PATH, required=False)
@click.option("--baseline", metavar="SIDE", help="By default, the base under the same profile.")
@click.option("--candidate", metavar="SIDE", help="By default, the recipe's only profile.")
@click.option(
    "--checks",
    multiple=True,
    metavar="NAME,...",
    help="The checks that both sides get.  [default: the recipe's, or else completion, stream,"
    " degeneration and tool_call; and fidelity and behaviour]",
)
@click.option("--prompts", type=int, metavar="N", help="For the degeneration check.")
@click.option("--prompts-file", type=output.PATH, metavar="FILE", help="Your own, as JSON Lines.")
@load_options
@runner_options
def command(
    recipe: Path | None,
    baseline: str | None,
    candidate: str | None,
    checks: tuple[str, ...],
    prompts: int | None,
    prompts_file: Path | None,
    base: str | None,
    model: str | None,
    model_revision: str | None,
    timeout: float,
    folder: Path | None,
    runner: RunnerSettings,
    as_json: bool,
    **workload: Any,
) -> int:
    """Compare two servers' answers, speed and costs.

    A SIDE is a URL, a profile of the recipe's patched image, or base:PROFILE for its base.
    A key for URLs is read from TOPSTITCH_API_KEY.
    """
    from topstitch.serving.load.workload import Workload
    from topstitch.workflows.compare import compare

    folder = report_folder(folder, "compare")
    comparison = compare(
        recipe,
        baseline=baseline,
        candidate=candidate,
        checks=listed(",".join(checks)) or None,
        prompts=prompts,
        prompts_file=prompts_file,
        workload=Workload(**workload),
        base=base,
        model=model,
        model_revision=model_revision,
        timeout=timeout,
        salvage=partial(save_measured, folder),
        runner=runner,
        progress=stderr_progress(),
    )
    return print_measured(comparison, folder, as_json)
