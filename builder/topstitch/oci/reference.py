"""Names of images: in a registry, in an OCI layout, in an archive or in the Docker daemon."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from topstitch.errors import InputError
from topstitch.oci.digest import DIGEST

TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}")
DOCKER_HUB = "docker.io"
DOCKER_HUB_HOSTS = (DOCKER_HUB, "index.docker.io", "registry-1.docker.io")
_COMPONENT = r"[a-z0-9]+(?:(?:\.|_|__|-+)[a-z0-9]+)*"
_REPOSITORY = re.compile(rf"{_COMPONENT}(?:/{_COMPONENT})*")
_HOST = re.compile(r"(?:[A-Za-z0-9][A-Za-z0-9.-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?")
_LONGEST_NAME = 255


@dataclass(frozen=True)
class Reference:
    """An image in a registry. The name is always fully qualified."""

    registry: str
    repository: str
    tag: str | None = None
    digest: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse an image name by Docker's rules. Raise ValueError with the reason."""
        if "://" in text:
            raise ValueError(f"an image name has no scheme; write {text.partition('://')[2]!r}")
        name, digest = _split_digest(text)
        name, tag = _split_tag(name)
        first, slash, rest = name.partition("/")
        if slash and (first == "localhost" or re.search(r"[.:A-Z]", first)):
            registry, repository = first, rest
        else:
            registry, repository = DOCKER_HUB, name
        if registry in DOCKER_HUB_HOSTS:
            registry = DOCKER_HUB
            repository = repository if "/" in repository else f"library/{repository}"
        if not _HOST.fullmatch(registry):
            raise ValueError(f"{registry!r} is not a registry's host name")
        if len(repository) > _LONGEST_NAME or not _REPOSITORY.fullmatch(repository):
            raise ValueError(
                f"{name!r} is not a repository name: use lower-case letters, digits, "
                "and . _ - / between them"
            )
        return cls(registry, repository, tag, digest)

    @property
    def name(self) -> str:
        """The registry and the repository, without tag or digest."""
        return f"{self.registry}/{self.repository}"

    def at(self, digest: str | None) -> Self:
        """Return this reference with another digest, or with none."""
        return replace(self, digest=digest)

    def __str__(self) -> str:
        return _joined(self.name, self.tag, self.digest)


@dataclass(frozen=True)
class LayoutReference:
    """An image in an OCI layout folder: `oci:DIR[:TAG][@DIGEST]`."""

    written: str
    folder: Path
    tag: str | None = None
    digest: str | None = None

    @property
    def name(self) -> str:
        return f"oci:{self.written}"

    def at(self, digest: str | None) -> Self:
        """Return this reference with another digest, or with none."""
        return replace(self, digest=digest)

    def __str__(self) -> str:
        return _joined(self.name, self.tag, self.digest)


@dataclass(frozen=True)
class ArchiveReference:
    """An image in the output of `docker save`: `docker-archive:FILE[:REPOSITORY:TAG]`."""

    written: str
    file: Path
    image: Reference | None = None
    digest: str | None = None

    @property
    def name(self) -> str:
        return f"docker-archive:{self.written}" + (f":{self.image.name}" if self.image else "")

    @property
    def tag(self) -> str | None:
        return self.image.tag if self.image else None

    def at(self, digest: str | None) -> Self:
        """Return this reference with another digest, or with none."""
        return replace(self, digest=digest)

    def __str__(self) -> str:
        return _joined(self.name, self.tag, self.digest)


@dataclass(frozen=True)
class DaemonReference:
    """An image that only the Docker daemon holds: `docker-daemon:REPOSITORY[:TAG]`."""

    image: Reference
    digest: str | None = None

    @property
    def name(self) -> str:
        return f"docker-daemon:{self.image.name}"

    @property
    def tag(self) -> str | None:
        return self.image.tag

    def at(self, digest: str | None) -> Self:
        """Return this reference with another digest, or with none."""
        return replace(self, digest=digest)

    def __str__(self) -> str:
        return _joined(self.name, self.tag, self.digest)


ImageReference = Reference | LayoutReference | ArchiveReference | DaemonReference


def parse_reference(text: str, relative_to: Path) -> ImageReference:
    """Parse any form of image name; raise ValueError with the reason."""
    transport, _, rest = text.partition(":")
    if transport not in ("oci", "docker-archive", "docker-daemon"):
        return Reference.parse(text)
    rest, digest = _split_digest(rest) if "@sha256:" in rest else (rest, None)
    if not rest:
        raise ValueError(f"nothing follows {transport}:")
    if transport == "docker-daemon":
        return DaemonReference(Reference.parse(rest), digest)
    if transport == "oci":
        folder, tag = _split_tag(rest)
        return LayoutReference(folder, relative_to / Path(folder).expanduser(), tag, digest)
    file, _, image = rest.partition(":")
    named = Reference.parse(image) if image else None
    return ArchiveReference(file, relative_to / Path(file).expanduser(), named, digest)


def check_tag(tag: str) -> str:
    """Return a tag if it is valid, or raise ValueError."""
    if not TAG.fullmatch(tag):
        raise ValueError(
            f"{tag!r} is not a valid tag: use up to 128 letters, digits and . _ - "
            "(not . or - first)"
        )
    return tag


def _split_digest(text: str) -> tuple[str, str | None]:
    name, at, digest = text.rpartition("@")
    if not at:
        return text, None
    if not DIGEST.fullmatch(digest):
        raise ValueError(f"{digest!r} is not a digest: write sha256: and 64 hex digits")
    return name, digest


def _split_tag(text: str) -> tuple[str, str | None]:
    name, colon, tag = text.rpartition(":")
    return (name, check_tag(tag)) if colon and "/" not in tag else (text, None)


def _joined(name: str, tag: str | None, digest: str | None) -> str:
    """Join a name with its optional tag and digest, as NAME:TAG@DIGEST."""
    return name + (f":{tag}" if tag else "") + (f"@{digest}" if digest else "")


def parse_argument(image: str) -> ImageReference:
    """Parse an image name from the command line. Paths are relative to the working folder."""
    try:
        return parse_reference(image, Path())
    except ValueError as error:
        raise InputError(f"{image!r} does not name an image: {error}") from None
