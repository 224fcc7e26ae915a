"""`topstitch verify`: check that a rebuild gives the published digest."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from topstitch.arguments import StrPath
from topstitch.bases.reader import BaseReader
from topstitch.bases.sources import open_store
from topstitch.errors import CheckError, NotFoundError, TopstitchError, os_errors_as_outside
from topstitch.oci.image import read_images
from topstitch.oci.reference import ImageReference
from topstitch.plan.assembly import BuiltImages, assemble
from topstitch.plan.plan import make_plan
from topstitch.progress import SILENT, Progress
from topstitch.publishing.attest.differences import differences
from topstitch.recipe.lock import Lock, Publication, read_lock
from topstitch.recipe.recipe import Recipe, load_recipes
from topstitch.results.build import Result
from topstitch.store.cache import Cache

_RECOVERED = (
    "the base is gone and has no record, so its layers and config were taken from the published "
    "image: only what the recipe adds was compared"
)


class Verdict(StrEnum):
    """How a rebuild compares with the published image."""

    VERIFIED = "verified"
    DIFFERS = "differs"  # The recipe builds another image than the published one.
    RETAGGED = "retagged"  # The digests match, but a fixed tag no longer names that digest.
    GONE = "gone"  # The destination no longer holds the published digest.
    UNPUBLISHED = "unpublished"
    NOT_REPRODUCIBLE = "not reproducible"
    NOT_COMPARED = "not compared"  # See the patches and the error in `rebuild`.


@dataclass(frozen=True)
class Verification:
    """The result of verifying one recipe on one base."""

    rebuild: Result
    published_digest: str | None
    verdict: Verdict
    notes: tuple[str, ...] = ()

    @property
    def exit_code(self) -> int:
        """The rebuild's exit code, or that of a failed check unless the digest is verified."""
        unproven = 0 if self.verdict is Verdict.VERIFIED else CheckError.exit_code
        return self.rebuild.exit_code or unproven


@os_errors_as_outside()
def verify(
    recipes: StrPath | Iterable[StrPath], *, progress: Progress = SILENT
) -> list[Verification]:
    """Rebuild from the lock, and compare with what it says was published. Writes nothing.

    Only digests are compared: no test is run, and no finding is looked for.
    """
    loaded, reader = load_recipes(recipes), BaseReader(Cache.default(), progress)
    return [_verify(recipe, named, reader, progress) for recipe in loaded for named in recipe.bases]


def _verify(
    recipe: Recipe, named: ImageReference, reader: BaseReader, progress: Progress
) -> Verification:
    """Rebuild a recipe on one base from its lock, and compare the digest with the published one."""
    # Ignore the layer index: whoever pushed a false image could have pushed one to match it.
    recipe = replace(recipe, keys=recipe.keys.model_copy(update={"layer_index": False}))
    lock = read_lock(recipe.lock_file)
    if answer := _without_rebuild(recipe, named, lock):
        return answer
    history = _history(recipe, named, lock)
    digest, result = history[0].digest, Result(str(recipe.file), str(named), image=history[0].image)
    try:
        plan = make_plan(recipe, named, reader, progress, lock=lock, locked=True, building=True)
        if (result := replace(plan.result, image=result.image)).exit_code:
            return Verification(result, digest, Verdict.NOT_COMPARED)
        built = assemble(plan)
        result = replace(result, digest=built.images.digest, tags=built.tags)
        verdict, notes = _compare(built, history, progress)
        return Verification(result, digest, verdict, (_RECOVERED,) * plan.base.is_recovered + notes)
    except (TopstitchError, OSError) as error:
        return Verification(result.with_error(error), digest, Verdict.NOT_COMPARED)


def _locked_base(named: ImageReference, lock: Lock) -> str:
    """Return a base's name with its locked digest, if the lock has one."""
    locked = lock.base(named)
    return str(named.at(locked.digest) if locked else named)


def _history(recipe: Recipe, named: ImageReference, lock: Lock) -> list[Publication]:
    """Return the lock's publications of the recipe on this base, newest first."""
    wanted = (recipe.destination.name, _locked_base(named, lock))
    return [each for each in lock.published if (each.image, each.base) == wanted]


def _without_rebuild(recipe: Recipe, named: ImageReference, lock: Lock) -> Verification | None:
    """Return the verdict if nothing was published or the recipe has `run` steps, else None."""
    history, image = _history(recipe, named, lock), recipe.destination.name
    unbuilt = Result(str(recipe.file), _locked_base(named, lock), image=image)
    if not history:
        note = f"the lock records nothing published to {image} on this base; publish it first"
        return Verification(unbuilt, None, Verdict.UNPUBLISHED, (note,))
    if recipe.keys.run:
        notes = (
            "the recipe has `run` steps, whose output depends on the time and the network",
            "a rebuild could neither confirm nor refute the published image, so none was made",
        )
        return Verification(unbuilt, history[0].digest, Verdict.NOT_REPRODUCIBLE, notes)
    return None


def _compare(
    built: BuiltImages, history: list[Publication], progress: Progress
) -> tuple[Verdict, tuple[str, ...]]:
    """Compare the rebuild with what the destination holds, since anyone can edit the lock."""
    published = history[0]
    store = open_store(built.plan.recipe.destination, progress)
    try:
        root = store.manifest(published.digest)
    except NotFoundError:
        same = "gives" if published.digest == built.images.digest else "does not give"
        return Verdict.GONE, (
            f"{published.image} does not hold this digest; the rebuild {same} it",
        )
    if root.digest != built.images.digest:
        notes = differences(read_images(store, root), built.images)
        if any(earlier.digest == built.images.digest for earlier in history):
            notes.append("the rebuild gives a digest that was published earlier")
        return Verdict.DIFFERS, tuple(notes)
    current = {tag: store.digest_of(tag) for tag in published.tags}
    moved = {tag: digest for tag, digest in current.items() if digest != root.digest}
    verdict = Verdict.RETAGGED if moved.keys() - built.floating_tags else Verdict.VERIFIED
    return verdict, tuple(f"the tag {tag} names {now or 'nothing'}" for tag, now in moved.items())
