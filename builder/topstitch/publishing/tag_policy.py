"""Which tags may move."""

from pathlib import Path

from topstitch.errors import CheckError, InputError, OutsideError, Problem
from topstitch.oci.image import ImageDestination
from topstitch.oci.reference import LayoutReference
from topstitch.plan.assembly import BuiltImages
from topstitch.publishing.pushing import HELD_BACK, digests_of
from topstitch.recipe.lock import read_lock


class TagPolicy:
    """Decides which tags one run of `build` or `publish` may set."""

    def __init__(self, *, force: bool = False):
        self._force = force
        self._claimed: dict[tuple[str, str], str] = {}

    def claim(self, built: BuiltImages, output: Path | None = None) -> None:
        """Reserve an image's tags, and raise if another image of this run has one of them.

        Two images that share a tag would take it from each other in every run.
        """
        recipe, digest = built.plan.recipe, built.images.digest
        target = LayoutReference(str(output), output) if output else recipe.destination
        store = str(target.folder.resolve()) if isinstance(target, LayoutReference) else target.name
        for tag in built.tags:
            if self._claimed.setdefault((store, tag), digest) != digest:
                raise InputError(
                    f"another image of this run also has the tag {target.name}:{tag}",
                    "Put {{ base.tag }} or {{ recipe }} in the tag.",
                    recipe.document.place(
                        ["floating_tags" if tag in built.floating_tags else "tags"]
                    ),
                )

    def tags_to_move(
        self, built: BuiltImages, destination: ImageDestination
    ) -> dict[str, str | None]:
        """The tags that do not name the image yet, each with its current digest or None.

        Raises if one of them may not move, so that none does.
        """
        current = digests_of(built.tags, destination)
        moving = {tag: old for tag, old in current.items() if old != built.images.digest}
        taken = {
            tag: old
            for tag, old in moving.items()
            if old and not self._force and tag not in built.floating_tags
            if not (old == HELD_BACK and _is_own(tag, built))
        }
        if not taken:
            return moving
        recipe = built.plan.recipe
        # An image that is held back may be this very one, so it does not prove a conflict.
        is_known = {*taken.values()} != {HELD_BACK}
        remedy = (
            "Put {{ inputs }} in the tag, list it under `floating_tags`, or pass --force."
            if is_known
            else "Wait until the registry has scanned it, or pass --force."
        )
        place, name = recipe.document.place(["tags"]), recipe.destination.name
        raise (CheckError if is_known else OutsideError).of(
            [
                Problem(f"the tag {name}:{tag} already names {old}", remedy, place)
                for tag, old in taken.items()
            ]
        )


def _is_own(tag: str, built: BuiltImages) -> bool:
    """Whether the tag holds the hash of the inputs, or the lock last gave it to this image."""
    recipe = built.plan.recipe
    published = read_lock(recipe.lock_file).published
    given = (old for old in published if old.image == recipe.destination.name and tag in old.tags)
    return built.inputs in tag or next((old.digest for old in given), None) == built.images.digest
