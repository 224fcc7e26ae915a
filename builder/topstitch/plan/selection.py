"""Which of a recipe's patches a base gets, as their `versions` say."""

import difflib
import re
from collections.abc import Sequence
from pathlib import PurePath

from topstitch.errors import InputError
from topstitch.oci.reference import ImageReference
from topstitch.plan.patching import PreparedImage
from topstitch.progress import Progress
from topstitch.recipe.entries import ListedPatch
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.results.build import LeftOut


def select_patches(
    recipe: Recipe, named: ImageReference, images: Sequence[PreparedImage], progress: Progress
) -> tuple[tuple[Patch, ...], tuple[LeftOut, ...]]:
    """The patches to apply to a base's platforms, and those that are left out."""
    for_the_tag = {patch.name for patch in recipe.patches_for(named)}
    chosen, left_out = [], []
    for entry in recipe.entries:
        name = entry.patch.name
        if name in for_the_tag:
            reason = _why_left_out(entry, images)
        else:
            reason = f"it is for {entry.versions}, and the base's tag is {named.tag}"
        if reason:
            left_out.append(LeftOut(name, reason))
        else:
            chosen.append(entry.patch)
    for name in recipe.unknown_skips:
        _refuse_mistyped_skip(recipe, name)
        progress.warn(f"`skip` names {name}, but {recipe.file} has no such patch")
    return tuple(chosen), tuple(left_out)


def _refuse_mistyped_skip(recipe: Recipe, name: str) -> None:
    """Raise if a name under `skip` looks like a typo: the patch would be applied after all."""
    names = [patch.name for patch in recipe.patches]
    # Patches such as pr-123 and pr-124 differ in digits alone, and are unrelated.
    others = [] if _letters(name) in ("pr", "") else names
    as_paths = [each for each in names if each in (PurePath(name).name, PurePath(name).stem)]
    if close := as_paths or difflib.get_close_matches(name, others, 1, 0.85):
        raise InputError(
            f"`skip` names {name}, but the recipe has no such patch",
            f"Did you mean {close[0]}? If not, remove {name} from `skip`.",
            recipe.document.place(["skip", recipe.keys.skip.index(name)]),
        )


def _letters(text: str) -> str:
    """Reduce a name to its letters in lower case, for a loose comparison."""
    return re.sub(r"[^a-z]", "", text.lower())


def _why_left_out(entry: ListedPatch, images: Sequence[PreparedImage]) -> str | None:
    """Why an installed distribution's version rules a patch out, or None if it does not."""
    versions = entry.versions
    if versions is None or versions.distribution is None:
        return None
    # Imported here because the packaging libraries are slow to load, and few recipes need them.
    from topstitch.python_env.installed import installed_version

    name = versions.distribution
    found = [installed_version(each.files, each.python, name) for each in images]
    if None in found:
        if any(each.lacks_run_steps for each in images):
            return None  # A step may install it.
        _refuse_mistyped_distribution(entry, name, images[found.index(None)])
    try:
        fits = {version is not None and versions.holds(version) for version in found}
    except ValueError:
        message = f"the version of {name} in the image cannot be compared: {found[0]}"
        raise InputError(message, "Use the tag's version instead.", entry.place) from None
    if len(fits) > 1:
        pairs = zip(images, found, strict=True)
        has = (f"{each.image.platform} has {version or 'none'}" for each, version in pairs)
        raise InputError(
            f"{entry.patch.name} is for {versions}, and the platforms differ: {', '.join(has)}",
            "Give each its own recipe, with `platforms`.",
            entry.place,
        )
    has_it = f"{name} {found[0]}" if found[0] else f"no {name}"
    return None if fits.pop() else f"it is for {versions}, and the image has {has_it}"


def _refuse_mistyped_distribution(entry: ListedPatch, name: str, image: PreparedImage) -> None:
    """Raise if the absent distribution that a patch's `versions` names looks like a mistake.

    With a wrong name, the image would be published without the patch.
    """
    from topstitch.python_env.installed import installed_versions, module_name

    # Names that differ in digits alone, as for CUDA 12 and 13, are different distributions.
    installed = installed_versions(image.files, image.python)
    others = [each for each in installed if _letters(each) != _letters(name)]
    is_imported = image.python.package(module_name(name)) is not None
    close = difflib.get_close_matches(name.lower(), others, 1, 0.6 if is_imported else 0.85)
    if close or is_imported:
        remedy = f"Did you mean {close[0]}?" if close else "Use the tag's version instead."
        raise InputError(f"no distribution named {name} is installed", remedy, entry.place)
