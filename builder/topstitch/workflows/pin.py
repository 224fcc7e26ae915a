"""`topstitch pin`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache

from topstitch.arguments import StrPath, as_paths
from topstitch.bases.sources import open_store
from topstitch.deploy.pinning.documents import DeploymentFile, read_documents, write_documents
from topstitch.deploy.pinning.pins import Pin, Pinning, diff_of, plan_pins
from topstitch.deploy.pinning.releases import Releases
from topstitch.deploy.pinning.uses import UNKNOWN, UnsafeError, Use
from topstitch.errors import CheckError, InputError, NotFoundError, Place, os_errors_as_outside
from topstitch.oci.reference import Reference
from topstitch.progress import SILENT, Progress
from topstitch.recipe.lock import Publication
from topstitch.recipe.recipe import Recipe, load_recipe

_ANY_DIGEST = "sha256:" + "0" * 64


@os_errors_as_outside()
def pin(
    recipe: StrPath,
    files: StrPath | Iterable[StrPath],
    *,
    repository: str | None = None,
    to: str | None = None,
    previous: bool = False,
    replace_base: bool = False,
    untested: bool = False,
    write: bool = True,
    offline: bool = False,
    progress: Progress = SILENT,
) -> Pinning:
    """Rewrite each reference to the recipe's image as `repository:tag@digest` from the lock.

    `repository` is the name that deployments use, where it differs from the recipe's `image`.
    `to` is a base of the recipe, or a published tag or digest.
    """
    if offline and write:
        raise InputError("a digest is written only once it is confirmed", "Add --check.")
    loaded = load_recipe(recipe)
    target = deployed_name(loaded, repository)
    own = [name for name in (target, loaded.destination) if isinstance(name, Reference)]
    releases = Releases(loaded, to=to, previous=previous)
    chosen: dict[str, Publication] = {}
    unpatched: list[Place] = []

    def choose(use: Use, place: Place) -> Reference | None:
        is_base = releases.is_unpatched_base(use)
        if is_base and not replace_base:
            unpatched.append(place)
            return None
        if not is_base and not any(map(use.may_name, own)):
            if replace_base and any(map(use.may_name, releases.bases)):
                if UNKNOWN in (use.tag or ""):
                    raise UnsafeError("a variable or template supplies its tag")
                progress.warn(f"{place}: left {use.written}: the recipe patches another version")
            return None
        publication = releases.choose(use)
        chosen[publication.digest] = publication
        keeps_tag = use.digest == publication.digest and use.tag in publication.tags
        tag = use.tag if keeps_tag else publication.tags[0]
        return replace(target, tag=tag, digest=publication.digest)

    words = {name.repository.rpartition("/")[2] for name in (*own, *releases.bases)}
    documents = read_documents(as_paths(files), words)
    pins, texts = plan_pins(documents, choose)
    if not pins:
        raise CheckError(
            f"found no reference to {target.name} in {_counted(documents)}",
            f"{unpatched[0]} names the unpatched base; move it with --replace-base."
            if unpatched
            else "Check the paths. If deployments use another name, pass it with --as.",
        )
    for place in unpatched:
        progress.warn(f"{place} still names the unpatched base; --replace-base moves it")
    for publication in chosen.values():
        require_tested(loaded, publication, untested)
        if not offline:
            _confirm(loaded, publication, progress)
    return _finish(pins, texts, write)


@os_errors_as_outside()
def resolve(
    files: StrPath | Iterable[StrPath], *, write: bool = True, progress: Progress = SILENT
) -> Pinning:
    """Add to each image that has no digest the one that its registry now gives for its tag."""
    documents = read_documents(as_paths(files))
    overridden = {use.overrides for document in documents for use in document.uses}

    @cache
    def digest_of(reference: Reference) -> str | None:
        progress.step(f"Resolving {reference}")
        return open_store(reference, progress).digest_of(str(reference.tag))

    def choose(use: Use, place: Place) -> Reference | None:
        if not use.certain or (use.name in overridden and not use.overrides):
            return None
        if use.repository is None or use.tag == "" or UNKNOWN in (use.tag or ""):
            if not use.digest:
                progress.warn(f"{place}: left {use.written}: not a whole image name")
            return None
        reference = replace(use.repository, tag=use.tag or "latest", digest=use.digest)
        if use.digest:
            already.append(Pin(place.file, place.line or 1, use.written, use.written, False))
            return None
        # Nothing is asked of a registry for a place that could not take the answer.
        use.rewrite(reference.at(_ANY_DIGEST))
        if (digest := digest_of(reference)) is None:
            remedy = "Correct the name, or log in to its registry."
            raise NotFoundError(f"the registry does not hold {reference}", remedy, place)
        return reference.at(digest)

    already: list[Pin] = []
    pins, texts = plan_pins(documents, choose)
    if not pins and not already:
        raise CheckError(f"found no image in {_counted(documents)}", "Check the paths.")
    return _finish(sorted([*pins, *already], key=lambda pin: (pin.file, pin.line)), texts, write)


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


def _confirm(recipe: Recipe, publication: Publication, progress: Progress) -> None:
    progress.step(f"Confirming {publication.image}@{publication.digest}")
    try:
        open_store(recipe.destination, progress).manifest(publication.digest)
    except NotFoundError as error:
        raise NotFoundError(
            f"{publication.image} no longer holds {publication.digest}",
            f"Publish it again with `topstitch publish {recipe.file}`.",
            Place(recipe.lock_file),
        ) from error


def _finish(pins: Iterable[Pin], texts: dict[DeploymentFile, str], write: bool) -> Pinning:
    if write:
        write_documents(texts)
    return Pinning(tuple(pins), diff_of(texts), written=write and bool(texts))


def _counted(documents: list[DeploymentFile]) -> str:
    return str(documents[0].file) if len(documents) == 1 else f"{len(documents)} files"
