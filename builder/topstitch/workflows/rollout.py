"""`topstitch rollout`: switch a Compose project's replicas to the pinned image."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from topstitch.arguments import StrPath, as_paths, as_strings
from topstitch.deploy.pinning.published import deployed_name, require_tested
from topstitch.deploy.pinning.uses import is_same_repository, split_reference
from topstitch.deploy.rollout.compose import ComposeProject
from topstitch.deploy.rollout.journal import RolloutJournal
from topstitch.deploy.rollout.replicas import Replicas
from topstitch.deploy.rollout.switching import AcceptanceCriteria, Rollout, RolloutRunner
from topstitch.deploy.rollout.traffic import Traffic
from topstitch.engine.client import Engine
from topstitch.errors import CheckError, InputError, Place, os_errors_as_outside
from topstitch.progress import SILENT, Progress
from topstitch.recipe.check_model import Check, checks_named
from topstitch.recipe.lock import read_lock
from topstitch.recipe.recipe import Recipe, load_recipe

_DEFAULT_CHECKS = ("completion", "stream")
_OWN_FOLDER = ".topstitch"


@os_errors_as_outside()
def rollout(
    recipe: StrPath,
    files: StrPath | Iterable[StrPath],
    *,
    drain: str = "",
    undrain: str = "",
    allow_downtime: bool = False,
    services: str | Sequence[str] = (),
    project: str | None = None,
    env_file: StrPath | None = None,
    repository: str | None = None,
    port: int = 8000,
    urls: Mapping[str, str] | None = None,
    checks: str | Sequence[str] = (),
    checks_of: str | None = None,
    drain_delay: float | None = None,
    drain_timeout: float = 600,
    ready_timeout: float = 900,
    settle: float = 10,
    journal: StrPath | None = None,
    untested: bool = False,
    dry_run: bool = False,
    progress: Progress = SILENT,
) -> Rollout:
    """Move the replicas of a Compose project, one at a time, to the digest that its files pin.

    `drain` and `undrain` are shell commands. With `allow_downtime`, a model's only replica is
    switched too, and both may be left out. Faults found before any replica is touched are raised;
    later ones are the result's `error`.
    """
    loaded, paths, urls = load_recipe(recipe), as_paths(files), urls or {}
    services, checks = as_strings(services), as_strings(checks)
    drain, undrain = drain.strip(), undrain.strip()
    if not paths:
        raise InputError("a rollout needs a Compose file")
    if bool(drain) != bool(undrain) or not (drain or allow_downtime):
        raise InputError(
            "a rollout needs commands to drain and undrain",
            "Pass --drain and --undrain. With no load balancer, pass only --allow-downtime.",
        )
    acceptance = AcceptanceCriteria(ready_timeout, _checks(loaded, checks, checks_of), settle)
    compose = ComposeProject(paths, project, Path(env_file) if env_file else None)
    images = compose.images()
    if unknown := [name for name in (*services, *urls) if name not in images]:
        remedy = f"Its services: {', '.join(images)}."
        raise InputError(f"the project has no service {unknown[0]}", remedy, Place(paths[0]))
    targets = _replica_images(loaded, repository, images, services, Place(paths[0]))
    for service, image in targets.items():
        _require_published(loaded, service, image, untested, progress)
    file = Path(journal) if journal else paths[0].parent / _OWN_FOLDER / f"{paths[0].name}.rollout"
    record = RolloutJournal(file, project)
    traffic = Traffic(drain, undrain, drain_timeout, drain_delay, allow_downtime)
    replicas = Replicas(compose, Engine(), urls, port)
    switch = RolloutRunner(targets, replicas, traffic, acceptance, record, progress)
    if dry_run:
        return switch.survey()
    with record.held():
        if not journal:
            # Committed, a journal would make another machine resume this one's rollout.
            (file.parent / ".gitignore").write_text("*\n")
        # A digest that is here needs no registry, so a rollback works while that is down.
        if absent := [name for name, image in targets.items() if not replicas.image_id(image)]:
            progress.step(f"Pulling {targets[absent[0]]}")
            compose.pull(absent)
        return switch.run()


def _checks(recipe: Recipe, names: Sequence[str], test_name: str | None) -> tuple[Check, ...]:
    """Return the checks that each replica must pass: a test's, the named, or the defaults."""
    if "fidelity" in names:
        remedy = "Use it in `compare`, or in a test of the recipe."
        raise InputError("fidelity takes two servers, and a rollout checks one at a time", remedy)
    if test_name is None:
        return checks_named(names or _DEFAULT_CHECKS)
    tests = {test.name: test.checks for test in recipe.keys.smoke if test.name and test.checks}
    if test_name not in tests:
        raise InputError(
            f"the recipe has no test {test_name} with checks",
            f"Those with a name and checks: {', '.join(tests) or 'none'}.",
            recipe.document.place(("smoke",)),
        )
    own = [check for check in tests[test_name] if not check.fidelity]
    return (*own, *checks_named(names)) or checks_named(_DEFAULT_CHECKS)


def _replica_images(
    recipe: Recipe,
    repository: str | None,
    images: Mapping[str, str],
    services: Sequence[str],
    place: Place,
) -> dict[str, str]:
    """Return the image of each service to switch. Raise if one does not use the recipe's."""
    name = deployed_name(recipe, repository)
    own = [s for s, image in images.items() if is_same_repository(split_reference(image)[0], name)]
    unrelated = [service for service in services if service not in own]
    if unrelated or not own:
        subject = f"{unrelated[0]} does not use" if unrelated else "no service uses"
        remedy = "Run `topstitch pin` first; --replace-base moves services off the base."
        raise CheckError(f"{subject} {name.name}", remedy, place)
    return {service: images[service] for service in services or own}


def _require_published(
    recipe: Recipe, service: str, image: str, untested: bool, progress: Progress
) -> None:
    """Raise unless the lock records the service's digest, as tested unless `untested` is set.

    Warn if a newer digest was published.
    """
    published = read_lock(recipe.lock_file).published
    digest = split_reference(image)[2]
    publication = next((each for each in published if each.digest == digest), None)
    if publication is None:
        raise CheckError(
            f"{service} names {image}, which is not a digest that the lock records",
            "Run `topstitch pin` first, and check that no variable overrides the image.",
        )
    require_tested(recipe, publication, untested)
    newest = next(e for e in published if len(recipe.bases) == 1 or e.base == publication.base)
    if newest.digest != digest:
        progress.warn(f"{service} is pinned to {publication.tags[0]}; {newest.tags[0]} is newer")
