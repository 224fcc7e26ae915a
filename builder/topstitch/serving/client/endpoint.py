"""Where a server answers, and how to address it."""

import os
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import urlsplit

from topstitch.errors import InputError
from topstitch.secrets import masked

API_KEY_VARIABLE = "TOPSTITCH_API_KEY"
_LONGEST_ERROR = 450


@dataclass(frozen=True)
class Endpoint:
    """A server's URL, with the model, key and time limit for requests to it."""

    url: str  # Without /v1.
    model: str | None = None  # None stands for the first that the server lists.
    api_key: str | None = field(default=None, repr=False)
    timeout: float = 300  # For each request.
    # Other secrets that the server was given, and may repeat in an error.
    secrets: tuple[str, ...] = field(default=(), repr=False)
    # Optional request fields that the server is known to refuse.
    refused_fields: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.api_key and not (self.api_key.isascii() and self.api_key.isprintable()):
            raise InputError(
                "the API key holds a line break or another odd character", "Retype it."
            )

    def safe_error(self, error: str) -> str:
        """A server's error as one short line, without the secrets that it may repeat."""
        # Masked before it is cut, or the start of a secret would be left.
        return " ".join(masked(error, (self.api_key, *self.secrets))[:_LONGEST_ERROR].split())

    @classmethod
    def parse(cls, url: str, *, model: str | None = None, timeout: float = 300) -> Self:
        """Parse a URL, with or without /v1. The key, if any, comes from TOPSTITCH_API_KEY."""
        url = url.strip()
        if "@" in url or "?" in url:
            raise InputError(
                "a server's URL cannot hold credentials or a query",
                f"Put the key in {API_KEY_VARIABLE}.",
            )
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
            (parts.hostname or "").encode("idna")
        except ValueError:
            is_valid = False
        if not is_valid or any(letter.isspace() for letter in url):
            raise InputError(f"{url!r} is not a server's URL", "Write it like http://HOST:8000.")
        path = parts.path.rstrip("/").removesuffix("/chat/completions").removesuffix("/v1")
        key = os.environ.get(API_KEY_VARIABLE, "").strip() or None
        return cls(f"{parts.scheme}://{parts.netloc}{path}", model, key, timeout)
