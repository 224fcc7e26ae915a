"""Which runner a command uses, and how it is set up."""

import os
from dataclasses import dataclass, replace

from topstitch.errors import InputError

RUNNERS = ("docker",)
_VARIABLE = "TOPSTITCH_RUNNER"


@dataclass(frozen=True, kw_only=True)
class RunnerSettings:
    """Where containers run. Without a name, TOPSTITCH_RUNNER decides, and then it is Docker."""

    name: str | None = None


RunnerChoice = str | RunnerSettings | None


def chosen_settings(choice: RunnerChoice) -> RunnerSettings:
    """With the name filled in and checked."""
    settings = choice if isinstance(choice, RunnerSettings) else RunnerSettings(name=choice)
    name = settings.name or os.environ.get(_VARIABLE, "").strip() or RUNNERS[0]
    if name not in RUNNERS:
        source = "the runner" if settings.name else _VARIABLE
        raise InputError(f"{source} cannot be {name!r}", f"Choose one of: {', '.join(RUNNERS)}.")
    return replace(settings, name=name)
