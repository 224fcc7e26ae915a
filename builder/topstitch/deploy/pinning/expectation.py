"""Which images a run of `pin` is about, in files and in what the deployments render."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from topstitch.deploy.pinning.uses import ImageUse
from topstitch.oci.reference import Reference


@dataclass(frozen=True)
class Expectation:
    """The images that a run of `pin` must pin, and those that it may leave."""

    own: Sequence[Reference] = ()  # The names of the recipe's image. Pins use the first.
    bases: Sequence[Reference] = ()  # The images that the recipe patches, or once patched.
    replaces_base: bool = False
    other_series: Sequence[ImageUse] = ()  # References to the recipe's repository that stay.
    tags: Mapping[str, Collection[str]] = field(default_factory=dict)  # Of each pinned digest.
    resolved: Collection[tuple[str, str | None]] = ()  # The names and tags that `--resolve` pins.

    @property
    def repositories(self) -> set[str]:
        return {each.repository.removeprefix("library/") for each in (*self.own, *self.bases)}

    def is_own(self, use: ImageUse) -> bool:
        """Whether a reference may name the recipe's own image, in any version."""
        return any(map(use.may_name, self.own))

    def is_vendors(self, use: ImageUse) -> bool:
        """Whether a reference may name a base's repository, in any version."""
        return any(map(use.may_name, self.bases))

    def is_unpatched(self, use: ImageUse) -> bool:
        """Whether a reference names a base itself. As in Docker, a digest outranks a tag."""
        return any(is_version_of(base, use) for base in self.bases if use.may_name(base))

    def must_be_pinned(self, use: ImageUse) -> bool:
        name = use.repository.name if use.repository else None
        if not use.digest and (name, use.tag or "latest") in self.resolved:
            return True
        if self.replaces_base and self.is_unpatched(use):
            return True
        left = (replace(use, tag=each.tag) for each in self.other_series if each.name == use.name)
        return self.is_own(use) and not any(each.may_have_tag(use.tag or "") for each in left)


def is_version_of(base: Reference, use: ImageUse) -> bool:
    """Whether a reference has the base's digest or, without a digest, its tag."""
    if use.digest:
        return use.digest == base.digest
    return ("latest" if use.tag is None else use.tag) == (base.tag or "latest")
