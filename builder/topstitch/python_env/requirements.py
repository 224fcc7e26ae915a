"""The requirements that an image's distributions leave unmet."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import Specifier
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from topstitch.python_env.distributions import Distribution


@dataclass(frozen=True)
class UnmetRequirement:
    """A requirement of an installed distribution that the image does not meet."""

    user: str  # The distribution that requires it.
    user_version: str
    name: str  # Normalised.
    specifier: str
    found: str | None  # The version that the image has.
    is_too_old: bool

    def __str__(self) -> str:
        return self.text(quote="")

    def text(self, quote: str) -> str:
        """Say who requires what and what the image has, with `quote` around the names."""
        has = "lacks it" if self.found is None else f"has {self.found}"
        return (
            f"{quote}{self.user}{quote} {self.user_version} requires "
            f"{quote}{self.name}{quote}{self.specifier}, but the image {has}"
        )


def unmet_requirements(
    live: Mapping[str, Distribution],
    markers: Mapping[str, str],
    extras: Mapping[str, Collection[str]],
) -> list[UnmetRequirement]:
    """List what is unmet. A requirement such as `dsl[cu13]` brings in what that extra requires."""
    unmet = set()
    pending = [(name, extra) for name in live for extra in ("", *extras.get(name, ()))]
    seen = set(pending)
    while pending:
        name, extra = pending.pop()
        for needed in _requirements(live[name], markers, extra):
            needed_name = canonicalize_name(needed.name)
            found = live.get(needed_name)
            if found is None or not found.satisfies(needed):
                version = found.version if found else None
                is_too_old = any(_is_below(version or "", each) for each in needed.specifier)
                wanted = needed_name, str(needed.specifier)
                unmet.add(UnmetRequirement(name, live[name].version, *wanted, version, is_too_old))
            asked = {(needed_name, each) for each in needed.extras if found} - seen
            seen |= asked
            pending += asked
    return sorted(unmet, key=str)


def applies(
    requirement: Requirement, markers: Mapping[str, str], extras: Collection[str] = ()
) -> bool:
    """Whether a requirement's marker holds in this environment, with these extras."""
    marker = requirement.marker
    return not marker or any(marker.evaluate({**markers, "extra": e}) for e in ("", *extras))


def _requirements(
    distribution: Distribution, markers: Mapping[str, str], extra: str
) -> Iterator[Requirement]:
    """Yield a distribution's requirements whose markers hold for this image and extra."""
    for text in distribution.requires:
        with suppress(InvalidRequirement, UndefinedComparison, UndefinedEnvironmentName):
            if applies(needed := Requirement(text), markers, [extra]):
                yield needed


def _is_below(version: str, specifier: Specifier) -> bool:
    """Whether a version misses a specifier by being too old.

    A pre-release of the required version does not count as too old, since vendors build from such
    commits.
    """
    if specifier.operator in ("<", "<=", "!="):
        return False
    try:
        found, bound = Version(version), Version(specifier.version.removesuffix(".*"))
    except InvalidVersion:
        return False
    if specifier.contains(found, prereleases=True):
        return False
    has, needs = Version(found.base_version), Version(bound.base_version)
    return has < needs or (has == needs and specifier.operator == ">" and not found.is_prerelease)
