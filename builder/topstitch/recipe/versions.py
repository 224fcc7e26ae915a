"""The `versions` of a recipe's entry: a range for the base's tag, or for a distribution."""

import re
from dataclasses import dataclass
from typing import Self

from packaging.specifiers import InvalidSpecifier, Specifier, SpecifierSet
from packaging.version import Version

_NAMED = re.compile(r"\s*([A-Za-z][\w.-]*)?(.*)", re.DOTALL)


@dataclass(frozen=True)
class Versions:
    """A range of versions, of a named distribution or else of the base's tag."""

    distribution: str | None  # None for the version in the base's tag.
    range: str

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse a range such as ">=0.25,<0.27" or "vllm>=0.26", or raise ValueError."""
        name, rest = _NAMED.findall(text)[0]
        try:
            clauses = SpecifierSet(rest)
        except InvalidSpecifier:
            clauses = None
        if clauses is None or (name and not clauses):
            raise ValueError(
                f'{text!r} is not a version range; write it like ">=0.25,<0.27" or "vllm>=0.26"'
            )
        return cls(name or None, str(clauses))

    def holds(self, version: str) -> bool:
        """Whether a version is in the range.

        As for tags, a clause with no suffix covers a release's pre-, post- and dev releases.
        """
        full = Version(version)
        return all(
            clause.contains(full if _has_suffix(clause) else full.base_version, prereleases=True)
            for clause in SpecifierSet(self.range)
        )

    def __str__(self) -> str:
        return f"{self.distribution or ''}{self.range}"


def _has_suffix(clause: Specifier) -> bool:
    """Whether a clause's version has more than numbers, such as `rc1`."""
    return not re.fullmatch(r"v?[\d.!*]+", clause.version)
