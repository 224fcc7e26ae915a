from functools import partial
from pathlib import Path
from typing import Any

import click

from topstitch.cli import output
from topstitch.cli.help import epilog
from topstitch.cli.load_options import (
    load_options,
    print_measured,
    report_folder,
    save_measured,
    seconds,
)
from topstitch.cli.runner_options import runner_options
from topstitch.report.terminal import stderr_progress
from topstitch.runners.settings import RunnerSettings


@click.command(
    "sweep",
    epilog=epilog(
        "measure",
        "topstitch sweep recipes/app.yaml --concurrency 64,128 --max-latency-p95 20",
        "topstitch sweep --endpoint http://a:8000 --endpoint http://b:8000",
    ),
)
@click.argument("recipe", type=output.PATH, required=False)
@click.option(
    "--endpoint",
    "endpoints",
    multiple=True,
    metavar="URL",
    help="Load this running server; repeat it for replicas.",
)
@click.option(
    "--profile",
    "profiles",
    multiple=True,
    metavar="NAME",
    help="Start this profile; repeatable. By default, each one.",
)
@click.option(
    "--max-latency-p95",
    type=seconds,
    metavar="SECONDS",
    help="Recommend only a point whose p95 latency is within this; by default the recipe's "
    "threshold.",
)
@click.option(
    "--max-ttft-p95",
    type=seconds,
    metavar="SECONDS",
    help="Recommend only a point whose p95 time to the first token is within this; by default "
    "the recipe's threshold.",
)
@load_options
@runner_options
def command(
    recipe: Path | None,
    endpoints: tuple[str, ...],
    profiles: tuple[str, ...],
    max_latency_p95: float | None,
    max_ttft_p95: float | None,
    base: str | None,
    model: str | None,
    model_revision: str | None,
    timeout: float,
    folder: Path | None,
    runner: RunnerSettings,
    as_json: bool,
    **workload: Any,
) -> int:
    """Measure throughput against load, and find the point to run at.

    Give it servers that are up, or a recipe, whose profiles and their grids it starts in turn.
    A key for the endpoints is read from TOPSTITCH_API_KEY.
    """
    from topstitch.serving.load.workload import Workload
    from topstitch.workflows.sweep import sweep

    folder = report_folder(folder, "sweep")
    swept = sweep(
        recipe,
        endpoints=endpoints,
        profiles=profiles,
        workload=Workload(**workload),
        max_latency_p95=max_latency_p95,
        max_ttft_p95=max_ttft_p95,
        base=base,
        model=model,
        model_revision=model_revision,
        timeout=timeout,
        salvage=partial(save_measured, folder),
        runner=runner,
        progress=stderr_progress(),
    )
    return print_measured(swept, folder, as_json)
