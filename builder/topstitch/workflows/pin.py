"""`topstitch pin`."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from topstitch.arguments import StrPath, as_paths, as_strings
from topstitch.bases.sources import open_store
from topstitch.deploy.pinning.choosing import Chooser
from topstitch.deploy.pinning.diffs import diff_of
from topstitch.deploy.pinning.documents import DeploymentFile, write_documents
from topstitch.deploy.pinning.faults import Expectation
from topstitch.deploy.pinning.mounts import covered_patches
from topstitch.deploy.pinning.pins import Pin, Pinning, plan_pins
from topstitch.deploy.pinning.releases import Releases
from topstitch.deploy.pinning.renderer import Renderer
from topstitch.deploy.pinning.search import Scope, search
from topstitch.deploy.pinning.uses import UNKNOWN, UnsafeError, Use
from topstitch.deploy.pinning.verification import Verified, Verifier
from topstitch.errors import CheckError, InputError, NotFoundError, Place, os_errors_as_outside
from topstitch.files.journal import undo_interrupted
from topstitch.oci.image import read_images
from topstitch.oci.labels import labelled_patches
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
    exclude: str | Iterable[str] = (),
    values: StrPath | Iterable[StrPath] = (),
    chart: StrPath | None = None,
    env_files: StrPath | Iterable[StrPath] = (),
    progress: Progress = SILENT,
) -> Pinning:
    """Rewrite each reference to the recipe's image as `repository:tag@digest` from the lock.

    `repository` is the name that deployments use, where it differs from the recipe's `image`.
    `to` is a base of the recipe, or a published tag or digest. Helm, Kustomize and Compose render
    the result first: with `values` for every chart, `chart` for values files that lie in none, and
    `env_files` in place of `.env`.
    """
    if offline and write:
        raise InputError("a digest is written only once it is confirmed", "Add --check.")
    loaded = load_recipe(recipe)
    target = deployed_name(loaded, repository)
    own = [name for name in (target, loaded.destination) if isinstance(name, Reference)]
    releases = Releases(loaded, to=to, previous=previous)
    repositories = {name.repository.removeprefix("library/") for name in (*own, *releases.bases)}
    found = search(_scope(files, exclude, values, chart, env_files), repositories, progress)
    words = {name.rpartition("/")[2] for name in repositories}
    renderer = Renderer(found.deployments, words, progress)
    documents = [renderer.with_implied_tags(each, assume=True) for each in found.documents]

    chooser = Chooser(own, releases, found, replace_base, progress)
    edits = plan_pins(documents, chooser.choose)
    chooser.warn_of_scripts()
    if not edits:
        raise CheckError(
            f"found no reference to {target.name} in {_counted(documents)}",
            f"{chooser.unpatched[0]} names the unpatched base; move it with --replace-base."
            if chooser.unpatched
            else "Check the paths. If deployments use another name, pass it with --as.",
        )
    for publication in chooser.chosen.values():
        require_tested(loaded, publication, untested)
        if not offline:
            _confirm(loaded, publication, progress)

    verified = Verifier(edits, renderer, chooser.expectation(), progress).verify()
    unpatched = (*_unpatched(chooser.unpatched, verified, progress), *chooser.unpatched_scripts)
    if not offline:
        patched_files = cache(partial(_patched_files, loaded, progress))
        for warning in dict.fromkeys(covered_patches(verified, documents, patched_files)):
            progress.warn(warning)
    return replace(_finish(verified, write, loaded.file.parent), unpatched=unpatched)


@os_errors_as_outside()
def resolve(
    files: StrPath | Iterable[StrPath],
    *,
    write: bool = True,
    exclude: str | Iterable[str] = (),
    values: StrPath | Iterable[StrPath] = (),
    chart: StrPath | None = None,
    env_files: StrPath | Iterable[StrPath] = (),
    progress: Progress = SILENT,
) -> Pinning:
    """Add to each image that has no digest the one that its registry now gives for its tag."""
    undo_interrupted(Path())
    found = search(_scope(files, exclude, values, chart, env_files), [""], progress)
    renderer = Renderer(found.deployments, [""], progress)
    documents = [renderer.with_implied_tags(each, assume=False) for each in found.documents]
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
        try:
            # Nothing is asked of a registry for a place that could not take the answer.
            use.rewrite(reference.at(_ANY_DIGEST))
            if (digest := digest_of(reference)) is None:
                remedy = "Correct the name, or log in to its registry."
                raise NotFoundError(f"the registry does not hold {reference}", remedy, place)
        except (UnsafeError, NotFoundError) as error:
            if place.file in found.named:
                raise
            reason = error.reason if isinstance(error, UnsafeError) else error.problems[0].message
            progress.warn(f"{place}: left {use.written}: {reason}")
            return None
        return reference.at(digest)

    already: list[Pin] = []
    edits = plan_pins(documents, choose)
    if not edits and not already:
        raise CheckError(f"found no image to pin in {_counted(documents)}", "Check the paths.")
    resolved = {(each.new.name, each.new.tag) for edit in edits for each in edit.edits}

    def must_be_pinned(use: Use) -> bool:
        name = use.repository.name if use.repository else None
        return not use.digest and (name, use.tag or "latest") in resolved

    verified = Verifier(edits, renderer, Expectation(must_be_pinned), progress).verify()
    pinning = _finish(verified, write, Path())
    pins = sorted([*pinning.pins, *already], key=lambda pin: (pin.file, pin.line))
    return replace(pinning, pins=tuple(pins))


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


def _patched_files(recipe: Recipe, progress: Progress, digest: str) -> set[str]:
    store = open_store(recipe.destination, progress)
    images = read_images(store, store.manifest(digest)).images
    patches = [patch for image in images for patch in labelled_patches(image.config.labels)]
    return {file for patch in patches for file in patch.files}


def _scope(
    files: StrPath | Iterable[StrPath],
    exclude: str | Iterable[str],
    values: StrPath | Iterable[StrPath],
    chart: StrPath | None,
    env_files: StrPath | Iterable[StrPath],
) -> Scope:
    folder = None if chart is None else Path(chart)
    return Scope(
        as_paths(files), as_strings(exclude), as_paths(values), folder, as_paths(env_files)
    )


def _unpatched(written: list[Place], verified: Verified, progress: Progress) -> tuple[Place, ...]:
    """The places that name the base, and the deployments that get it from somewhere else."""
    places = list(written)
    for place in written:
        progress.warn(f"{place} still names the unpatched base; --replace-base moves it")
    told = {place.file.resolve() for place in written}
    for deployment, workload in verified.unpatched:
        if told.isdisjoint(deployment.real_inputs):
            progress.warn(f"{deployment.file}: {workload.name} still runs the unpatched base")
            places.append(Place(deployment.file))
    return tuple(dict.fromkeys(places))


def _finish(verified: Verified, write: bool, journal_folder: Path) -> Pinning:
    texts = {edit.document.file: edit.text for edit in verified.edits if edit.splices}
    if write and texts:
        write_documents(texts, journal_folder)
    pins = tuple(pin for edit in verified.edits for pin in edit.pins)
    return Pinning(pins, diff_of(verified.edits), write and bool(texts), tuple(verified.files))


def _counted(documents: list[DeploymentFile]) -> str:
    return str(documents[0].file) if len(documents) == 1 else f"{len(documents)} files"
