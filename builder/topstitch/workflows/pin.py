"""`topstitch pin`: write image digests into deployment files."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from topstitch.arguments import StrPath
from topstitch.deploy.pinning import published
from topstitch.deploy.pinning.choosing import DigestChooser
from topstitch.deploy.pinning.command_overrides import command_overrides
from topstitch.deploy.pinning.containers import pinned_containers
from topstitch.deploy.pinning.data_files import with_data_files_aside
from topstitch.deploy.pinning.documents import DeploymentFile
from topstitch.deploy.pinning.expectation import Expectation
from topstitch.deploy.pinning.leftovers import LeftoverSearch
from topstitch.deploy.pinning.mounts import covering_mounts
from topstitch.deploy.pinning.pins import Pinning, plan_pins
from topstitch.deploy.pinning.releases import Releases
from topstitch.deploy.pinning.renderer import Renderer
from topstitch.deploy.pinning.resolving import Resolver
from topstitch.deploy.pinning.search import last_parts, search
from topstitch.deploy.pinning.search_scope import SearchScope
from topstitch.deploy.pinning.server_settings import PinnedServers
from topstitch.deploy.pinning.value_overrides import value_overrides
from topstitch.deploy.pinning.verification import Verifier
from topstitch.errors import CheckError, Problem, os_errors_as_outside
from topstitch.files.journal import undo_interrupted
from topstitch.oci.reference import Reference
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe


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
    unverified: bool = False,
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
    It must hold the digest, unless `offline` trusts the lock.
    `to` is a base of the recipe, or a published tag or digest. Helm, Kustomize and Compose render
    the result first: with `values` for every chart, `chart` for values files that lie in none, and
    `env_files` in place of `.env`. Any other place that decides the image raises CheckError, as
    does a pin in doubt that cannot be rendered, unless `unverified` accepts that. Without
    `write`, these are returned in `problems`.
    """
    loaded = load_recipe(recipe)
    target = published.deployed_name(loaded, repository)
    own = [name for name in (target, loaded.destination) if isinstance(name, Reference)]
    releases = Releases(loaded, to=to, previous=previous, repository=target.name)
    images = Expectation(own, releases.bases, replace_base)

    scope = SearchScope.of(files, exclude, values, chart, env_files)
    found = with_data_files_aside(search(scope, images.repositories, progress))
    renderer = Renderer(found.deployments, last_parts(images.repositories), progress)
    documents = [renderer.with_implied_tags(each, assume=True) for each in found.documents]

    chooser = DigestChooser(images, releases, found, progress)
    edits = plan_pins(documents, chooser.choose)
    expectation = chooser.expectation()
    left = LeftoverSearch(expectation, releases.tags, renderer).run(
        found, documents, edits, progress
    )
    if not edits:
        remedy = "Check the paths. If deployments use another name, pass it with --as."
        nothing = f"found no reference to {target.name} in {_counted(documents)}"
        raise CheckError.of(left.problems or [Problem(nothing, remedy)])

    patched = {
        digest: published.checked_files(
            loaded, releases, publication, target, progress, untested=untested, offline=offline
        )
        for digest, publication in chooser.chosen.items()
    }
    verified = Verifier(edits, renderer, expectation, progress).verify()
    left.add_rendered(verified)
    containers = pinned_containers(verified, documents)
    servers = PinnedServers(loaded, releases.lock, target, progress)
    problems = (
        *left.problems,
        *(() if unverified else verified.unproven),
        *value_overrides(found, verified),
        *command_overrides(found, verified, containers),
        *covering_mounts(containers, patched),
        *(() if offline else servers.problems(containers, verified.edits)),
    )
    if problems and write:
        raise CheckError.of(problems)
    pinning = verified.finish(loaded.file.parent, write=write)
    if write and (previous or to):
        published.warn_of_floating_tags(loaded, releases, chooser.chosen.values(), target, progress)
    return replace(pinning, unpatched=tuple(left.unpatched), problems=problems)


@os_errors_as_outside()
def resolve(
    files: StrPath | Iterable[StrPath],
    *,
    unverified: bool = False,
    write: bool = True,
    exclude: str | Iterable[str] = (),
    values: StrPath | Iterable[StrPath] = (),
    chart: StrPath | None = None,
    env_files: StrPath | Iterable[StrPath] = (),
    progress: Progress = SILENT,
) -> Pinning:
    """Pin each image that has no digest to the digest that its tag now has in its registry."""
    undo_interrupted(Path())
    found = search(SearchScope.of(files, exclude, values, chart, env_files), [""], progress)
    renderer = Renderer(found.deployments, [""], progress)
    documents = [renderer.with_implied_tags(each, assume=False) for each in found.documents]

    resolver = Resolver(documents, found.named, progress)
    edits = plan_pins(documents, resolver.choose)
    if not edits and not resolver.already_pinned:
        raise CheckError(f"found no image to pin in {_counted(documents)}", "Check the paths.")

    verified = Verifier(edits, renderer, resolver.expectation(), progress).verify()
    problems = () if unverified else tuple(verified.unproven)
    if problems and write:
        raise CheckError.of(problems)
    pinning = verified.finish(Path(), write=write)
    pins = sorted([*pinning.pins, *resolver.already_pinned], key=lambda pin: (pin.file, pin.line))
    return replace(pinning, pins=tuple(pins), problems=problems)


def _counted(documents: list[DeploymentFile]) -> str:
    """Name the one file, or else count the files, for a message."""
    return str(documents[0].file) if len(documents) == 1 else f"{len(documents)} files"
