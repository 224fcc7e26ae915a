"""Apply a recipe to one platform's image, in memory."""

from collections.abc import Sequence
from dataclasses import dataclass

from topstitch.edits.outcome import Outcome, State, Target
from topstitch.edits.stack import apply_stack
from topstitch.files.changes import Overlay
from topstitch.files.view import FileView
from topstitch.oci.derive import ConfigChanges, with_config
from topstitch.oci.image import Image
from topstitch.progress import Progress
from topstitch.python_env.bookkeeping import keep_install_consistent
from topstitch.python_env.locate import PythonEnvironment, imported_in_its_place
from topstitch.recipe.lock import LockedWheel
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.results.build import PackageChange, PatchResult

_WORST_FIRST = (State.CONFLICT, State.MISSING, State.APPLIED, State.PRESENT)


@dataclass(frozen=True)
class PreparedImage:
    """What the patches go on: the base with the recipe's `run` steps and packages."""

    image: Image
    files: FileView
    python: PythonEnvironment
    wheels: tuple[LockedWheel, ...] = ()
    packages: tuple[PackageChange, ...] = ()
    package_files: Overlay | None = None  # The package layer, if there is one.
    package_modules: tuple[Target, ...] = ()  # The top-level modules that were installed.
    unmet: tuple[str, ...] = ()  # Requirements that the package changes leave unmet.
    lacks_run_steps: bool = False  # The recipe has some, and they are not built.

    @property
    def versions(self) -> dict[str, str | None]:
        return {change.name: change.new for change in self.packages}


@dataclass(frozen=True)
class Patched:
    prepared: PreparedImage
    files: Overlay
    outcomes: tuple[Outcome, ...]  # One for each patch.

    @property
    def targets(self) -> list[Target]:
        return list(dict.fromkeys(target for each in self.outcomes for target in each.targets))

    @property
    def live_targets(self) -> list[Target]:
        """All that the image's Python must find as it was built."""
        return list(dict.fromkeys([*self.targets, *self.prepared.package_modules]))


def apply_patches(prepared: PreparedImage, patches: Sequence[Patch], progress: Progress) -> Patched:
    edits = [patch.edits for patch in patches]
    outcomes, files = apply_stack(edits, prepared.files, prepared.python.locate)
    patched = Patched(prepared, files, tuple(outcomes))
    _mention_other_copies(prepared.python, patched.targets, progress)
    if all(outcome.state.is_fine for outcome in outcomes):
        _warn_of_hidden_modules(files, patched.targets, progress)
        keep_install_consistent(files)
    return patched


def _mention_other_copies(
    python: PythonEnvironment, targets: Sequence[Target], progress: Progress
) -> None:
    for top in sorted({target.name.partition("/")[0] for target in targets} - {""}):
        package = python.package(top)
        if package and (others := package.others):
            progress.step(
                f"Python imports {top} from {package.path}, not from {' or '.join(others)}"
            )
    for target in targets:
        is_module_by_path = target.name.startswith("/") and target.path.endswith(".py")
        if is_module_by_path and (live := python.imported_instead(target.path)):
            progress.warn(
                f"{target.name} is not in the copy that Python imports, which is {live}; "
                "to patch that one, start the path at the package's name"
            )


def _warn_of_hidden_modules(files: Overlay, targets: Sequence[Target], progress: Progress) -> None:
    for target in targets:
        if not target.name.startswith("/") and (rival := imported_in_its_place(files, target.path)):
            progress.warn(f"a patch of {target.name} has no effect: Python imports {rival} instead")


def patch_results(
    patches: Sequence[Patch], platforms: Sequence[Patched]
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
        results.append(PatchResult(patch.name, state, tuple(notes), tuple(files)))
    return tuple(results)


def without_packages(recipe: Recipe, image: Image, files: FileView) -> PreparedImage:
    """What counts is how the finished image starts, so the recipe's `config` takes part."""
    keys = recipe.keys.config
    changes = ConfigChanges(keys.env, {}, keys.entrypoint, keys.cmd, keys.user, keys.workdir)
    config = with_config(image, changes).config
    return PreparedImage(image, files, PythonEnvironment(files, config, recipe.keys.python))
