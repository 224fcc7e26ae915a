"""`pin --resolve`: the digest that each image's registry now gives for its tag."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from topstitch.bases.sources import open_store
from topstitch.deploy.pinning.documents import DeploymentFile
from topstitch.deploy.pinning.expectation import Expectation
from topstitch.deploy.pinning.pins import Pin
from topstitch.deploy.pinning.uses import UNKNOWN, ImageUse, UnsafeError
from topstitch.errors import NotFoundError, Place
from topstitch.oci.reference import Reference
from topstitch.progress import Progress

_ANY_DIGEST = "sha256:" + "0" * 64


class Resolver:
    """Pins each reference without a digest to the one that its registry gives for its tag."""

    def __init__(self, documents: Sequence[DeploymentFile], named: set[Path], progress: Progress):
        """An image that cannot be pinned stops the run if its file is among the `named` ones."""
        self._named, self._progress = named, progress
        self._replaced = {use.overrides for document in documents for use in document.uses}
        self._digests: dict[Reference, str | None] = {}
        self.already_pinned: list[Pin] = []

    def choose(self, use: ImageUse, place: Place) -> Reference | None:
        """The reference that a use becomes, or None to leave it."""
        if not use.certain or (use.name in self._replaced and not use.overrides):
            return None
        if use.repository is None or use.tag == "" or UNKNOWN in (use.tag or ""):
            if not use.digest:
                self._progress.warn(f"{place}: left {use.written}: not a whole image name")
            return None
        if use.digest:
            pin = Pin(place.file, place.line or 1, use.written, use.written, changed=False)
            self.already_pinned.append(pin)
            return None
        reference = replace(use.repository, tag=use.tag or "latest", digest=None)
        try:
            # Check that the reference can be rewritten before asking the registry.
            use.rewrite(reference.at(_ANY_DIGEST))
            return reference.at(self._digest_of(reference, place))
        except (UnsafeError, NotFoundError) as error:
            if place.file in self._named:
                raise
            reason = error.reason if isinstance(error, UnsafeError) else error.problems[0].message
            self._progress.warn(f"{place}: left {use.written}: {reason}")
            return None

    def expectation(self) -> Expectation:
        """What the deployments must render, after the choices made so far."""
        found = (reference for reference, digest in self._digests.items() if digest)
        return Expectation(resolved={(each.name, each.tag) for each in found})

    def _digest_of(self, reference: Reference, place: Place) -> str:
        """Ask the registry, once, for a tag's digest. Raise if it has no such tag."""
        if reference not in self._digests:
            self._progress.step(f"Resolving {reference}")
            store = open_store(reference, self._progress)
            self._digests[reference] = store.digest_of(str(reference.tag))
        if (digest := self._digests[reference]) is None:
            remedy = "Correct the name, or log in to its registry."
            raise NotFoundError(f"the registry does not hold {reference}", remedy, place)
        return digest
