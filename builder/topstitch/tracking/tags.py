"""Find the tags that are later releases of the same family."""

import re
from collections.abc import Iterable

from topstitch.oci.tag_versions import VersionTag
from topstitch.oci.tag_versions import parse_tag as parse_tag


def later_tags(current: str, tags: Iterable[str], pattern: str | None = None) -> list[str]:
    """The tags after `current`, oldest first.

    `pattern` replaces the family and must match a whole tag; its group `version` gives the order.
    """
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
    """Parse a tag, or its `version` group in `pattern`. None if the pattern does not match."""
    matched = re.fullmatch(pattern or ".*", tag)
    return parse_tag(matched.groupdict().get("version") or tag) if matched else None
