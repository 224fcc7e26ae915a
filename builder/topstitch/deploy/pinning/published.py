"""The published image that gets pinned: its name, its test record, and its patched files."""

from collections.abc import Iterator

from topstitch.bases.sources import open_store
from topstitch.edits.diff.edit import Diff
from topstitch.errors import CheckError, InputError, NotFoundError, Place
from topstitch.oci.image import read_images
from topstitch.oci.labels import labelled_patches
from topstitch.oci.reference import Reference
from topstitch.progress import Progress
from topstitch.recipe.lock import Publication
from topstitch.recipe.recipe import Recipe


def deployed_name(recipe: Recipe, repository: str | None) -> Reference:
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


def require_tested(recipe: Recipe, publication: Publication, untested: bool) -> None:
    if not publication.tested and not untested:
        raise CheckError(
            f"{publication.image}:{publication.tags[0]} was published untested",
            f"Test it with `topstitch publish {recipe.file}`, or pass --untested.",
            Place(recipe.lock_file),
        )


def confirm(recipe: Recipe, publication: Publication, progress: Progress) -> None:
    progress.step(f"Confirming {publication.image}@{publication.digest}")
    try:
        open_store(recipe.destination, progress).manifest(publication.digest)
    except NotFoundError as error:
        raise NotFoundError(
            f"{publication.image} no longer holds {publication.digest}",
            f"Publish it again with `topstitch publish {recipe.file}`.",
            Place(recipe.lock_file),
        ) from error


def patched_files(recipe: Recipe, digest: str, progress: Progress) -> set[str]:
    """The files that a published image's label lists as patched."""
    store = open_store(recipe.destination, progress)
    images = read_images(store, store.manifest(digest)).images
    patches = [patch for image in images for patch in labelled_patches(image.config.labels)]
    return {file for patch in patches for file in patch.files}


def patch_targets(recipe: Recipe) -> Iterator[str]:
    """The files as the recipe's patches name them, for a run that asks no registry."""
    for edit in (edit for patch in recipe.patches for edit in patch.edits):
        if isinstance(edit, Diff):
            yield from (change.path for change in edit.parsed.files)
        elif file := getattr(edit, "file", None):
            yield file
