"""The entries of a recipe's `install` and `uninstall`."""

import hashlib
import posixpath
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import (
    InvalidName,
    InvalidWheelFilename,
    canonicalize_name,
    parse_wheel_filename,
)

_NOT_A_WHEEL = "only wheels are installed; build one first, or install it in a `run` step"


@dataclass(frozen=True)
class InstallEntry:
    """One entry of `install`: a requirement, a wheel's URL, or a local wheel."""

    written: str
    requirement: Requirement
    file: Path | None = None

    @property
    def name(self) -> str:
        """The distribution's name, normalised."""
        return canonicalize_name(self.requirement.name)

    @property
    def is_exact_file(self) -> bool:
        """Whether the entry names one wheel, by path or URL, rather than a requirement."""
        return bool(self.file or self.requirement.url)

    @property
    def label(self) -> str:
        """The entry's name in locks and messages. A URL may hold a token, so it is hashed."""
        if self.requirement.url is None:
            return self.written
        return f"{self.name} @ address-{hashlib.sha256(self.written.encode()).hexdigest()[:16]}"


def parse_name(text: str) -> str:
    """Normalise a distribution's name, or raise ValueError if it is none."""
    try:
        return canonicalize_name(text.strip(), validate=True)
    except InvalidName:
        raise ValueError(f"{text!r} is not a distribution's name; write one name alone") from None


def parse_wanted(text: str, folder: Path) -> InstallEntry:
    """Parse an entry, or raise ValueError. Relative paths start at `folder`."""
    text = text.strip()
    if text.startswith("-"):
        raise ValueError(
            "pip's options do not belong here; list each requirement, "
            "and choose an index in pip's or uv's own settings"
        )
    if len(text.splitlines()) > 1:
        raise ValueError("this entry has several lines; give each requirement an entry of its own")
    if "://" in text:
        return InstallEntry(text, _addressed(text))
    if text.endswith(".whl"):
        file = folder / text.replace("\\", "/")
        if not file.is_file():
            raise ValueError(f"there is no {text} in {folder}")
        return InstallEntry(text, Requirement(_wheel_name(file.name)), file)
    if text.startswith((".", "/")) or text.endswith((".tar.gz", ".zip")):
        raise ValueError(_NOT_A_WHEEL)
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        requirement = None
    if requirement is None or requirement.url:
        raise ValueError(
            f"{text!r} is not a requirement; write one in each entry, like transformers==5.8.0"
        )
    return InstallEntry(text, requirement)


def _addressed(text: str) -> Requirement:
    """Parse a wheel's URL, alone or as `NAME @ URL`. Errors omit it, as it may hold a password."""
    has_name = "@" in text.partition("://")[0]
    try:
        requirement = Requirement(text if has_name else f"unnamed @ {text}")
    except InvalidRequirement:
        raise ValueError("write a wheel's address alone, or as NAME @ ADDRESS") from None
    address = urlsplit(requirement.url or "")
    if address.scheme not in ("http", "https", "file") or not address.path.endswith(".whl"):
        raise ValueError(_NOT_A_WHEEL)
    requirement.name = _wheel_name(unquote(posixpath.basename(address.path)))
    return requirement


def _wheel_name(filename: str) -> str:
    """Return the distribution's name in a wheel's file name, or raise ValueError."""
    try:
        return parse_wheel_filename(filename)[0]
    except InvalidWheelFilename:
        raise ValueError(
            f"{filename} is not a wheel's name; keep the one that it was built with, "
            "like name-1.0-py3-none-any.whl"
        ) from None
