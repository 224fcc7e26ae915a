"""Read versions out of tags, and tell which tags are later releases of the same family."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

Numbers = tuple[int, ...]

_DOTTED = re.compile(r"\d+(?:\.\d+)+")
_PLAIN = re.compile(r"\d+")
_STAGE = re.compile(
    r"(?P<word>[-._]?(?:alpha|beta|build|post|dev|pre|rc|a|b|r)|-(?=\d))"
    r"(?:[-._]?(?P<count>\d+(?:\.\d+)*))?(?=$|[-._])",
    re.IGNORECASE,
)


class Stage(IntEnum):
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


@dataclass(frozen=True)
class VersionTag:
    """`v0.26.0-b2-cu129` is the prefix `v`, a version, the build word `-b`, a count, a variant."""

    prefix: str
    version: Numbers
    stage: Stage
    build_word: str
    count: Numbers
    variant: str

    @property
    def order(self) -> tuple[Numbers, Stage, Numbers, Numbers]:
        version = list(self.version)
        while version and version[-1] == 0:
            version.pop()
        return tuple(version), self.stage, self.count, _numbers(self.variant)

    def has_in_family(self, other: "VersionTag") -> bool:
        return (
            (self.prefix, self.build_word, self.variant)
            == (other.prefix, other.build_word, other.variant)
            # `0.27` beside `0.26.0` is a moving alias, and `20260102` beside `1` is a date.
            and len(other.version) >= len(self.version)
            and len(str(other.version[0])) <= len(str(self.version[0])) + 2
            and other.stage >= min(self.stage, Stage.FINAL)
        )


def parse_tag(tag: str) -> VersionTag | None:
    """None for a tag without a number."""
    found = _DOTTED.search(tag) or _PLAIN.search(tag)
    if not found:
        return None
    prefix, version, rest = tag[: found.start()], _numbers(found[0]), tag[found.end() :]
    marked = _STAGE.match(rest)
    if not marked:
        return VersionTag(prefix, version, Stage.FINAL, "", (), rest)
    word, count, variant = marked["word"], _numbers(marked["count"] or ""), rest[marked.end() :]
    if word in _BUILD_WORDS:
        return VersionTag(prefix, version, Stage.FINAL, word, count, variant)
    stage = _STAGES.get(word.lstrip("-._").lower(), Stage.POST)
    return VersionTag(prefix, version, stage, "", count, variant)


def later_tags(current: str, tags: Iterable[str], pattern: str | None = None) -> list[str]:
    """Oldest first. `pattern` must match a whole tag; its group `version` decides the order."""
    own = _parse_by(pattern, current) or parse_tag(current)
    later = []
    for tag in set(tags):
        other = _parse_by(pattern, tag)
        if other is None or (own and other.order <= own.order):
            continue
        if pattern or (own and own.has_in_family(other)):
            later.append((other.order, tag))
    return [tag for _, tag in sorted(later)]


def _parse_by(pattern: str | None, tag: str) -> VersionTag | None:
    matched = re.fullmatch(pattern or ".*", tag)
    return parse_tag(matched.groupdict().get("version") or tag) if matched else None


def _numbers(text: str) -> Numbers:
    return tuple(map(int, _PLAIN.findall(text)))
