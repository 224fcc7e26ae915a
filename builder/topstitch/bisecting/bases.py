"""The stages of a search that change no vendor's file: the recipe's patches, then releases."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from topstitch.bases.reader import BaseReader
from topstitch.bisecting.contents import ImageContents
from topstitch.bisecting.mixed_images import MixedImage, listed, unmixed
from topstitch.bisecting.results import Culprit, CulpritKind, NoCulpritError
from topstitch.bisecting.search import Names, Parts, fewest_parts
from topstitch.bisecting.suspects import FoundCulprit, Suspects, confirm, isolate
from topstitch.bisecting.tester import Tester
from topstitch.container import CannotRunError
from topstitch.errors import InputError, TopstitchError
from topstitch.oci.derive import with_config
from topstitch.oci.reference import (
    TAG,
    ImageReference,
    LayoutReference,
    Reference,
    parse_argument,
    parse_reference,
)
from topstitch.plan.assembly import config_changes
from topstitch.plan.plan import Plan, make_plan
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import Recipe
from topstitch.runners.runner import Runner
from topstitch.tracking.bisection import narrow
from topstitch.tracking.releases import later_releases


def base_named(recipe: Recipe, text: str) -> ImageReference:
    """Parse `--good` or `--bad`: an image's name, or a tag of the recipe's first base."""
    text, first = text.strip(), recipe.bases[0]
    if recipe.has_base(text):
        return recipe.bases[recipe.base_index(text)]
    if TAG.fullmatch(text):
        if not isinstance(first, Reference | LayoutReference):
            raise InputError(f"{first} has no other tags", f"Name the image {text} in full.")
        return replace(first, tag=text, digest=None)
    named = parse_argument(text)
    if isinstance(named, LayoutReference) and not named.folder.exists():
        return parse_reference(text, recipe.file.parent)  # As the recipe would write it.
    return named


class PlannedBase:
    """A recipe planned on one base, from which images with any subset of its patches are made."""

    def __init__(
        self,
        recipe: Recipe,
        named: ImageReference,
        reader: BaseReader,
        runner: Runner,
        progress: Progress,
    ):
        plan = make_plan(recipe, named, reader, progress, building=True)
        native = [it for it in plan.platforms if not runner.is_foreign(it.prepared.image.platform)]
        if not native:
            raise CannotRunError(
                f"the runner could run {named} only under emulation",
                "Use a host of the image's platform.",
            )
        self.plan: Plan = replace(plan, platforms=(native[0],))
        self.name = named.tag or str(named)
        results = self.plan.result.patches
        self.patches = frozenset(each.name for each in results if each.state.is_fine)
        self.unapplied = [each.name for each in results if not each.state.is_fine]
        self.with_patches = cache(self._with_patches)

    def needs(self) -> Iterator[tuple[str, str]]:
        """Yield a pair of names for each patch and each earlier patch that it builds on."""
        for name in self.patches:
            yield from ((name, each.name) for each in self.plan.needed_by(name) or ())

    def mixture(self, patches: Collection[str]) -> MixedImage:
        """Return an image to try: this base with only these patches."""
        return unmixed(self.with_patches(frozenset(patches)))

    def _with_patches(self, names: Names) -> ImageContents:
        """Return the base's contents with those of the named patches that apply together."""
        plan, recipe = self.plan, self.plan.recipe
        chosen = plan.with_patches([each for each in plan.patches if each.name in names])
        while not all(each.state.is_fine for each in chosen.result.patches):
            fine = {each.name for each in chosen.result.patches if each.state.is_fine}
            chosen = plan.with_patches([each for each in plan.patches if each.name in fine])
        image = with_config(chosen.finished[0].image, config_changes(recipe, {}))
        label = self.name
        if left_out := self.patches - names:
            is_bare = left_out == self.patches
            label += " without " + ("patches" if is_bare else listed(left_out, "patches"))
        return ImageContents(label, image, plan.reader, recipe.keys.python)


def needed_patches(good: PlannedBase, tester: Tester) -> Names:
    """Find the patches without which the test fails even on the good base."""
    if tester.is_good(good.mixture(())):
        return frozenset()
    parts = Parts(sorted(good.patches), good.needs())
    found = fewest_parts(parts, lambda it, left: tester.is_good(good.mixture(it), left))
    return parts.closure(found) if found else good.patches


def find_culprit_patch(bad: PlannedBase, needed: Names, good: str, tester: Tester) -> FoundCulprit:
    """Find the patch that breaks a base which is good with only the `needed` ones."""
    names = [each.name for each in bad.plan.patches if each.name in bad.patches - needed]
    change = Suspects(
        Parts(names, bad.needs()).reversed(),
        "patches",
        lambda parts: bad.mixture(bad.patches - parts),
        lambda parts: bad.mixture(needed | parts),
    )
    if (isolated := isolate(change, tester)) is None:
        raise NoCulpritError("the recipe's patches break the test, but none could be singled out")
    blamed = [each for each in bad.plan.result.patches if each.name in isolated.blamed]
    notes = isolated.notes + tuple(f"{each.name} must go too" for each in blamed[1:])
    files = tuple(file for each in blamed for file in each.files)
    runs = confirm(change, isolated, tester)
    return FoundCulprit(
        Culprit(CulpritKind.PATCH, blamed[0].name, good, bad.name, files, notes=notes, runs=runs)
    )


def lost_patch(
    good: PlannedBase, bad: PlannedBase, needed: Names, tester: Tester
) -> FoundCulprit | None:
    """Blame a patch that does not apply to the bad base, if the good one fails without it too."""

    def without(names: Names) -> MixedImage:
        return good.mixture(good.patches - names)

    parts = Parts(sorted(needed - bad.patches))
    if not (lost := fewest_parts(parts, lambda it, left: tester.is_bad(without(it), left))):
        return None
    named = listed(lost, "patches")
    runs = tester.confirm(f"the loss of {named}", without(frozenset()), without(lost))
    blamed = [each for each in good.plan.result.patches if each.name in lost]
    files = tuple(file for each in blamed for file in each.files)
    notes = (f"{bad.name} does not get {named}, without which {good.name} fails in the same way",)
    return FoundCulprit(
        Culprit(
            CulpritKind.PATCH, blamed[0].name, good.name, bad.name, files, notes=notes, runs=runs
        )
    )


def adjacent_releases(
    good: PlannedBase,
    bad: PlannedBase,
    patches: Names,
    runner: Runner,
    tester: Tester,
    progress: Progress,
) -> tuple[PlannedBase, PlannedBase]:
    """Bisect the releases between two bases, and return the last good and the first bad one."""
    recipe, reader = good.plan.recipe, good.plan.reader
    releases = [good.plan.named, *_releases_between(good.plan, bad.plan.named, progress)]
    planned = {0: good, len(releases): bad}

    def is_bad(position: int, left: int) -> bool | None:
        try:
            planned[position] = PlannedBase(recipe, releases[position], reader, runner, SILENT)
        except TopstitchError as error:
            progress.warn(f"passing over {releases[position]}: {error.problems[0].message}")
            return None
        verdict = tester.is_bad(planned[position].mixture(patches), left)
        # The release may fail only because a patch that the test needs does not apply to it.
        lacking = (patches & good.patches & bad.patches) - planned[position].patches
        return None if verdict and lacking else verdict

    low, high = narrow(0, len(releases), is_bad)
    return planned[low], planned[high]


def _releases_between(good: Plan, bad: ImageReference, progress: Progress) -> list[ImageReference]:
    """List the releases after the good base and before the bad one, if they share a repository."""
    if _repository(good.named) == _repository(bad):
        with suppress(InputError):  # Its tags hold no versions.
            later = later_releases(good.recipe, good.named, good.reader)
            tags = [each.tag for each in later]
            return later[: tags.index(bad.tag)] if bad.tag in tags else []
    return []


def _repository(base: ImageReference) -> Path | str:
    """Return a base's repository name, or the folder of its layout."""
    return base.folder.resolve() if isinstance(base, LayoutReference) else base.name
