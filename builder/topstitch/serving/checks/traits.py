"""Traits of a server's API, which a candidate must have wherever its baseline has them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Trait:
    """One observed property of a server's API, such as accepting a system message."""

    name: str  # Completes "The server ...".
    holds: bool | None  # None where the answers do not tell.
    evidence: str = ""  # Why it does not hold.

    @classmethod
    def of(cls, name: str, faults: Sequence[str | None]) -> Self:
        """Make a trait from each answer's fault, or None for a good answer.

        The trait holds if no answer is faulty, and is absent if most are. In between it is unclear,
        since a working model can give an odd answer on one side only.
        """
        found = [fault for fault in faults if fault]
        if not found:
            return cls(name, True if faults else None)
        return cls(name, False if 2 * len(found) > len(faults) else None, found[0])

    @classmethod
    def strict(cls, name: str, faults: Sequence[str | None]) -> Self:
        """Make a trait that one fault refutes, for faults that only the server can cause."""
        return cls.of(name, [fault for fault in faults if fault] or faults)


@dataclass(frozen=True)
class Behaviour:
    """The traits observed on one server, and the optional request fields that it refused."""

    traits: tuple[Trait, ...]
    refused_fields: tuple[str, ...]


@dataclass(frozen=True)
class TraitChange:
    """One trait as observed on the baseline and on the candidate."""

    baseline: Trait
    candidate: Trait

    @property
    def is_lost(self) -> bool:
        """Whether the baseline has the trait and the candidate lacks it."""
        return self.baseline.holds is True and self.candidate.holds is False

    @property
    def is_in_doubt(self) -> bool:
        """Whether the baseline has the trait, and a few of the candidate's answers lack it."""
        candidate = self.candidate
        return self.baseline.holds is True and candidate.holds is None and bool(candidate.evidence)


def changes_of(baseline: Sequence[Trait], candidate: Sequence[Trait]) -> list[TraitChange]:
    """Pair the traits that were observed on both sides."""
    old = {trait.name: trait for trait in baseline}
    return [TraitChange(old[trait.name], trait) for trait in candidate if trait.name in old]
