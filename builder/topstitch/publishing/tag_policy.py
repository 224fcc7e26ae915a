"""Which tags may move."""

from pathlib import Path

from topstitch.errors import CheckError, InputError, Problem
from topstitch.oci.image import ImageDestination
from topstitch.oci.reference import LayoutReference
from topstitch.plan.assembly import Built


class TagPolicy:
    """For one run of `build` or `publish`."""

    def __init__(self, *, force: bool = False):
        self._force = force
        self._claimed: dict[tuple[str, str], str] = {}

    def claim(self, built: Built, output: Path | None = None) -> None:
        """Two images that share a tag would take it from each other in every run."""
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

    def tags_to_move(self, built: Built, destination: ImageDestination) -> list[str]:
        """Those that do not name the image yet. If one of them may not move, none does."""
        current = {tag: destination.digest_of(tag) for tag in built.tags}
        moving = [tag for tag in built.tags if current[tag] != built.images.digest]
        refused = [
            Problem(
                f"the tag {built.plan.recipe.destination.name}:{tag} already names {current[tag]}",
                "Put {{ inputs }} in the tag, list it under `floating_tags`, or pass --force.",
                built.plan.recipe.document.place(["tags"]),
            )
            for tag in moving
            if current[tag] and not self._force and tag not in built.floating_tags
        ]
        if refused:
            raise CheckError.of(refused)
        return moving
