"""Find the first release without a bug, in as few runs as possible."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class FirstFixed:
    tag: str | None  # None if no release is known to be fixed.
    undecided: tuple[str, ...] = ()  # Releases that gave no verdict, and might be the first.


def first_fixed(tags: Sequence[str], is_fixed: Callable[[str], bool | None]) -> FirstFixed:
    """`tags` run oldest first, and a fix is taken to stay. `is_fixed` gives None for no verdict."""
    broken, fixed = -1, len(tags)
    undecided: set[int] = set()
    while untried := [at for at in range(broken + 1, fixed) if at not in undecided]:
        # The ends first: mostly, the newest is still broken and one run settles it.
        if fixed == len(tags):
            at = untried[-1]
        else:
            at = 0 if untried[0] == 0 else untried[len(untried) // 2]
        verdict = is_fixed(tags[at])
        if verdict is None:
            undecided.add(at)
        elif verdict:
            fixed = at
        else:
            broken = at
    return FirstFixed(tags[fixed] if fixed < len(tags) else None, tuple(tags[broken + 1 : fixed]))
