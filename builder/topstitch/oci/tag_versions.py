"""Read the version in an image's tag or a Git tag."""

import re
from dataclasses import dataclass
from enum import IntEnum

from packaging.specifiers import Specifier, SpecifierSet
from packaging.version import InvalidVersion, Version

Numbers = tuple[int, ...]

_DOTTED = re.compile(r"\d+(?:\.\d+)+")
_PLAIN = re.compile(r"\d+")
# A number that is joined to a word, as in `rocm6.4.1` or `ubuntu22.04`, is that program's.
_RELEASE = re.compile(r"(?:^|[-_])v?(?P<number>\d+(?:\.\d+)+)")
_TOOLKIT = re.compile(r"(?:cuda|cudnn|rocm|oneapi|python|torch|ubuntu)[-_]$", re.IGNORECASE)
_STAGE = re.compile(
    r"(?P<word>[-._]?(?:alpha|beta|build|post|dev|pre|rc|a|b|r)|-(?=\d))"
    r"(?:[-._]?(?P<count>\d+(?:\.\d+)*))?(?=$|[-._])",
    re.IGNORECASE,
)


class Stage(IntEnum):
    """How far along a release is, from a development build to a post-release."""

    DEV = 0
    ALPHA = 1
    BETA = 2
    CANDIDATE = 3
    FINAL = 4
    POST = 5


# `-b2` is a vendor's second build of a version; `b2` without the dash is Python's second beta.
_BUILD_WORDS = ("-b", "-r", "-build", "-")
_STAGES = {
    "dev": Stage.DEV,
    "a": Stage.ALPHA,
    "alpha": Stage.ALPHA,
    "b": Stage.BETA,
    "beta": Stage.BETA,
    "pre": Stage.CANDIDATE,
    "rc": Stage.CANDIDATE,
}
_PEP_440_WORDS = {
    Stage.DEV: ".dev",
    Stage.ALPHA: "a",
    Stage.BETA: "b",
    Stage.CANDIDATE: "rc",
    Stage.POST: ".post",
}


@dataclass(frozen=True)
class VersionTag:
    """A tag split into its version and the text around it.

    `v0.26.0-b2-cu129` has the prefix `v`, the version 0.26.0, the build word `-b`, the count 2 and
    the variant `-cu129`.
    """

    prefix: str
    version: Numbers
    stage: Stage
    build_word: str
    count: Numbers
    variant: str
    # The version's numbers as written; None if they may be another program's or a build count.
    release: str | None

    @property
    def full_version(self) -> str | None:
        """The release with its PEP 440 suffix: 1.2.3.post1 for `v1.2.3.post1-cu129`."""
        if self.release is None or self.stage is Stage.FINAL:
            return self.release
        dev = re.match(r"\.dev\d+", self.variant) if self.stage is not Stage.DEV else None
        count = self.count[0] if self.count else 0
        return f"{self.release}{_PEP_440_WORDS[self.stage]}{count}{dev[0] if dev else ''}"

    def is_in(self, versions: str) -> bool:
        """Whether a PEP 440 range holds this version.

        A clause without a suffix covers a release's pre-, post- and dev releases too. By PEP 440
        alone, `0.26.0rc1` is in neither `<0.26` nor `>=0.26`, and would get neither patch.
        """
        release, full = self.release, self.full_version
        if release is None or full is None:
            return False
        return all(
            clause.contains(full if _has_suffix(clause) else release, prereleases=True)
            for clause in SpecifierSet(versions)
        )

    @property
    def order(self) -> tuple[Numbers, Stage, Numbers, Numbers]:
        """The key that sorts tags from oldest to newest."""
        version = list(self.version)
        while version and version[-1] == 0:
            version.pop()
        return tuple(version), self.stage, self.count, _numbers(f"{self.prefix} {self.variant}")

    def has_in_family(self, other: "VersionTag") -> bool:
        """Whether `other` is the same kind of image, differing only in its version."""
        return (
            (self.prefix, self.build_word, self.variant)
            == (other.prefix, other.build_word, other.variant)
            # `0.27` beside `0.26.0` is a moving alias, and `20260102` beside `1` is a date.
            and len(other.version) >= len(self.version)
            and len(str(other.version[0])) <= len(str(self.version[0])) + 2
            and other.stage >= min(self.stage, Stage.FINAL)
        )


def parse_tag(tag: str) -> VersionTag | None:
    """The server's version in a tag, in preference to a toolkit's; None if it has no number."""
    release: str | None
    if found := _find_release(tag):
        release, (start, end) = found["number"], found.span("number")
    elif found := _DOTTED.search(tag) or _PLAIN.search(tag):
        release, (start, end) = tag if re.fullmatch(r"v?\d+", tag) else None, found.span()
    else:
        return None
    prefix, version, rest = tag[:start], _numbers(tag[start:end]), tag[end:]
    marked = _STAGE.match(rest)
    if not marked:
        return VersionTag(prefix, version, Stage.FINAL, "", (), rest, release)
    word, count, variant = marked["word"], _numbers(marked["count"] or ""), rest[marked.end() :]
    if word in _BUILD_WORDS:
        return VersionTag(prefix, version, Stage.FINAL, word, count, variant, release)
    stage = _STAGES.get(word.lstrip("-._").lower(), Stage.POST)
    return VersionTag(prefix, version, stage, "", count, variant, release)


def _find_release(tag: str) -> re.Match[str] | None:
    """Find the first free-standing version number, preferring one not after a toolkit's name."""
    return min(
        _RELEASE.finditer(tag),
        key=lambda found: bool(_TOOLKIT.search(tag[: found.start("number")])),
        default=None,
    )


def _has_suffix(clause: Specifier) -> bool:
    """Whether a version clause names a pre-release or a post-release."""
    try:
        version = Version(clause.version.removesuffix(".*"))
    except InvalidVersion:  # `===` takes any text.
        return False
    return version.is_prerelease or version.is_postrelease


def _numbers(text: str) -> Numbers:
    """Return the plain numbers in a text, in order."""
    return tuple(map(int, _PLAIN.findall(text)))
