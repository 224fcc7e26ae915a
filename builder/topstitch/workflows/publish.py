"""`topstitch publish`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

from topstitch.bases.sources import open_store
from topstitch.errors import OutsideError
from topstitch.oci.reference import Reference
from topstitch.plan.assembly import Built
from topstitch.plan.each_base import build_each, lock_with_base
from topstitch.progress import SILENT, Progress
from topstitch.publishing.attest.inputs import Inputs, read_inputs
from topstitch.publishing.attesting import attest
from topstitch.publishing.pushing import move_tags, push_content
from topstitch.publishing.tag_policy import TagPolicy
from topstitch.recipe.lock import Lock, Publication, write_lock
from topstitch.recipe.recipe import StrPath, load_recipes
from topstitch.results.build import Result
from topstitch.signatures.cosign import Signer, open_signer


def publish(
    recipes: StrPath | Iterable[StrPath],
    *,
    untested: bool = False,
    force: bool = False,
    locked: bool = False,
    progress: Progress = SILENT,
) -> list[Result]:
    """Build and test; if all passed, push, attest, sign, tag and record the digest in the lock.

    With `force`, a tag that names another digest moves even if it is not a floating one.
    """
    loaded = load_recipes(recipes)
    # Read now: the files may be edited, or the lock written, while tests run.
    inputs = read_inputs([recipe for recipe in loaded if recipe.keys.attestations], progress)
    policy = TagPolicy(force=force)

    def stages(built: Built, result: Result) -> Iterator[Result]:
        recipe = built.plan.recipe
        policy.claim(built)
        signing = recipe.keys.sign
        signer = open_signer(signing, recipe.document.place(["sign"])) if signing else None
        if not untested:
            # Imported here because Docker's client is slow to load.
            from topstitch.smoke.gate import run_gate

            yield (result := run_gate(built, result, progress))
        if result.has_failure:
            return
        if result.exit_code:
            raise OutsideError(
                "not published, because a test could not run",
                "Point DOCKER_HOST at a daemon that can run it, or pass --untested.",
            )
        _release(built, result, policy, inputs.get(recipe.file), signer, progress)
        yield replace(result, published=True)

    return build_each(loaded, stages, locked, progress)


def _release(
    built: Built,
    result: Result,
    policy: TagPolicy,
    inputs: Inputs | None,
    signer: Signer | None,
    progress: Progress,
) -> None:
    """Tags move last, so whoever finds the image by one also finds all that is said about it."""
    target = built.plan.recipe.destination
    progress.step(f"Publishing to {target.name}")
    destination = open_store(target, progress)
    moving = policy.tags_to_move(built, destination)
    push_content(built.images, destination)
    if inputs:
        attest(built, result, inputs, destination)
    if signer and isinstance(target, Reference):
        # A node that pulls one platform's image by its digest must find a signature too.
        manifests = [*(image.manifest for image in built.images.images), built.images.root]
        for digest in dict.fromkeys(manifest.digest for manifest in manifests):
            progress.step(f"Signing {target.at(digest)}")
            signer.sign(target.at(digest), tested=bool(result.tests))
    if moving:
        # Asked again, since a push can take long enough for another job to take a tag.
        moving = policy.tags_to_move(built, destination)
    else:
        progress.step("Every tag names this digest already")
    # No tag moves unless the disk has room for the lock that records it.
    move = partial(move_tags, built.images, moving, destination)
    write_lock(built.plan.recipe.lock_file, _new_lock(built, result), move)


def _new_lock(built: Built, result: Result) -> Lock:
    publication = Publication(
        image=built.plan.recipe.destination.name,
        digest=built.images.digest,
        tags=built.tags,
        base=result.base,
        tested=bool(result.tests),
    )
    return lock_with_base(built.plan).with_publication(publication)
