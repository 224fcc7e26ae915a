from functools import partial
from pathlib import Path
from typing import Any

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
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


@click.command(
    "compare",
    epilog=epilog(
        "measure",
        "topstitch compare recipes/app.yaml --baseline eager --candidate graph",
        "topstitch compare --baseline http://old:8000 --candidate http://new:8000",
    ),
)
@click.argument("recipe", type=output.PATH, required=False)
@click.option(
    "--baseline",
    metavar="SIDE",
    help="Compare against this side; by default the base under the candidate's profile.",
)
@click.option(
    "--candidate", metavar="SIDE", help="Judge this side; by default the recipe's only profile."
)
@click.option(
    "--checks",
    multiple=True,
    metavar="NAME,...",
    help="Run these checks on both sides; by default fidelity, behaviour, and the recipe's "
    "checks or else completion, stream, degeneration and tool_call.",
)
@click.option(
    "--prompts",
    type=int,
    metavar="N",
    help="Send this many prompts in the degeneration check; by default the recipe's number, or "
    "450.",
)
@click.option(
    "--prompts-file",
    type=output.PATH,
    metavar="FILE",
    help="Take the degeneration check's prompts from this JSON Lines file.",
)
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
