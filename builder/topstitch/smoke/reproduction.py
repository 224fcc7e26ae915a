"""Whether each patch's bug still shows on a base without the patches."""

from collections.abc import Sequence

from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.smoke.reproducers import BugState, Reproduction, reproduce
from topstitch.smoke.runners import LazyRunner
from topstitch.smoke.staging import stage

# A bug is gone only if it is gone on every platform.
_DECISIVE_FIRST = (BugState.SHOWS, BugState.OTHER_FAILURE, BugState.NOT_RUN, BugState.GONE)


def reproduce_bugs(
    plan: Plan, runner: LazyRunner, progress: Progress, patches: Sequence[Patch] | None = None
) -> dict[str, Reproduction]:
    """Run the reproducers of `patches` (by default the plan's), and return results by patch name.

    They run where `build` runs them: on the base with the recipe's `run` steps and packages.
    """
    chosen = plan.patches if patches is None else patches
    reproducers = {patch.name: patch.reproducer for patch in chosen if patch.reproducer}
    if not reproducers:
        return {}
    runs: dict[str, list[Reproduction]] = {name: [] for name in reproducers}
    for platform in plan.platforms:
        staged = stage(runner.get(), platform.prepared.image, plan.recipe)
        for name, reproducer in reproducers.items():
            progress.step(f"Reproducing {name} on {plan.named.at(None)}")
            runs[name].append(reproduce(f"reproducer of {name}", reproducer, staged, plan.recipe))
    return {
        name: min(found, key=lambda each: _DECISIVE_FIRST.index(each.bug))
        for name, found in runs.items()
    }
