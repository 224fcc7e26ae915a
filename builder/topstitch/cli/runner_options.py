"""The options of every command that runs containers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from topstitch.runners.settings import RUNNERS, START_TIMEOUT, RunnerSettings


def runner_options(command: Callable[..., int]) -> Callable[..., int]:
    """The command gets them as one argument, `runner`."""

    @click.option("--runner", type=click.Choice(RUNNERS), help="Where containers run.")
    @click.option("--context", metavar="NAME", help="The kubeconfig context, for a cluster.")
    @click.option("--namespace", metavar="NAME", help="The namespace, for a cluster.")
    @click.option(
        "--start-timeout",
        type=float,
        default=START_TIMEOUT,
        metavar="SECONDS",
        help=f"How long a cluster may take to place and pull a pod; {START_TIMEOUT:g} by default.",
    )
    @click.option(
        "--jobs",
        type=int,
        metavar="N",
        help="How many tests run side by side; by default 4 in a cluster, and otherwise 1.",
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
        settings = RunnerSettings(
            name=runner,
            context=context,
            namespace=namespace,
            start_timeout=start_timeout,
            jobs=jobs,
        )
        return command(runner=settings, **others)

    return with_settings
