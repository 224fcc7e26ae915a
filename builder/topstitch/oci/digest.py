"""Content digests."""

import hashlib
import re
from collections.abc import Iterable, Iterator

from topstitch.errors import OutsideError

DIGEST = re.compile(r"sha256:[0-9a-f]{64}")


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def hex_of(digest: str) -> str:
    """The digest's hex part. It is validated, since digests become file names and URLs."""
    if not DIGEST.fullmatch(digest):
        raise OutsideError(
            f"{digest!r} is not a SHA-256 digest", "Only images addressed by SHA-256 can be read."
        )
    return digest.removeprefix("sha256:")


def short(digest: str) -> str:
    """Return the first 12 hex digits of a digest."""
    return hex_of(digest)[:12]


def verified(chunks: Iterable[bytes], digest: str, what: str) -> Iterator[bytes]:
    """Yield the chunks, and raise if they do not match the digest.

    The last chunk is held back until the check, so no reader ever gets a whole corrupt blob.
    """
    hasher = hashlib.sha256()
    held = b""
    for chunk in filter(None, chunks):
        hasher.update(chunk)
        if held:
            yield held
        held = chunk
    if hasher.hexdigest() != hex_of(digest):
        raise OutsideError(
            f"{what} is corrupt: expected {digest}, read sha256:{hasher.hexdigest()}",
            "Try again; if it stays so, the stored image is damaged and must be pushed anew.",
        )
    if held:
        yield held
