"""Find where a series of releases or commits changes, in as few runs as possible."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise


@dataclass(frozen=True)
class FirstFixed:
    """The first release on which a patch's bug is gone, as far as a search could tell."""

    tag: str | None  # None if no release is known to be fixed.
    undecided: tuple[str, ...] = ()  # Releases that gave no verdict, and might be the first.


def first_fixed(tags: Sequence[str], is_fixed: Callable[[str], bool | None]) -> FirstFixed:
    """Find the first release that has a fix, by bisection.

    `tags` run oldest first, and a fix is assumed to stay in later releases. `is_fixed` returns None
    for a release that gives no verdict.
    """
    verdict = cache(lambda at: is_fixed(tags[at]))
    # Try the ends first: usually the newest is still broken, and one run settles it.
    newest = next((at for at in reversed(range(len(tags))) if verdict(at) is not None), -1)
    if newest < 0 or not verdict(newest):
        return FirstFixed(None, tuple(tags[newest + 1 :]))
    if verdict(0):
        return FirstFixed(tags[0])
    broken, fixed = narrow(-1 if verdict(0) is None else 0, newest, lambda at, _: verdict(at))
    return FirstFixed(tags[fixed], tuple(tags[broken + 1 : fixed]))


def narrow(
    low: int,
    high: int,
    has_changed: Callable[[int, int], bool | None],
    most_skipped: int | None = None,
) -> tuple[int, int]:
    """Bisect to the last position that behaves like `low` and the first that behaves like `high`.

    `has_changed` gets a position and the number of steps left, and gives None for no verdict.
    The edges of a stretch without verdicts are found by halving too. Its inside is tried only
    until `most_skipped` positions have no verdict.
    """
    skipped: list[int] = []
    while True:
        skipped = sorted(at for at in skipped if low < at < high)
        gaps = list(pairwise([low, *skipped, high]))
        wide = [gap for gap in (gaps[0], gaps[-1]) if gap[1] - gap[0] > 1]
        if not wide and (most_skipped is None or len(skipped) < most_skipped):
            wide = [gap for gap in gaps if gap[1] - gap[0] > 1]
        if not wide:
            return low, high
        at = sum(max(wide, key=lambda gap: gap[1] - gap[0])) // 2
        verdict = has_changed(at, (high - low - 1).bit_length() - 1)
        if verdict is None:
            skipped.append(at)
        else:
            low, high = (low, at) if verdict else (at, high)
