"""The steps of `publish` before and after an image's tests."""

import re
from collections.abc import Iterable
from concurrent.futures import Future, wait
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from topstitch.bases.reader import BaseReader
from topstitch.errors import OutsideError, TopstitchError
from topstitch.oci.labels import patched_files
from topstitch.oci.parallel import in_background
from topstitch.oci.reference import ImageReference, Reference
from topstitch.plan.assembly import BuiltImages, assemble
from topstitch.plan.candidate import Candidate, make_candidate
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.publishing.attest.inputs import Inputs, read_inputs
from topstitch.publishing.attesting import attesting
from topstitch.publishing.base_keeping import keep_base, require_exact_base
from topstitch.publishing.destinations import Destinations
from topstitch.publishing.layer_index import IndexPush
from topstitch.publishing.pushing import move_tags, push_content
from topstitch.publishing.tag_policy import TagPolicy
from topstitch.recipe.lock import Lock, Publication, pending_lock
from topstitch.recipe.recipe import Recipe
from topstitch.registry.repository import Repository
from topstitch.results.build import Result
from topstitch.signatures.cosign import Signer, open_signer
from topstitch.store.layout import Layout


class Publisher:
    """Prepares each image for its tests, and releases those that passed."""

    def __init__(
        self,
        recipes: Iterable[Recipe],
        reader: BaseReader,
        destinations: Destinations,
        progress: Progress,
        *,
        force: bool,
        locked: bool,
        tested: bool,
    ):
        self._reader, self._destinations, self._progress = reader, destinations, progress
        self._policy, self._locked, self._tested = TagPolicy(force=force), locked, tested
        # Read now: the files may be edited, or the lock written, while tests run.
        self._inputs = read_inputs([each for each in recipes if each.keys.attestations], progress)
        self._signers: dict[Path, Signer | None] = {}  # By the recipe's file, as are the inputs.

    def prepare(self, recipe: Recipe, named: ImageReference) -> Candidate:
        """Make the candidate for a recipe on a base, claim its tags and open its signer."""
        self._destinations.ask_about_base(recipe, named)
        # Answers would be stale by the end of the tests.
        planned = None if self._tested else self._ask_about_image
        candidate = make_candidate(
            recipe, named, self._reader, self._progress, locked=self._locked, planned=planned
        )
        try:
            if candidate.built:
                # Mistakes in these should show before tests that take minutes.
                require_exact_base(candidate.built)
                self._policy.claim(candidate.built)
                self._signers[recipe.file] = _signer(recipe)
        except (TopstitchError, OSError) as error:
            return candidate.with_error(error)
        return candidate

    def release(self, candidate: Candidate) -> Result:
        """Publish a candidate that passed, and return its result with any error in it."""
        if (built := candidate.built) is None:
            return _unpublished(candidate.result)
        file, result = built.plan.recipe.file, candidate.result
        try:
            frozen = candidate.published if self._locked else None
            index = IndexPush(built.plan, self._reader, self._progress, frozen, tested=self._tested)
            store = self._destinations.of(built.plan.recipe, built.plan.named)
            _release(
                built,
                result,
                store,
                self._policy,
                self._inputs.get(file),
                self._signers[file],
                index,
                self._progress,
            )
        except (TopstitchError, OSError) as error:
            return result.with_error(error)
        return replace(result, published=True)

    def _ask_about_image(self, plan: Plan) -> None:
        """Begin to ask for an image's tags, blobs and attestations, while its findings are made.

        Nothing is written before the verdict. A fault is left for the step that needs what failed.
        """
        if plan.late_steps.steps or plan.result.has_failure:
            return
        with suppress(TopstitchError, OSError):
            store = self._destinations.of(plan.recipe, plan.named)
            # Otherwise each question could try a wrong password, and many can lock an account.
            if isinstance(store, Repository) and store.has_access:
                built, is_attested = assemble(plan), plan.recipe.file in self._inputs
                store.look_ahead(names=built.tags)
                _ask_about_content(built, store, is_attested)


def _release(
    built: BuiltImages,
    result: Result,
    destination: Repository | Layout,
    policy: TagPolicy,
    inputs: Inputs | None,
    signer: Signer | None,
    index: IndexPush,
    progress: Progress,
) -> None:
    """Push, attest, sign and tag an image, and record it in the lock.

    Tags move after the rest is pushed, so that a tagged image always has its attestations and
    signatures.
    """
    recipe = built.plan.recipe
    progress.step(f"Publishing to {recipe.destination.name}")
    if isinstance(destination, Repository):
        _ask_about_content(built, destination, inputs is not None)
    moving = policy.tags_to_move(built, destination)
    with attesting(built, result, inputs, destination, progress) if inputs else nullcontext():
        uploaded = in_background(lambda: index.upload(destination))
        push_content(built.images, destination)
        kept = in_background(lambda: keep_base(built, destination, progress))
        pinned = in_background(lambda: index.tag(uploaded.result(), destination))
        early = () if signer else moving
        asking = in_background(lambda: _ask_about_tags(early, destination, [kept, pinned]))
    if signer:
        _sign(built, signer, bool(result.tests), progress)
    layer_index = pinned.result()
    kept.result()
    asking.result()
    if moving:
        # Asked again, since a push can take long enough for another job to take a tag.
        moving = policy.tags_to_move(built, destination)
    else:
        progress.step("Every tag names this digest already")
    # No tag moves unless the disk has room for the lock that records it.
    with pending_lock(recipe.lock_file, lambda: _new_lock(built, result, layer_index)):
        move_tags(built.images, moving, destination)


def _ask_about_content(built: BuiltImages, destination: Repository, is_attested: bool) -> None:
    """Begin to ask which of an image's blobs and attestations the destination has."""
    destination.look_ahead(
        blobs=[blob.descriptor for image in built.images.images for blob in image.blobs[::-1]],
        subjects=[built.images.digest] if is_attested else [],
    )


def _ask_about_tags(
    tags: Iterable[str], destination: Repository | Layout, after: Iterable["Future[Any]"]
) -> None:
    """Begin the last look at the tags once the uploads end, while attestations are attached."""
    wait(after)
    if isinstance(destination, Repository):
        destination.look_ahead(names=tags)


def _unpublished(result: Result) -> Result:
    """Add an error to a result that was not published only because a test could not run."""
    if result.has_failure or not result.tests:
        return result
    remedy = (
        "Mend the cause that the test gives, change --runner or DOCKER_HOST, or pass --untested."
    )
    # Where there are several platforms, each test's name ends in its own.
    if any(re.search(r" \[\w+/[\w./]+\]$", test.name) for test in result.tests):
        remedy = f"List under `platforms` only those that you can test. {remedy}"
    error = OutsideError("not published, because a test could not run", remedy)
    earlier = result.error.problems if result.error else ()
    return result.with_error(OutsideError.of([*earlier, *error.problems]))


def _signer(recipe: Recipe) -> Signer | None:
    """Return the signer for a recipe's `sign`, or None if it has none."""
    signing = recipe.keys.sign
    return open_signer(signing, recipe.document.place(["sign"])) if signing else None


def _sign(built: BuiltImages, signer: Signer, tested: bool, progress: Progress) -> None:
    """Sign each platform's manifest and the index in the registry. A layout is not signed."""
    target = built.plan.recipe.destination
    if not isinstance(target, Reference):
        return
    # A node that pulls one platform's image by its digest must find a signature too.
    manifests = [*(image.manifest for image in built.images.images), built.images.root]
    for digest in dict.fromkeys(manifest.digest for manifest in manifests):
        progress.step(f"Signing {target.at(digest)}")
        signer.sign(target.at(digest), tested=tested)


def _new_lock(built: BuiltImages, result: Result, layer_index: str | None) -> Lock:
    """Return the recipe's lock with the record of this publication added."""
    lock, image = built.plan.updated_lock(), built.plan.recipe.destination.name
    files = patched_files(each.config.labels for each in built.images.images)
    # Under --locked, an entry that lacks the files stays as it is.
    frozen = lock.publication(image, built.images.digest) if built.plan.frozen_entry else None
    publication = Publication(
        image=image,
        digest=built.images.digest,
        tags=built.tags,
        base=result.base,
        tested=bool(result.tests),
        layer_index=layer_index,
        patched_files=frozen.patched_files if frozen else tuple(sorted(files)),
    )
    return lock.with_publication(publication)
