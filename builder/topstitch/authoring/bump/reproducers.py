"""Which patches a new base makes obsolete, as their reproducers prove it."""

from collections.abc import Callable, Collection, Sequence

from topstitch.edits.outcome import State
from topstitch.errors import OutsideError, TopstitchError
from topstitch.oci.reference import ImageReference
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.smoke.reproducers import BugState, Reproduction
from topstitch.smoke.reproduction import reproduce_bugs
from topstitch.smoke.runners import LazyRunner

_REMARKS = {
    BugState.SHOWS: "its reproducer still shows the bug",
    BugState.OTHER_FAILURE: "its reproducer fails in another way: {}",
    BugState.NOT_RUN: "its reproducer was not run: {}",
    BugState.GONE: (
        "its reproducer passes without it, but was not seen to show the bug on an old base; "
        "if the bug is fixed, `topstitch bump` on the new base drops the patch"
    ),
}


class Reproducers:
    """Runs reproducers to find obsolete patches, each at most once on each base."""

    def __init__(
        self,
        old_plan: Callable[[ImageReference], Plan | None],
        runner: LazyRunner,
        progress: Progress,
    ):
        self._old_plan, self._runner, self._progress = old_plan, runner, progress
        self._runs: dict[tuple[str, str], Reproduction] = {}

    def find_obsolete(
        self, plan: Plan, old_bases: Sequence[ImageReference], stays: bool, without: Collection[str]
    ) -> tuple[set[str], dict[str, str]]:
        """Return the patches whose bug is gone, and a remark on each other reproducer's result.

        Patches in `without` are not tried. A pass counts only if the reproducer shows the bug on an
        old base. If no base moves (`stays`), there is none to compare with, so a pass is trusted,
        as in `build` and `status`.
        """
        patches = [
            patch
            for patch, result in zip(plan.patches, plan.result.patches, strict=True)
            if patch.reproducer and result.state is not State.PRESENT and patch.name not in without
        ]
        try:
            runs = {patch.name: self._run(patch, plan) for patch in patches}
        except OutsideError as error:
            reason = error.problems[0].message
            self._progress.warn(f"no reproducer was run, so no patch counts as obsolete: {reason}")
            return set(), {
                patch.name: _REMARKS[BugState.NOT_RUN].format(reason) for patch in patches
            }
        obsolete = {
            patch.name
            for patch in patches
            # A reproducer that cannot fail passes on every base, fixed or not.
            if runs[patch.name].bug is BugState.GONE
            and (stays or any(self._shows_on(old, patch) for old in old_bases))
        }
        return obsolete, {
            name: _REMARKS[found.bug].format(found.run.reason)
            for name, found in runs.items()
            if name not in obsolete
        }

    def _shows_on(self, old: ImageReference, patch: Patch) -> bool:
        """Whether a patch's reproducer shows the bug on an old base."""
        try:
            plan = self._old_plan(old)
            return plan is not None and self._run(patch, plan).bug is BugState.SHOWS
        except TopstitchError as error:
            reason = error.problems[0].message
            self._progress.warn(f"the reproducer of {patch.name} was not run on {old}: {reason}")
            return False

    def _run(self, patch: Patch, plan: Plan) -> Reproduction:
        """Run a patch's reproducer on a plan's base, or reuse its result on that base."""
        key = (plan.base.images.digest, patch.name)
        if key not in self._runs:
            self._runs[key] = reproduce_bugs(plan, self._runner, self._progress, [patch])[
                patch.name
            ]
        return self._runs[key]
