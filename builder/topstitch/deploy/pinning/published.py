"""The published image that gets pinned: its name, its test record, and its patched files."""

import shlex
from collections.abc import Iterable, Iterator

from topstitch.bases.sources import open_store
from topstitch.deploy.pinning.releases import Releases
from topstitch.edits.diff.edit import Diff
from topstitch.errors import CheckError, InputError, NotFoundError, OutsideError, Place, Problem
from topstitch.oci.image import read_images
from topstitch.oci.labels import patched_files
from topstitch.oci.reference import Reference
from topstitch.progress import Progress
from topstitch.recipe.floating_tags import floating_tags
from topstitch.recipe.lock import Lock, Publication
from topstitch.recipe.recipe import Recipe


def deployed_name(recipe: Recipe, repository: str | None) -> Reference:
    """The repository that deployments pull from: `repository` (`--as`), or else the recipe's."""
    if repository is None:
        if isinstance(recipe.destination, Reference):
            return recipe.destination
        raise InputError(
            f"a deployment cannot name the layout {recipe.destination.name}",
            "Pass the repository that your deployments use: --as REPOSITORY.",
            recipe.document.place(("image",)),
        )
    try:
        reference = Reference.parse(repository.strip())
    except ValueError as error:
        raise InputError(str(error), "Pass a repository, such as mirror.example/vllm.") from None
    if reference.tag or reference.digest:
        raise InputError(f"{repository} is more than a repository", f"Pass {reference.name}.")
    return reference


def checked_files(
    recipe: Recipe,
    releases: Releases,
    publication: Publication,
    repository: Reference,
    progress: Progress,
    *,
    untested: bool,
    offline: bool,
) -> set[str]:
    """Check that a publication may be pinned in a repository, and return its patched files."""
    require_tested(recipe, publication, untested)
    if not offline:
        return _confirm(recipe, publication, repository, progress)
    _warn_if_not_promoted(releases.lock, publication, repository, progress)
    return _recorded_files(recipe, releases, publication)


def warn_of_floating_tags(
    recipe: Recipe,
    releases: Releases,
    pinned: Iterable[Publication],
    repository: Reference,
    progress: Progress,
) -> None:
    """After a rollback, warn of each floating tag that still names a later digest."""
    for publication in pinned:
        if advice := _floating_tag_advice(recipe, releases, publication, repository):
            progress.warn(advice)


def require_tested(recipe: Recipe, publication: Publication, untested: bool) -> None:
    """Raise if a publication was not tested, unless `--untested` was given."""
    if not publication.tested and not untested:
        raise CheckError(
            f"{publication.image}:{publication.tags[0]} was published untested",
            f"Test it with `topstitch publish {recipe.file}`, or pass --untested.",
            Place(recipe.lock_file),
        )


def _confirm(
    recipe: Recipe, publication: Publication, repository: Reference, progress: Progress
) -> set[str]:
    """Check that the repository holds the digest. Return the files that it lists as patched."""
    progress.step(f"Confirming {repository.at(publication.digest)}")
    store = open_store(repository, progress)
    try:
        root = store.manifest(publication.digest)
    except NotFoundError as error:
        if repository.name == publication.image:
            message = f"{publication.image} no longer holds {publication.digest}"
            remedy = f"Publish it again with `topstitch publish {recipe.file}`."
        else:
            message = f"{repository.name} does not hold {publication.digest}"
            remedy = f"Copy it there: {_promotion(recipe, publication, repository.name)}"
        raise NotFoundError(message, remedy, Place(recipe.lock_file)) from error
    except OutsideError as error:
        remedy = "If that registry cannot be reached from here, pass --offline."
        unconfirmed = Problem(f"{repository.name} did not confirm the digest", remedy)
        raise OutsideError.of([*error.problems, unconfirmed]) from error
    return patched_files(image.config.labels for image in read_images(store, root).images)


def _warn_if_not_promoted(
    lock: Lock, publication: Publication, repository: Reference, progress: Progress
) -> None:
    """Warn if the lock records promotions to the repository, but none of this digest.

    This is for offline runs, which cannot ask the registry.
    """
    history = lock.promoted_to(repository.name)
    if history and publication.digest not in history:
        tag = publication.tags[0]
        progress.warn(f"the lock records promotions to {repository.name}, but none of {tag}")


def _floating_tag_advice(
    recipe: Recipe, releases: Releases, pinned: Publication, repository: Reference
) -> str | None:
    """Advice on moving the floating tags back after a rollback.

    None if there are none, or the lock shows that they name the pinned digest already.
    """
    series, name = releases.series(pinned), repository.name
    history = [digest for digest in releases.lock.promoted_to(name) if digest in series]
    if not history:
        # A mirror follows the recipe's own repository.
        name = pinned.image
        history = [each.digest for each in releases.lock.published if each.digest in series]
    tags = floating_tags(recipe, pinned)
    if not tags or history[0] == pinned.digest or name.startswith("oci:"):
        return None
    return (
        f"the floating tag {name}:{', '.join(tags)} was not rolled back; to move it too, run: "
        f"{_promotion(recipe, pinned, name)}"
    )


def _promotion(recipe: Recipe, publication: Publication, repository: str) -> str:
    """The `topstitch promote` command line that copies a publication to a repository."""
    command = ["topstitch", "promote", str(recipe.file), repository, "--to", publication.digest]
    return shlex.join(command if publication.tested else [*command, "--untested"])


def _recorded_files(recipe: Recipe, releases: Releases, publication: Publication) -> set[str]:
    """The patched files as the lock records them, for a run that cannot read the image's label.

    Where it has no record, the paths in the recipe's patches stand in for the newest publication.
    """
    if publication.patched_files is not None:
        return set(publication.patched_files)
    series = releases.series(publication)
    newest = next(each.digest for each in releases.lock.published if each.digest in series)
    return set(_patch_targets(recipe) if publication.digest == newest else ())


def _patch_targets(recipe: Recipe) -> Iterator[str]:
    """Yield the name of each file that the recipe's patches edit."""
    for edit in (edit for patch in recipe.patches for edit in patch.edits):
        if isinstance(edit, Diff):
            yield from (change.path for change in edit.parsed.files)
        elif file := getattr(edit, "file", None):
            yield file
