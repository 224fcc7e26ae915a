"""`topstitch diff`: show what a recipe changes, or how two images differ."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from topstitch.arguments import StrPath, as_strings
from topstitch.bases.reader import BaseReader
from topstitch.bisecting.contents import ImageContents
from topstitch.bisecting.differences import (
    FileDifference,
    ValueDifference,
    config_differences,
    overlay_differences,
)
from topstitch.bisecting.vendor_changes import VendorChanges, vendor_changes
from topstitch.errors import InputError, os_errors_as_outside
from topstitch.oci.platform import Platform
from topstitch.oci.reference import parse_argument
from topstitch.plan.assembly import assemble
from topstitch.plan.plan import make_plan
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe
from topstitch.results.build import PackageChange
from topstitch.results.findings import Finding
from topstitch.store.cache import Cache


@dataclass(frozen=True)
class ImageDifference:
    """What a recipe changes in one platform's image of a base."""

    base: str
    platform: str
    run: tuple[str, ...]
    packages: tuple[PackageChange, ...]
    files: tuple[FileDifference, ...]
    config: tuple[ValueDifference, ...]
    findings: tuple[Finding, ...] = ()  # As `check` gives them for this base.


@os_errors_as_outside()
def diff(recipe: StrPath, *, progress: Progress = SILENT) -> list[ImageDifference]:
    """Return what the recipe changes on each base and platform.

    Needs no Docker and writes nothing.
    """
    loaded, reader = load_recipe(recipe), BaseReader(Cache.default(), progress)
    differences = []
    for named in loaded.bases:
        plan = make_plan(loaded, named, reader, progress).applying()
        for each in plan.left_out:
            progress.step(f"Leaving out {each}")
        built = assemble(plan).images.images
        images = zip(plan.base.images.images, plan.platforms, plan.finished, built, strict=True)
        for base, patched, finished, image in images:
            differences.append(
                ImageDifference(
                    str(plan.base.reference),
                    str(base.platform),
                    loaded.keys.run,
                    finished.packages,
                    tuple(overlay_differences(patched.files)),
                    tuple(config_differences(base.config, image.config)),
                    plan.judged.all_findings,
                )
            )
    return differences


@os_errors_as_outside()
def diff_images(
    old: str,
    new: str,
    paths: str | Sequence[str] = (),
    *,
    platform: str | None = None,
    progress: Progress = SILENT,
) -> VendorChanges:
    """Compare two images: their config, packages, and the text of `paths`. Needs no Docker.

    A path is absolute, starts with a Python package, or names a distribution.
    """
    try:
        wanted = [Platform.parse(platform)] if platform else []
    except ValueError as error:
        raise InputError(str(error), "Write the platform like linux/amd64.") from None
    reader = BaseReader(Cache.default(), progress)
    before, after = (reader.open(each, wanted) for each in [*map(parse_argument, (old, new))])
    for was, now in product(before.images.images, after.images.images):
        if was.platform.selects(now.platform) or now.platform.selects(was.platform):
            return vendor_changes(
                ImageContents(str(before.reference), was, reader),
                ImageContents(str(after.reference), now, reader),
                as_strings(paths),
            )
    raise InputError("the two images have no platform in common", "Name images of one platform.")
