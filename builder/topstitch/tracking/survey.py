"""How a recipe's patches fare on one of its bases and on the releases after it."""

from contextlib import suppress

from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, TopstitchError
from topstitch.oci.reference import ImageReference, LayoutReference, Reference
from topstitch.plan.plan import Plan, make_plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.smoke.reproducers import BugState
from topstitch.smoke.reproduction import reproduce_bugs
from topstitch.smoke.runners import LazyRunner
from topstitch.tracking.bisection import FirstFixed, first_fixed
from topstitch.tracking.releases import later_releases
from topstitch.tracking.results import PatchOnBase


class PatchSurvey:
    """Tries a recipe's patches and reproducers on its pinned base and on later releases.

    Each base is read, and each reproducer is run on it, at most once.
    """

    def __init__(
        self,
        recipe: Recipe,
        pinned: ImageReference,
        reader: BaseReader,
        runner: LazyRunner,
        progress: Progress,
    ):
        self._recipe, self._reader, self._progress = recipe, reader, progress
        self._runner = runner
        self._plans: dict[ImageReference, Plan | None] = {}
        # Plans for running reproducers: the signature is checked and the `run` steps are built.
        # Finding out whether a base holds a patch needs neither.
        self._runnable: dict[ImageReference, Plan] = {}
        self._bugs: dict[tuple[ImageReference, str], tuple[BugState, str]] = {}
        self.errors: list[TopstitchError] = []
        self.pinned = pinned
        self.newest_is_known = True
        self._plan(pinned)
        self._later = self._find_later()
        self.newest = self._later[-1] if self._later else None

    def resolved(self, base: ImageReference) -> str:
        """The reference of a base, with its digest if the base can be read."""
        plan = self._plan(base)
        return str(plan.base.reference if plan else base)

    def patches(self) -> list[Patch]:
        """The patches that the pinned or the newest base uses."""
        bases = [self.pinned, self.newest] if self.newest else [self.pinned]
        return [
            patch
            for patch in self._recipe.patches
            if any(self._uses(patch, base) for base in bases)
        ]

    def on_base(self, patch: Patch, base: ImageReference, reproduce: bool) -> PatchOnBase:
        """Find a patch's state on a base. With `reproduce`, also run its reproducer there."""
        if not self._uses(patch, base):
            return PatchOnBase(self._tag(base), is_used=False)
        plan = self._plan(base)
        results = plan.judged.patches if plan else ()
        found = next((each for each in results if each.name == patch.name and each.judged), None)
        bug, reason = self._bug(patch, base) if reproduce and patch.reproducer else (None, "")
        state, findings = (found.state, found.findings) if found else (None, ())
        return PatchOnBase(self._tag(base), state, bug=bug, bug_reason=reason, findings=findings)

    def first_fixed(self, patch: Patch) -> FirstFixed:
        """Find the first release on which the patch's reproducer no longer shows the bug."""
        bases = {self._tag(base): base for base in (self.pinned, *self._later)}
        verdicts = {BugState.GONE: True, BugState.SHOWS: False}
        return first_fixed(list(bases), lambda tag: verdicts.get(self._bug(patch, bases[tag])[0]))

    def _find_later(self) -> list[ImageReference]:
        """List the later releases, or else the pinned tag if it now names another image."""
        base = self.pinned
        if not isinstance(base, Reference | LayoutReference) or (base.digest and not base.tag):
            self.newest_is_known = False
            return []
        try:
            with suppress(InputError):  # A tag such as `latest` has no version, but may move.
                if later := later_releases(self._recipe, base, self._reader):
                    return later
            current = self._reader.open(base.at(None), self._recipe.platforms).reference
        except TopstitchError as error:
            self._progress.warn(f"the newest release of {base.name} is unknown: {error}")
            self.newest_is_known = False
            return []
        return [] if str(current) == self.resolved(base) else [current]

    def _tag(self, base: ImageReference) -> str:
        """A short name for a base in reports: its tag, or "the new TAG" if the tag has moved."""
        has_moved = base != self.pinned and base.tag == self.pinned.tag
        name = base.tag or ("the pinned base" if base.digest else "latest")
        return f"the new {base.tag or 'latest'}" if has_moved else name

    def _uses(self, patch: Patch, base: ImageReference) -> bool:
        """Whether the recipe applies this patch on this base. If that is unknown, it does."""
        if plan := self._plan(base):
            return any(used.name == patch.name for used in plan.patches)
        try:
            return any(used is patch for used in self._recipe.patches_for(base))
        except InputError:  # Planning reports it.
            return True

    def _plan(self, base: ImageReference) -> Plan | None:
        """The recipe's plan on a base, made once. On an error, report it and return None."""
        if base not in self._plans:
            self._plans[base] = None
            try:
                self._plans[base] = make_plan(self._recipe, base, self._reader, self._progress)
            except TopstitchError as error:
                if base == self.pinned:
                    self.errors.append(error)
                else:
                    self._progress.warn(f"cannot read {base}: {error}")
        return self._plans[base]

    def _bug(self, patch: Patch, base: ImageReference) -> tuple[BugState, str]:
        """Run a patch's reproducer on a base, once, and return what it shows."""
        if (base, patch.name) not in self._bugs:
            self._bugs[base, patch.name] = self._reproduce(patch, base)
        return self._bugs[base, patch.name]

    def _reproduce(self, patch: Patch, base: ImageReference) -> tuple[BugState, str]:
        """Run a patch's reproducer on a base. Returns the result, and why if it is inconclusive."""
        if self._plan(base) is None:
            return BugState.NOT_RUN, "the base could not be read"
        try:
            if base not in self._runnable:
                self._runnable[base] = make_plan(
                    self._recipe, base, self._reader, self._progress, building=True
                )
            found = reproduce_bugs(self._runnable[base], self._runner, self._progress, [patch])[
                patch.name
            ]
        except TopstitchError as error:
            if str(error) not in map(str, self.errors):
                self.errors.append(error)
            return BugState.NOT_RUN, error.problems[0].message
        if found.bug is BugState.OTHER_FAILURE:
            return found.bug, f"{found.run.reason}\n{found.run.log_tail}".strip()
        return found.bug, found.run.reason if found.bug is BugState.NOT_RUN else ""
