"""Which references belong to a recipe, and what each becomes."""

from collections.abc import Collection
from dataclasses import replace

from topstitch.deploy.pinning.faults import Expectation
from topstitch.deploy.pinning.releases import Releases
from topstitch.deploy.pinning.search import FoundFiles
from topstitch.deploy.pinning.uses import UNKNOWN, UnsafeError, Use
from topstitch.errors import Place
from topstitch.oci.reference import Reference
from topstitch.progress import Progress
from topstitch.recipe.lock import Publication


class Chooser:
    def __init__(
        self,
        own: list[Reference],
        releases: Releases,
        found: FoundFiles,
        replace_base: bool,
        progress: Progress,
    ):
        """`own` holds the names of the recipe's image, first the one that is written."""
        self._own, self._releases, self._found = own, releases, found
        self._replace_base, self._progress = replace_base, progress
        self._overridden = {use.overrides for each in found.documents for use in each.uses}
        self._left: set[tuple[str, str | None]] = set()
        self.chosen: dict[str, Publication] = {}
        self.unpatched: list[Place] = []

    def choose(self, use: Use, place: Place) -> Reference | None:
        if self._releases.is_unpatched_base(use):
            if not self._replace_base:
                # Where a Kustomize entry replaces the name, rendering tells what runs.
                if use.overrides or use.name not in self._overridden:
                    self.unpatched.append(place)
                return None
        elif not self._is_own(use):
            if self._replace_base and self._is_vendors(use):
                self._leave_vendors(use, place)
            elif self._is_vendors(use) and self._follows_latest(use):
                self._progress.warn(f"{place}: {use.written} is the vendor's image, with no patch")
            return None
        elif self._is_another_series(use) and place.file not in self._found.named:
            self._progress.warn(f"{place}: left {use.written}: no published tag has this form")
            self._left.add((use.name, use.tag))
            return None
        publication = self._releases.choose(use)
        self.chosen[publication.digest] = publication
        keeps_tag = use.digest == publication.digest and use.tag in publication.tags
        tag = use.tag if keeps_tag else publication.tags[0]
        return replace(self._own[0], tag=tag, digest=publication.digest)

    def expectation(self) -> Expectation:
        def must_be_pinned(use: Use) -> bool:
            if self._replace_base and self._releases.is_unpatched_base(use):
                return True
            left = (replace(use, tag=tag) for name, tag in self._left if name == use.name)
            return self._is_own(use) and not any(each.may_have_tag(use.tag or "") for each in left)

        def other_tags(pinned: Reference) -> Collection[str]:
            return self.chosen[str(pinned.digest)].tags

        unpatched = self._releases.is_unpatched_base
        return Expectation(must_be_pinned, unpatched, self._is_vendors, other_tags)

    @property
    def unpatched_scripts(self) -> list[Place]:
        is_base = self._releases.is_unpatched_base
        return [s.place(use) for s in self._found.scripts for use in s.uses if is_base(use)]

    def warn_of_scripts(self) -> None:
        """Name the references in files of no known format, which a search does not rewrite."""
        for script in self._found.scripts:
            for use in script.uses:
                is_stale = self._is_own(use) and use.digest not in self.chosen
                if is_stale or self._releases.is_unpatched_base(use):
                    remedy = "name this file to pin it, or leave it out with --exclude"
                    self._progress.warn(f"{script.place(use)}: left {use.written}: {remedy}")

    def _is_own(self, use: Use) -> bool:
        return any(map(use.may_name, self._own))

    def _is_vendors(self, use: Use) -> bool:
        return any(map(use.may_name, self._releases.bases))

    def _follows_latest(self, use: Use) -> bool:
        is_loose = use.certain and use.tag in (None, "latest") and not use.digest
        return is_loose and use.name not in self._overridden

    def _is_another_series(self, use: Use) -> bool:
        """Such as `nightly-${SHA}`, where every published tag starts with `v1`."""
        return UNKNOWN in (use.tag or "") and not any(map(use.may_have_tag, self._releases.tags))

    def _leave_vendors(self, use: Use, place: Place) -> None:
        reason = "the recipe patches another version"
        if use.digest is None and use.tag == "" and use.alternatives:
            reason = "its tag is empty, and its chart is not known; name it with --chart"
        elif use.digest is None and not use.tag and not use.certain:
            reason = "its tag is set elsewhere"
        elif UNKNOWN in (use.tag or "") and any(
            use.may_name(base) and use.may_have_tag(base.tag or "latest")
            for base in self._releases.bases
        ):
            reason = "a variable or template supplies its tag"
            if place.file in self._found.named:
                raise UnsafeError(reason)
        self._progress.warn(f"{place}: left {use.written}: {reason}")
