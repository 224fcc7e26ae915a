"""`topstitch cache`: show or prune the cache."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from topstitch.errors import os_errors_as_outside
from topstitch.store.cache import Cache, CacheEntry


@dataclass(frozen=True)
class CacheSection:
    name: str
    entries: int
    size: int


@dataclass(frozen=True)
class CacheUsage:
    """The size of the cache by section, its limit and what pruning freed, in bytes."""

    folder: Path
    limit: int
    sections: tuple[CacheSection, ...]
    freed: int = 0

    @property
    def size(self) -> int:
        return sum(section.size for section in self.sections)


@os_errors_as_outside()
def cache_usage() -> CacheUsage:
    """Return the cache's size and number of entries, by section."""
    return _usage(Cache.default(), [])


@os_errors_as_outside()
def prune_cache(*, to: int | None = None) -> CacheUsage:
    """Remove the least recently used entries, down to `to` bytes or else to the cache's limit.

    Only `to=0` also removes what a running build may still need.
    """
    cache = Cache.default()
    return _usage(cache, cache.prune(cache.limit if to is None else to, spare_leased=to != 0))


def _usage(cache: Cache, removed: Sequence[CacheEntry]) -> CacheUsage:
    """Sum up the cache's entries by section, and the size of those that were removed."""
    counts: Counter[str] = Counter()
    sizes: Counter[str] = Counter()
    for entry in cache.entries():
        counts[entry.path.parent.name] += 1
        sizes[entry.path.parent.name] += entry.size
    sections = tuple(CacheSection(name, counts[name], sizes[name]) for name in sorted(counts))
    return CacheUsage(cache.root, cache.limit, sections, sum(entry.size for entry in removed))
