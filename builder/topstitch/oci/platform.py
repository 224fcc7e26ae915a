"""The operating system and processor that an image is for."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

_ARCHITECTURE_ALIASES = {"x86_64": "amd64", "aarch64": "arm64"}


@dataclass(frozen=True)
class Platform:
    os: str
    architecture: str
    variant: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse text such as linux/amd64, or raise ValueError."""
        if not re.fullmatch(r"\w+/\w+(/[\w.]+)?", text):
            raise ValueError(f"{text!r} is not a platform; write it like linux/amd64")
        os, architecture, *variant = text.split("/")
        return cls(os, _ARCHITECTURE_ALIASES.get(architecture, architecture), *variant)

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> Self:
        return cls(
            fields.get("os") or "linux",
            fields.get("architecture") or "unknown",
            fields.get("variant") or None,
        )

    def selects(self, other: "Platform") -> bool:
        """Whether a request for this platform is met by `other`."""
        same_machine = (self.os, self.architecture) == (other.os, other.architecture)
        implied_variant = "v8" if other.architecture == "arm64" else None
        return same_machine and self.variant in (None, other.variant or implied_variant)

    def __str__(self) -> str:
        return "/".join(filter(None, (self.os, self.architecture, self.variant)))
