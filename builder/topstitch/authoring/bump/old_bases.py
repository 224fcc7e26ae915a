"""The bases that a recipe moves from, read only when a merge or a reproducer needs them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from topstitch.authoring.old_stack import OldStack
from topstitch.authoring.steps import live_files, whole_plan
from topstitch.bases.reader import BaseReader
from topstitch.errors import NotFoundError
from topstitch.oci.reference import ImageReference
from topstitch.plan.plan import Plan, make_plan
from topstitch.progress import Progress
from topstitch.recipe.recipe import Recipe


class OldBases:
    """Makes and caches a recipe's plans and patch stacks on the bases that it moves from."""

    def __init__(self, recipe: Recipe, reader: BaseReader, progress: Progress):
        self._recipe, self._reader, self._progress = recipe, reader, progress
        self._plans: dict[ImageReference, Plan | None] = {}
        self._stacks: dict[ImageReference, list[OldStack]] = {}

    def plan(self, old: ImageReference) -> Plan | None:
        """The recipe's plan on an old base, or None if that base is gone."""
        if old not in self._plans:
            named = self._named(old)
            try:
                self._plans[old] = whole_plan(self._recipe, named, self._reader, self._progress)
            except NotFoundError:
                self._plans[old] = None
                self._progress.warn(
                    f"the old base {old} is gone, so nothing can be merged from it or run on it"
                )
        return self._plans[old]

    def plan_without_building(self, old: ImageReference) -> Plan | None:
        """As `plan`, but `run` steps count only if they are built already."""
        if old in self._plans:
            return self._plans[old]
        return make_plan(self._recipe, self._named(old), self._reader, self._progress)

    def _named(self, old: ImageReference) -> ImageReference:
        """The recipe's own name for a base, which finds the wheels that the lock holds."""
        return old.at(None) if old.at(None) in self._recipe.bases else old

    def stacks(self, old: ImageReference) -> list[OldStack]:
        """The recipe's patch stacks on an old base, one for each platform.

        If the recipe skips patches, a second set of stacks follows that includes them.
        """
        if old not in self._stacks:
            plan = self.plan(old)
            self._stacks[old] = _stacks_of(plan) if plan else []
        return self._stacks[old]


@dataclass(frozen=True)
class StacksOn:
    """The stacks on some old bases. Iterating reads no more bases than it must."""

    bases: OldBases
    olds: Sequence[ImageReference]

    def __iter__(self) -> Iterator[OldStack]:
        return (stack for old in self.olds for stack in self.bases.stacks(old))


def _stacks_of(plan: Plan) -> list[OldStack]:
    """Return an old base's patch stacks: for each platform, with and without skipped patches."""
    used = {patch.name: patch for patch in plan.patches}
    listed = [used.get(entry.patch.name, entry.patch) for entry in plan.recipe.listed]
    unused = {patch.name for patch in listed} - used.keys()
    left_out = unused.difference(plan.recipe.keys.skip)
    return [
        OldStack(live_files(plan, (), platform), listed, without)
        for without in ([unused] if unused == left_out else [unused, left_out])
        for platform in range(len(plan.platforms))
    ]
