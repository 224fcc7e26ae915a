"""Which runner a command uses, and how it is set up."""

import math
import os
from dataclasses import dataclass, replace

from topstitch.errors import InputError

RUNNERS = ("docker", "kubernetes", "streamed")
# Time for a new node to join, and to pull an image of tens of gigabytes.
START_TIMEOUT = 900.0
_CLUSTER_JOBS = 4
_VARIABLE = "TOPSTITCH_RUNNER"


@dataclass(frozen=True, kw_only=True)
class RunnerSettings:
    """Where containers run. Without a name, TOPSTITCH_RUNNER decides, and then it is Docker."""

    name: str | None = None
    context: str | None = None
    """The kubeconfig context to use, in place of the current one."""
    namespace: str | None = None
    start_timeout: float = START_TIMEOUT
    """The seconds that a cluster may take to place a pod and pull its image."""
    jobs: int | None = None
    """How many tests may run side by side: by default 4 in a cluster, and otherwise 1."""

    @property
    def most_jobs(self) -> int:
        """How many tests may run at once: `jobs`, or else several in a cluster and one
        elsewhere.
        """
        return self.jobs or (_CLUSTER_JOBS if self.name == "kubernetes" else 1)


RunnerChoice = str | RunnerSettings | None


def chosen_settings(choice: RunnerChoice) -> RunnerSettings:
    """Turn a runner's name or settings into validated settings with the name filled in."""
    settings = choice if isinstance(choice, RunnerSettings) else RunnerSettings(name=choice)
    name = settings.name or os.environ.get(_VARIABLE, "").strip() or RUNNERS[0]
    if name not in RUNNERS:
        source = "the runner" if settings.name else _VARIABLE
        raise InputError(f"{source} cannot be {name!r}", f"Choose one of: {', '.join(RUNNERS)}.")
    if name != "kubernetes" and (settings.context or settings.namespace):
        raise InputError(
            f"--context and --namespace choose a place in a cluster, but the runner is {name}",
            "Add --runner kubernetes. DOCKER_CONTEXT chooses a Docker context.",
        )
    if not 0 < settings.start_timeout < math.inf:
        raise InputError(f"--start-timeout cannot be {settings.start_timeout:g}", "Give seconds.")
    if settings.jobs is not None and settings.jobs < 1:
        raise InputError(f"--jobs cannot be {settings.jobs}", "Give 1 or more.")
    return replace(settings, name=name)
