"""`topstitch promote`: copy a published image to a registry, a bundle or Docker."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Literal

from topstitch.arguments import StrPath
from topstitch.deploy.pinning.releases import Releases
from topstitch.errors import CheckError, InputError, Place, os_errors_as_outside
from topstitch.oci.parallel import in_background
from topstitch.oci.reference import Reference
from topstitch.progress import SILENT, Progress
from topstitch.publishing.promotion.bundle import read_bundle, write_bundle
from topstitch.publishing.promotion.destinations import (
    Daemon,
    Destination,
    is_bundle_source,
    parse_base_repository,
    parse_destination,
)
from topstitch.publishing.promotion.published_image import PublishedImage
from topstitch.publishing.promotion.recipe_source import read_publication
from topstitch.publishing.promotion.to_registry import copy_to_registry
from topstitch.recipe.lock import Promotion, Publication, read_lock, update_lock
from topstitch.recipe.recipe import load_recipe
from topstitch.registry.repository import Repository
from topstitch.registry.transport import Hosts

PromotionKind = Literal["registry", "bundle", "daemon"]


@dataclass(frozen=True)
class PromotedImage:
    """One image in the result of `promote`."""

    source: str
    destination: str  # A repository, a bundle's path, or `docker-daemon:` and a remote host.
    kind: PromotionKind
    image: str  # The repository that names it at the destination.
    digest: str
    tags: tuple[str, ...]
    base: str
    tested: bool


@os_errors_as_outside()
def promote(
    source: StrPath,
    destination: StrPath,
    *,
    to: str | None = None,
    untested: bool = False,
    without_base: bool = False,
    base_from: str | None = None,
    force: bool = False,
    progress: Progress = SILENT,
) -> list[PromotedImage]:
    """Copy a published digest, with its attestations and signatures, and then set its tags.

    `source` is a bundle, or a recipe: its newest publication on each base, or the one that `to`
    names. `destination` is a repository, a bundle (`FILE.tar`) or `docker-daemon:`.
    """
    target, file = parse_destination(os.fspath(destination)), Path(source)
    if without_base and not isinstance(target, Path):
        remedy = "Drop it: a registry or a Docker host gets only the layers that it lacks."
        raise InputError("--without-base is for writing a bundle", remedy)
    hosts: Hosts = {}
    site = Repository(parse_base_repository(base_from), progress, hosts) if base_from else None
    opened = (
        Repository(target, progress, hosts, pushing=True)
        if isinstance(target, Reference)
        else target
    )

    def copy(image: PublishedImage) -> PromotedImage:
        """Copy one published image to the destination, and describe what was promoted."""
        if site:
            image = image.with_layers_from(site)
        if without_base:
            image = image.without_base()
        kind, place, name = _copy(image, opened, force, progress)
        digest = image.images.digest
        return PromotedImage(
            str(file), place, kind, name.name, digest, image.tags, image.base, image.tested
        )

    if is_bundle_source(file):
        if to:
            raise InputError("--to chooses among a recipe's publications, and a bundle holds one")
        image = read_bundle(file, progress)
        _require_tested(image.tested or untested, f"the bundle's image {image.tags[0]}", file)
        return [copy(image)]

    recipe = load_recipe(file)
    releases = Releases(recipe, to=to, previous=False)
    publications = _publications(releases, target, untested, recipe.lock_file, progress)
    is_daemon, results = isinstance(target, Daemon), []
    if is_daemon:
        # Docker's client is slow to load, so it loads while the registry answers.
        in_background(partial(import_module, "topstitch.engine.client"))
    for each in publications:
        image = read_publication(
            recipe,
            releases.lock,
            each,
            hosts,
            progress,
            with_attachments=not is_daemon,
            destination=opened if isinstance(opened, Repository) else None,
        )
        results.append(done := copy(image))
        if done.destination != each.image:
            _record(done, releases.series(each), recipe.lock_file)
    return results


def _publications(
    releases: Releases, target: Destination, untested: bool, lock_file: Path, progress: Progress
) -> Sequence[Publication]:
    """The publications to copy. Raises if one is untested, or if a bundle would get several."""
    publications = releases.newest()
    if len(publications) > 1 and isinstance(target, Path):
        bases = ", ".join(each.base.partition("@")[0] for each in publications)
        raise InputError("a bundle holds one image", f"Name one of these bases with --to: {bases}.")
    for each in publications:
        _require_tested(each.tested or untested, f"{each.image}:{each.tags[0]}", lock_file)
        if base := releases.moved_to(each):
            progress.warn(f"the recipe is now on {base}, but nothing is published on that yet")
    return publications


def _copy(
    image: PublishedImage, target: Repository | Daemon | Path, force: bool, progress: Progress
) -> tuple[PromotionKind, str, Reference]:
    """Copy the image, and return the destination's kind, its name, and the image's name in it."""
    if isinstance(target, Repository):
        progress.step(f"Promoting {image.tags[0]} to {target.origin.name}")
        copy_to_registry(image, target, force=force)
        return "registry", target.origin.name, target.origin
    if isinstance(target, Path):
        progress.step(f"Writing {image.tags[0]} to {target}")
        write_bundle(image, target, progress, force=force)
        return "bundle", str(target), image.name
    from topstitch.publishing.promotion.to_daemon import copy_to_daemon

    progress.step(f"Loading {image.tags[0]} into Docker")
    name = target.repository or image.name
    return "daemon", copy_to_daemon(image, name, progress, force=force), name


def _require_tested(is_accepted: bool, what: str, file: Path) -> None:
    """Raise that an image was published untested, unless that is accepted."""
    if not is_accepted:
        remedy = "Publish it with its tests, or pass --untested."
        raise CheckError(f"{what} was published untested", remedy, Place(file))


def _record(done: PromotedImage, series: set[str], lock_file: Path) -> None:
    """Record a promotion in the lock."""
    # Only a bundle's file name is recorded, since its folder differs between machines.
    place = Path(done.destination).name if done.kind == "bundle" else done.destination
    promotion = Promotion(digest=done.digest, kind=done.kind, to=place)
    update_lock(lock_file, lambda: read_lock(lock_file).with_promotion(promotion, series))
