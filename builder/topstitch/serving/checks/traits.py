"""Traits of a server's API, which a candidate must have wherever its baseline has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Trait:
    """One thing that a server accepts, keeps apart or gets consistent."""

    name: str  # Completes "The server ...".
    holds: bool | None  # None where the answers do not tell.
    evidence: str = ""  # Why it does not hold.

    @classmethod
    def of(cls, name: str, faults: Sequence[str | None]) -> Self:
        """From each answer's fault. It holds with none, and is absent with a fault in most.

        In between it is unclear, since a sound model can give an odd answer on one side only.
        """
        found = [fault for fault in faults if fault]
        if not found:
            return cls(name, True if faults else None)
        return cls(name, False if 2 * len(found) > len(faults) else None, found[0])


@dataclass(frozen=True)
class Behaviour:
    traits: tuple[Trait, ...]
    refused_fields: tuple[str, ...]


@dataclass(frozen=True)
class TraitChange:
    baseline: Trait
    candidate: Trait

    @property
    def is_lost(self) -> bool:
        return self.baseline.holds is True and self.candidate.holds is False


def changes_of(baseline: Sequence[Trait], candidate: Sequence[Trait]) -> list[TraitChange]:
    """Pair the traits that were observed on both sides."""
    old = {trait.name: trait for trait in baseline}
    return [TraitChange(old[trait.name], trait) for trait in candidate if trait.name in old]
