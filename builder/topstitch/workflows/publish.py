"""`topstitch publish`."""

from collections.abc import Iterable
from dataclasses import replace

from topstitch.arguments import StrPath
from topstitch.bases.reader import BaseReader
from topstitch.bases.sources import open_store
from topstitch.errors import OutsideError, TopstitchError, os_errors_as_outside
from topstitch.oci.reference import ImageReference, Reference
from topstitch.plan.assembly import Built, assemble
from topstitch.plan.plan import plan_to_build
from topstitch.progress import SILENT, Progress
from topstitch.publishing.attest.inputs import read_inputs
from topstitch.publishing.attesting import attest
from topstitch.publishing.pushing import move_tags, push_content
from topstitch.publishing.tag_policy import TagPolicy
from topstitch.recipe.lock import Lock, Publication, pending_lock
from topstitch.recipe.recipe import Recipe, load_recipes
from topstitch.results.build import Result
from topstitch.runners.settings import RunnerChoice
from topstitch.signatures.cosign import Signer, open_signer
from topstitch.smoke.gate import run_gate
from topstitch.smoke.runners import LazyRunner
from topstitch.store.cache import Cache


@os_errors_as_outside()
def publish(
    recipes: StrPath | Iterable[StrPath],
    *,
    untested: bool = False,
    force: bool = False,
    locked: bool = False,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> list[Result]:
    """Build and test; if all passed, push, attest, sign, tag and record the digest in the lock.

    With `force`, a tag that names another digest moves even if it is not a floating one.
    """
    loaded = load_recipes(recipes)
    # Read now: the files may be edited, or the lock written, while tests run.
    inputs = read_inputs([recipe for recipe in loaded if recipe.keys.attestations], progress)
    reader, policy = BaseReader(Cache.default(), progress), TagPolicy(force=force)

    def publish_base(recipe: Recipe, named: ImageReference, lazy_runner: LazyRunner) -> Result:
        result = Result(str(recipe.file), str(named))
        try:
            plan = plan_to_build(recipe, named, reader, progress, locked=locked)
            if (result := plan.result).exit_code:
                return result
            built = assemble(plan)
            result = built.result
            policy.claim(built)
            signer = _signer(recipe)

            if not untested:
                result = run_gate(built, lazy_runner, progress)
            if result.has_failure:
                return result
            if result.exit_code:
                raise OutsideError(
                    "not published, because a test could not run",
                    "Point DOCKER_HOST at a daemon that can run it, or pass --untested.",
                )

            progress.step(f"Publishing to {recipe.destination.name}")
            destination = open_store(recipe.destination, progress)
            moving = policy.tags_to_move(built, destination)
            push_content(built.images, destination)
            if recipe.file in inputs:
                attest(built, result, inputs[recipe.file], destination)
            if signer:
                _sign(built, signer, bool(result.tests), progress)

            # Tags move last, so whoever finds the image by one finds its attestations too.
            if moving:
                # Asked again, since a push can take long enough for another job to take a tag.
                moving = policy.tags_to_move(built, destination)
            else:
                progress.step("Every tag names this digest already")
            # No tag moves unless the disk has room for the lock that records it.
            with pending_lock(recipe.lock_file, _new_lock(built, result)):
                move_tags(built.images, moving, destination)
            return replace(result, published=True)
        except (TopstitchError, OSError) as error:
            return result.with_error(error)

    with LazyRunner(runner, reader, progress) as lazy_runner:
        return [
            publish_base(recipe, named, lazy_runner) for recipe in loaded for named in recipe.bases
        ]


def _signer(recipe: Recipe) -> Signer | None:
    signing = recipe.keys.sign
    return open_signer(signing, recipe.document.place(["sign"])) if signing else None


def _sign(built: Built, signer: Signer, tested: bool, progress: Progress) -> None:
    target = built.plan.recipe.destination
    if not isinstance(target, Reference):
        return
    # A node that pulls one platform's image by its digest must find a signature too.
    manifests = [*(image.manifest for image in built.images.images), built.images.root]
    for digest in dict.fromkeys(manifest.digest for manifest in manifests):
        progress.step(f"Signing {target.at(digest)}")
        signer.sign(target.at(digest), tested=tested)


def _new_lock(built: Built, result: Result) -> Lock:
    publication = Publication(
        image=built.plan.recipe.destination.name,
        digest=built.images.digest,
        tags=built.tags,
        base=result.base,
        tested=bool(result.tests),
    )
    return built.plan.updated_lock().with_publication(publication)
