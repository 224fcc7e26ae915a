"""The options of every command that runs containers."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from topstitch.runners.settings import RUNNERS, RunnerSettings


def runner_options(command: Callable[..., int]) -> Callable[..., int]:
    """The command gets them as one argument, `runner`."""

    @click.option("--runner", type=click.Choice(RUNNERS), help="Where containers run.")
    @wraps(command)
    def with_settings(runner: str | None, **others: Any) -> int:
        return command(runner=RunnerSettings(name=runner), **others)

    return with_settings
