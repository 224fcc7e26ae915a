"""Carry out a recipe's `uninstall` and `install`, in a layer of their own."""

import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

from topstitch.edits.outcome import Target
from topstitch.errors import InputError, Place
from topstitch.layers.writer import file_time, write_layer
from topstitch.oci.derive import with_layer
from topstitch.plan.patching import PreparedImage
from topstitch.plan.wheels import WheelFetcher
from topstitch.progress import Progress
from topstitch.python_env.install_entry import InstallEntry, parse_wanted
from topstitch.python_env.installation import Installation
from topstitch.python_env.interpreter import Interpreter
from topstitch.python_env.locate import NAME_THE_PYTHON
from topstitch.python_env.requirements import applies
from topstitch.python_env.wheel_target import WheelTarget, wheel_target
from topstitch.recipe.lock import LockedWheel
from topstitch.recipe.recipe import Recipe
from topstitch.results.build import PackageChange
from topstitch.store.cache import Cache

_DOWNLOADS_AT_ONCE = 4


def change_packages(
    recipe: Recipe,
    prepared: PreparedImage,
    locked: Sequence[LockedWheel],
    must_be_locked: bool,
    cache: Cache,
    progress: Progress,
) -> PreparedImage:
    """Uninstall and install the recipe's packages, and return the image with their layer."""
    interpreter = _interpreter(recipe, prepared)
    platform = prepared.image.platform
    target = wheel_target(prepared.files, interpreter, platform)
    installation = Installation(prepared.files, prepared.python.launch, interpreter, progress)
    before = installation.live
    _uninstall(recipe, installation, progress)
    wanted = _for_target(recipe, target)
    needed = [(place, each) for place, each in wanted if _is_needed(each, installation, progress)]
    fetcher = WheelFetcher(
        target, str(platform), recipe.lock_file, locked, must_be_locked, cache, progress
    )
    # All old files go first, because a file may have moved from one distribution to another.
    for place, each in needed:
        with _errors_at(place):
            installation.make_way_for(each.name)
    wheels = []
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        fetched = pool.map(fetcher.fetch, [each for _, each in needed])
        for place, each in needed:
            with _errors_at(place):
                wheel, file = next(fetched)
                installation.install(each.name, file, wheel.filename)
                wheels.append(wheel)

    after = installation.live
    old, new = ({name: d.version for name, d in live.items()} for live in (before, after))
    names = {*(before.keys() & recipe.keys.uninstall), *(each.name for _, each in needed)}
    changes = [PackageChange(name, old.get(name), new.get(name)) for name in sorted(names)]
    for change in changes:
        progress.step(f"Package {change}")
    if not changes:
        return prepared
    layer = write_layer(installation.changed, file_time(prepared.image))
    image = with_layer(prepared.image, layer, f"topstitch: {', '.join(map(str, changes))}")
    return replace(
        prepared.moved_to(recipe, image, installation.changed),
        wheels=tuple(wheels),
        packages=(*prepared.packages, *changes),
        package_files=installation.changed,
        package_modules=tuple(Target(*module) for module in installation.modules.items()),
    )


def _interpreter(recipe: Recipe, prepared: PreparedImage) -> Interpreter:
    """The Python to install into. Raises if there is none, or PATH and VIRTUAL_ENV disagree."""
    interpreter, venv = prepared.python.interpreter, prepared.python.inactive_venv
    place = recipe.document.place(["install" if recipe.keys.install else "uninstall"])
    if interpreter is None:
        raise InputError("no Python is on the image's PATH", NAME_THE_PYTHON, place)
    if venv and venv.prefix != interpreter.prefix:
        message = f"PATH leads to {interpreter.path}, but VIRTUAL_ENV to {venv.path}"
        raise InputError(message, NAME_THE_PYTHON, place)
    return interpreter


def _uninstall(recipe: Recipe, installation: Installation, progress: Progress) -> None:
    """Remove each distribution under `uninstall`. An absent one warns; a likely typo raises."""
    live = installation.live
    for index, name in enumerate(recipe.keys.uninstall):
        place = recipe.document.place(["uninstall", index])
        if name not in live:
            absent = f"{name} is not in the image, so there is nothing to uninstall"
            if meant := _mistyped(
                name, [each for each in live if each not in recipe.keys.uninstall]
            ):
                remedy = f"Correct the name, or remove it if {meant} is to stay."
                raise InputError(f"{absent}; did you mean {meant}?", remedy, place)
            progress.warn(absent)
        with _errors_at(place):
            installation.uninstall(name)


def _mistyped(name: str, installed: list[str]) -> str | None:
    """The installed distribution whose name differs from `name` by one letter, if any."""
    # Another CUDA version, as in nvidia-nccl-cu13, is another distribution.
    others = (each for each in installed if re.sub(r"\d", "", each) != re.sub(r"\d", "", name))
    return next((each for each in others if _shortened(each) & _shortened(name)), None)


def _shortened(name: str) -> set[str]:
    """The name, and each form of it without one letter. Short names are too alike to compare."""
    forms = {name, *(name[:at] + name[at + 1 :] for at in range(len(name)))}
    return {form for form in forms if len(form) > 4}


def _for_target(recipe: Recipe, target: WheelTarget) -> list[tuple[Place, InstallEntry]]:
    """The `install` entries that apply to the image, each with its place in the recipe.

    There is one for each distribution: of several local wheels, the one that fits the image.
    """
    fitting: dict[str, tuple[Place, InstallEntry]] = {}
    unfit: dict[str, tuple[Place, InstallEntry]] = {}
    for index, text in enumerate(recipe.keys.install):
        place = recipe.document.place(["install", index])
        wanted = parse_wanted(text, recipe.file.parent)
        if not applies(wanted.requirement, target.markers):
            continue
        if wanted.file and not target.accepts(wanted.file.name):
            unfit[wanted.name] = place, wanted
        elif fitting.setdefault(wanted.name, (place, wanted))[1] is not wanted:
            raise InputError(f"{wanted.name} is listed twice", "Keep one entry.", place)
    for name, (place, wanted) in unfit.items():
        if name not in fitting:
            message = f"{wanted.label} is not for {target}"
            raise InputError(message, "List a wheel that was built for it.", place)
    return list(fitting.values())


def _is_needed(wanted: InstallEntry, installation: Installation, progress: Progress) -> bool:
    """Whether an `install` entry must be installed. Warns if the image already satisfies it.

    As with pip, `torch==2.9.0` leaves the vendor's 2.9.0+xpu in place.
    """
    found = installation.live.get(wanted.name)
    if wanted.is_exact_file or found is None or not found.satisfies(wanted.requirement):
        return True
    progress.warn(
        f"the image already has {found.name} {found.version}, which meets {wanted.label}; "
        "to replace it anyway, list it under uninstall too"
    )
    return False


@contextmanager
def _errors_at(place: Place) -> Iterator[None]:
    """Attach a place in the recipe to each input error in the block that has none."""
    try:
        yield
    except InputError as error:
        placed = [replace(problem, place=problem.place or place) for problem in error.problems]
        raise InputError.of(placed) from error
