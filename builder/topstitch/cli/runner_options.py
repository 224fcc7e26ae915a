"""The options of every command that runs containers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from topstitch.runners.settings import RUNNERS, START_TIMEOUT, RunnerSettings


def runner_options(command: Callable[..., int]) -> Callable[..., int]:
    """The command gets them as one argument, `runner`."""

    @click.option(
        "--runner",
        type=click.Choice(RUNNERS),
        help="Run containers here; by default as TOPSTITCH_RUNNER says, or else in Docker.",
    )
    @click.option(
        "--context",
        metavar="NAME",
        help="In a cluster, use this kubeconfig context; by default the current one.",
    )
    @click.option(
        "--namespace",
        metavar="NAME",
        help="In a cluster, use this namespace; by default the context's.",
    )
    @click.option(
        "--start-timeout",
        type=float,
        default=START_TIMEOUT,
        metavar="SECONDS",
        help="Wait this long for a cluster to place a pod and pull its image.",
    )
    @click.option(
        "--jobs",
        type=int,
        metavar="N",
        help="Run this many tests side by side; by default 4 in a cluster, and otherwise 1.",
    )
    @wraps(command)
    def with_settings(
        runner: str | None,
        context: str | None,
        namespace: str | None,
        start_timeout: float,
        jobs: int | None,
        **others: Any,
    ) -> int:
        """Call the command with the runner's flags gathered into one RunnerSettings."""
        settings = RunnerSettings(
            name=runner,
            context=context,
            namespace=namespace,
            start_timeout=start_timeout,
            jobs=jobs,
        )
        return command(runner=settings, **others)

    return with_settings
