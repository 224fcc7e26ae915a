"""Find the few parts of a change that matter, in a logarithmic number of steps."""

from collections.abc import Callable, Iterable
from functools import partial

from topstitch.tracking.bisection import narrow

Names = frozenset[str]
# Whether moving these parts has the effect; None if that cannot be told. It also gets the number
# of steps that are left.
Effect = Callable[[Names, int], bool | None]

_MOST_TO_THIN_OUT = 8


class Parts:
    """Patches, packages, files or hunks, some of which can move only together with others."""

    def __init__(
        self, names: Iterable[str], needs: Iterable[tuple[str, str]] = (), last: Iterable[str] = ()
    ):
        """Moving the first of a pair in `needs` moves the second. Those in `last` are tried
        last.
        """
        self.names, self._last = list(names), frozenset(last)
        self._needs: dict[str, set[str]] = {name: set() for name in self.names}
        for name, needed in needs:
            if name in self._needs and needed in self._needs:
                self._needs[name].add(needed)

    def reversed(self) -> "Parts":
        """Return the same parts with each dependency turned round, for moving them the other
        way.
        """
        pairs = ((needed, name) for name, needs in self._needs.items() for needed in needs)
        return Parts(self.names, pairs, self._last)

    def closure(self, names: Iterable[str]) -> Names:
        """Return these parts together with all that they need, directly or not."""
        found, pending = set[str](), list(names)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._needs[name]
        return frozenset(found)

    def groups(self) -> list[Names]:
        """Group the parts that need each other, ordered so that no group needs a later one."""
        by_closure: dict[Names, set[str]] = {}
        for name in self.names:
            by_closure.setdefault(self.closure([name]), set()).add(name)
        order = sorted(by_closure, key=lambda each: (bool(each & self._last), len(each)))
        return [frozenset(by_closure[each]) for each in order]


def fewest_parts(parts: Parts, effect: Effect, moved: Names = frozenset()) -> Names | None:
    """Bisect for the fewest parts that have the effect, on top of those in `moved`, or None.

    Parts that merely come along with them, as `Parts.closure` says, are not among them.
    """

    def with_groups(groups: Iterable[Names], left: int = 0) -> bool | None:
        """Whether moving these groups, and all that they need, has the effect."""
        return effect(parts.closure(moved.union(*groups)), left)

    single = [group for group in parts.groups() if not group <= moved]
    groups = _usable(single, parts, with_groups)
    found: list[Names] = []
    start, is_broken = 0, False
    while groups:

        def up_to(count: int, left: int) -> bool | None:
            """Whether the groups found so far and the first `count` others have the effect."""
            has_effect = with_groups([*found, *groups[:count]], left)  # noqa: B023
            # Parts that cannot run alone fail until the part that they need moves too.
            return bool(has_effect) if is_broken else has_effect  # noqa: B023

        low, high = narrow(start, len(groups), up_to, most_skipped=0)
        if high - low > 1:
            # One group breaks the mixture and another mends it, so they belong together.
            joined = groups[low] | groups[high - 1]
            groups, start = [*groups[:low], joined, *groups[low + 1 : high - 1]], low
            continue
        found += [group for group in single if group <= groups[low]]
        groups, start = groups[:low], 0
        if has_effect := with_groups(found):
            return _without_unneeded(found, with_groups)
        is_broken = has_effect is None
    return None


def _usable(
    groups: list[Names], parts: Parts, with_groups: Callable[[list[Names], int], bool | None]
) -> list[Names]:
    """Return groups that together have the effect, less any that can never run. Empty if none
    do.
    """

    def is_past(groups: list[Names], count: int, left: int) -> bool:
        """Whether the first `count` groups have the effect, or cannot run."""
        return with_groups(groups[:count], left) is not False

    while groups and (has_effect := with_groups(groups, len(groups).bit_length())) is not False:
        if has_effect:
            return groups
        _, count = narrow(0, len(groups), partial(is_past, groups))
        if with_groups(groups[:count], 0):
            return groups[:count]
        broken = groups[count - 1]
        groups = [group for group in groups if not parts.closure(group) & broken]
    return []


def _without_unneeded(
    found: list[Names], with_groups: Callable[[list[Names]], bool | None]
) -> Names:
    """Drop each found group without which the others still have the effect."""
    for group in list(found) if len(found) <= _MOST_TO_THIN_OUT else ():
        others = [each for each in found if each != group]
        if others and with_groups(others):
            found = others
    return frozenset().union(*found)
