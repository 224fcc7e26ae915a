"""Write the `versions` of a patch that only some of a recipe's bases should get."""

from collections.abc import Iterable

from packaging.version import Version


def separating_range(wanted: Iterable[str | None], others: Iterable[str | None]) -> str | None:
    """A range that holds `wanted` and none of `others`; None if versions cannot tell them apart.

    It is open above the newest base, so the next release inherits that base's patches.
    """
    sides = [list(wanted), list(others)]
    if None in sides[0] + sides[1]:
        return None
    inside, outside = (sorted({Version(text) for text in side if text}) for side in sides)
    if set(inside) & set(outside):
        return None
    lowest, highest = inside[0], inside[-1]
    clauses = [f">={lowest}"] if any(other < lowest for other in outside) else []
    clauses += [f"!={other}" for other in outside if lowest < other < highest]
    clauses += [f"<{other}" for other in outside if other > highest][:1]
    return ",".join(clauses)
