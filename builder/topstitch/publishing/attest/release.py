"""The facts that attestations state. They hold no command, variable or log: those carry secrets."""

from dataclasses import dataclass
from typing import Self

from topstitch.oci.digest import digest_of, hex_of
from topstitch.oci.manifest import Json


@dataclass(frozen=True)
class HashedFile:
    """A file's name with the SHA-256 of its content."""

    name: str
    sha256: str

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        """Pair a file's name with the SHA-256 of its content."""
        return cls(name, hex_of(digest_of(content)))

    def to_json(self) -> Json:
        """As an in-toto resource descriptor."""
        return {"name": self.name, "digest": {"sha256": self.sha256}}


@dataclass(frozen=True)
class CarriedPatch:
    """One of a release's patches, as attestations describe it."""

    name: str
    state: str
    summary: str
    upstream: tuple[str, ...]
    sources: tuple[HashedFile, ...]  # Its patch.yaml or bare diff first.
    is_backport: bool


@dataclass(frozen=True)
class Release:
    """An image and what it was made from; the same on every machine and at every commit."""

    image: str
    digest: str
    base: str  # name:tag
    base_digest: str
    platforms: tuple[str, ...]
    recipe: HashedFile
    patches: tuple[CarriedPatch, ...]
    wheels: tuple[HashedFile, ...]
    reproducible: bool


@dataclass(frozen=True)
class GitSource:
    """Where in Git the recipe was when the image was first published."""

    commit: str | None  # None before the repository's first commit.
    dirty: bool
    path: str  # Of the recipe, from the repository's root.
    repository: str | None


@dataclass(frozen=True)
class PassedTest:
    """A test that the image passed, and where it ran."""

    name: str
    how: str
    runner: str | None = None
    node: str | None = None
    devices: tuple[str, ...] = ()  # Those that the runner really granted.
    accepted: tuple[str, ...] = ()  # Findings that `allow` names, and failures that only warned.
