"""Apply a recipe to one platform's image, in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from topstitch.edits.outcome import Edit, Outcome, State, Target
from topstitch.edits.stack import apply_stack
from topstitch.files.changes import Overlay
from topstitch.files.view import FileView
from topstitch.oci.derive import ConfigChanges, with_config
from topstitch.oci.image import Image
from topstitch.progress import Progress
from topstitch.python_env.bookkeeping import keep_install_consistent
from topstitch.python_env.locate import PythonEnvironment
from topstitch.recipe.lock import LockedWheel
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.step_model import RunStep
from topstitch.results.build import PackageChange, PatchResult

_WORST_FIRST = (State.CONFLICT, State.MISSING, State.APPLIED, State.PRESENT)
_AWAITS_RUN_STEPS = "its target may come from a `run` step; `topstitch build` builds those"


@dataclass(frozen=True)
class PreparedImage:
    """The image that patches are applied to: the base with the recipe's steps and packages."""

    image: Image
    files: FileView
    python: PythonEnvironment
    vendor_files: FileView  # Before any `run` step or package.
    wheels: tuple[LockedWheel, ...] = ()
    packages: tuple[PackageChange, ...] = ()
    package_files: Overlay | None = None  # The package layer, if there is one.
    package_modules: tuple[Target, ...] = ()  # The top-level modules that were installed.
    empty_steps: tuple[RunStep, ...] = ()  # The `run` steps that changed no file.
    lacks_run_steps: bool = False  # The recipe has `run` steps that are not built.

    @property
    def versions(self) -> dict[str, str | None]:
        """The new version of each changed package, or None for one that was removed."""
        return {change.name: change.new for change in self.packages}

    def moved_to(self, recipe: Recipe, image: Image, files: FileView) -> Self:
        """This record for a later stage of the image, with its Python environment found anew."""
        python = without_packages(recipe, image, files).python
        return replace(self, image=image, files=files, python=python)


@dataclass(frozen=True)
class PatchedImage:
    """One platform's prepared image, its files after the patches, and each patch's outcome."""

    prepared: PreparedImage
    files: Overlay
    outcomes: tuple[Outcome, ...]  # One for each patch.

    @property
    def targets(self) -> list[Target]:
        """The files that the patches touch, without repeats."""
        return list(dict.fromkeys(target for each in self.outcomes for target in each.targets))

    @property
    def live_targets(self) -> list[Target]:
        """The patched files and installed modules, which the image's Python must really load."""
        return list(dict.fromkeys([*self.targets, *self.prepared.package_modules]))


def apply_patches(
    prepared: PreparedImage, patches: Sequence[Patch], progress: Progress
) -> PatchedImage:
    """Apply the patches in order. If all apply, drop stale bytecode and update RECORD files."""
    edits = [patch.edits for patch in patches]
    outcomes, files = apply_stack(edits, prepared.files, prepared.python.locate)
    outcomes = [_explained(*each, prepared) for each in zip(outcomes, patches, strict=True)]
    patched = PatchedImage(prepared, files, tuple(outcomes))
    _mention_other_copies(prepared.python, patched.targets, progress)
    if all(outcome.state.is_fine for outcome in outcomes):
        keep_install_consistent(files)
    return patched


def _mention_other_copies(
    python: PythonEnvironment, targets: Sequence[Target], progress: Progress
) -> None:
    """Say which copy Python imports, for each patched package that the image has twice."""
    for top in sorted({target.name.partition("/")[0] for target in targets} - {""}):
        package = python.package(top)
        if package and (others := package.others):
            progress.step(
                f"Python imports {top} from {package.path}, not from {' or '.join(others)}"
            )


def _explained(outcome: Outcome, patch: Patch, prepared: PreparedImage) -> Outcome:
    """Add a note to a `missing` outcome if a plain folder hides the installed package."""
    if outcome.state is not State.MISSING:
        return outcome
    tops = {top for edit in patch.edits for top in _packages_found(edit, prepared)}
    hidden = filter(None, map(prepared.python.hidden_install, sorted(tops)))
    return replace(outcome, notes=(*outcome.notes, *hidden))


def _packages_found(edit: Edit, prepared: PreparedImage) -> set[str]:
    """The packages that an edit looks for, and that the image has."""
    found = set()

    def locate(name: str) -> str | None:
        """Locate a name in the image, and note its top-level package if it is found."""
        if path := prepared.python.locate(name):
            found.add(name.partition("/")[0])
        return path

    edit.apply(prepared.files, locate)
    return found


def _awaits_run_steps(patch: Patch, outcome: Outcome, prepared: PreparedImage) -> bool:
    """Whether a `run` step that is not built may create the targets that a patch misses.

    That is so only if they all lie outside the base's packages.
    """
    if outcome.state is not State.MISSING or not prepared.lacks_run_steps:
        return False
    tried = ((edit, edit.apply(prepared.files, prepared.python.locate)) for edit in patch.edits)
    missing = [(edit, each) for edit, each in tried if each.state is State.MISSING]
    return not any(each.targets or _packages_found(edit, prepared) for edit, each in missing)


def patch_results(
    patches: Sequence[Patch], platforms: Sequence[PatchedImage]
) -> tuple[PatchResult, ...]:
    """Each patch's worst state over the platforms."""
    results = []
    for index, patch in enumerate(patches):
        outcomes = [(each.prepared.image.platform, each.outcomes[index]) for each in platforms]
        state = min((outcome.state for _, outcome in outcomes), key=_WORST_FIRST.index)
        agree = len({outcome.notes for _, outcome in outcomes}) == 1
        notes = dict.fromkeys(
            note if agree else f"{platform}: {note}"
            for platform, outcome in outcomes
            for note in outcome.notes
        )
        files = sorted({target.path for _, outcome in outcomes for target in outcome.targets})
        result = PatchResult(patch.name, state, tuple(notes), tuple(files))
        failed = [each for each in platforms if not each.outcomes[index].state.is_fine]
        if failed and all(_awaits_run_steps(patch, e.outcomes[index], e.prepared) for e in failed):
            result = replace(result, judged=False, not_judged=(_AWAITS_RUN_STEPS,))
        results.append(result)
    return tuple(results)


def without_packages(recipe: Recipe, image: Image, files: FileView) -> PreparedImage:
    """Wrap an image as a `PreparedImage` that records no `run` steps or package changes.

    Its Python environment is found with the recipe's `config` applied, since that is how the
    finished image starts.
    """
    keys = recipe.keys.config
    changes = ConfigChanges(keys.env, {}, keys.entrypoint, keys.cmd, keys.user, keys.workdir)
    config = with_config(image, changes).config
    return PreparedImage(image, files, PythonEnvironment(files, config, recipe.keys.python), files)
