"""Findings: problems in an image whose patches apply, such as a bad call or a shadowed file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self


class Severity(StrEnum):
    ERROR = "error"
    WARNING = "warning"


class FindingKind(StrEnum):
    UNRESOLVED_IMPORT = "unresolved-import"
    UNRESOLVED_NAME = "unresolved-name"
    MISSING_ATTRIBUTE = "missing-attribute"
    BAD_CALL = "bad-call"
    SYNTAX = "syntax"
    SHADOWED = "shadowed"
    PREBUILT_KERNEL = "prebuilt-kernel"
    JIT_CACHE = "jit-cache"
    TYPE_CHECKING_ONLY = "type-checking-only"
    TOO_MANY_LAYERS = "too-many-layers"
    UNMET_REQUIREMENT = "unmet-requirement"
    REPLACED_BUILD = "replaced-build"
    EMPTY_STEP = "empty-step"
    UNKNOWN_ARGUMENT = "unknown-argument"
    UNKNOWN_VARIABLE = "unknown-variable"


@dataclass(frozen=True)
class Finding:
    """One error or warning from the static checks, with its place in the image."""

    severity: Severity
    kind: FindingKind
    file: str | None  # In the image.
    line: int | None
    message: str  # Names stand in backticks.
    allowed: bool = False  # Accepted by `allow`, and then never an error.

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part)
        return f"{place}{': ' if place else ''}{self.message} [{self.kind}]"

    @property
    def is_error(self) -> bool:
        return self.severity is Severity.ERROR

    def as_warning(self) -> Self:
        return replace(self, severity=Severity.WARNING)

    def under(self, allow: Iterable[str]) -> Self:
        """This finding, made an allowed warning if all words of an `allow` entry match it."""
        for entry in allow:
            words = [word.strip("`") for word in re.split(r"[\s:]+", entry) if word]
            if words and all(map(self._is_named_by, words)):
                return replace(self.as_warning(), allowed=True)
        return self

    def _is_named_by(self, word: str) -> bool:
        """Whether a word is the finding's kind, the end of its path, or a name in its message."""
        if word == self.kind or (self.file or "").endswith(f"/{word.lstrip('/')}"):
            return True
        return any(f".{name}".endswith(f".{word}") for name in re.findall("`(.+?)`", self.message))
