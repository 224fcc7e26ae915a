"""Which references belong to a recipe, and what each becomes."""

from dataclasses import replace

from topstitch.deploy.pinning.expectation import Expectation
from topstitch.deploy.pinning.releases import Releases
from topstitch.deploy.pinning.search import FoundFiles
from topstitch.deploy.pinning.uses import UNKNOWN, ImageUse
from topstitch.errors import Place
from topstitch.oci.reference import Reference
from topstitch.progress import Progress
from topstitch.recipe.lock import Publication


class DigestChooser:
    """Picks the published digest for each reference to a recipe's image or replaced base."""

    def __init__(
        self, expectation: Expectation, releases: Releases, found: FoundFiles, progress: Progress
    ):
        self._expectation, self._releases = expectation, releases
        self._named, self._progress = found.named, progress
        self._other_series: list[ImageUse] = []
        self.chosen: dict[str, Publication] = {}

    def choose(self, use: ImageUse, place: Place) -> Reference | None:
        """The reference that a use becomes, or None to leave it."""
        if self._expectation.is_unpatched(use):
            if not self._expectation.replaces_base:
                return None
        elif not self._expectation.is_own(use):
            return None
        elif is_another_series(use, self._releases.tags) and place.file not in self._named:
            self._progress.warn(f"{place}: left {use.written}: no published tag has this form")
            self._other_series.append(use)
            return None
        publication = self._releases.choose(use)
        self.chosen[publication.digest] = publication
        keeps_tag = use.digest == publication.digest and use.tag in publication.tags
        tag = use.tag if keeps_tag else publication.tags[0]
        return replace(self._expectation.own[0], tag=tag, digest=publication.digest)

    def expectation(self) -> Expectation:
        """What the deployments must render, after the choices made so far."""
        tags = {digest: publication.tags for digest, publication in self.chosen.items()}
        return replace(self._expectation, other_series=self._other_series, tags=tags)


def is_another_series(use: ImageUse, published_tags: set[str]) -> bool:
    """Whether a reference's tag has a variable part, and no published tag can match it.

    An example is `nightly-${SHA}` where every published tag starts with `v1`.
    """
    return UNKNOWN in (use.tag or "") and not any(map(use.may_have_tag, published_tags))
