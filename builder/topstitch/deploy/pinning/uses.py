"""A place in a deployment file that names an image, whatever the file's format."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from topstitch.oci.reference import DOCKER_HUB, DOCKER_HUB_HOSTS, Reference
from topstitch.yaml_source import Splice

# Stands for a part of a name that a variable or template supplies.
UNKNOWN = "\0"


class UnsafeError(Exception):
    """A reference cannot be rewritten without changing something else."""

    def __init__(self, reason: str, remedy: str = "Write the whole reference in one place"):
        self.reason, self.remedy = reason, remedy


Rewrite = Callable[[Reference], list[Splice]]


@dataclass(frozen=True)
class ImageUse:
    """One image reference in a file: its place, its parts, and a function that rewrites it."""

    offset: int
    written: str
    name: str  # May hold UNKNOWN.
    tag: str | None  # May hold UNKNOWN.
    digest: str | None
    rewrite: Rewrite  # Raises UnsafeError.
    certain: bool = True  # The format itself says that an image is named here.
    overrides: str | None = None  # The name that a Kustomize entry replaces in its resources.
    # Other ways to write the digest, for a chart that does not deploy what `rewrite` writes.
    alternatives: tuple[Rewrite, ...] = ()
    app_version: str = ""  # What an empty tag usually means in its chart.
    # In YAML: the keys that lead to it, and those of its fields if it is split into several.
    path: tuple[str, ...] = ()
    fields: tuple[str, ...] = ()

    @property
    def repository(self) -> Reference | None:
        """The parsed name, or None if it is invalid or partly unknown."""
        try:
            return Reference.parse(self.name)
        except ValueError:
            return None

    def may_name(self, other: Reference) -> bool:
        """Whether this may name `other`'s repository, for some value of its unknown parts."""
        if UNKNOWN not in self.name:
            return is_same_repository(self.name, other)
        # With no literal last component, as in `${IMAGE}`, it could be any image at all.
        if self.name.rpartition("/")[2].strip(UNKNOWN) != other.repository.rpartition("/")[2]:
            return False
        pattern = ".*".join(map(re.escape, re.split(f"{UNKNOWN}+", self.name)))
        return any(re.fullmatch(pattern, each, re.IGNORECASE) for each in _spellings(other))

    def may_have_tag(self, tag: str) -> bool:
        """Whether this reference's tag may be `tag`, for some value of its unknown parts."""
        parts = re.split(f"{UNKNOWN}+", "latest" if self.tag is None else self.tag)
        # Compare only the ends: a pattern with many unknown parts would take long to fail.
        return tag.startswith(parts[0]) and tag.endswith(parts[-1]) if parts[1:] else [tag] == parts


def rendered_use(image: str) -> ImageUse:
    """Wrap an image that a tool rendered as an ImageUse, which cannot be rewritten."""
    return ImageUse(0, image, *split_reference(image), refusal("it is in no file"))


def refusal(reason: str, *remedy: str) -> Rewrite:
    """A rewrite function that always raises UnsafeError with this reason."""

    def refuse(_: Reference) -> list[Splice]:
        """Raise UnsafeError, whatever the new reference is."""
        raise UnsafeError(reason, *remedy)

    return refuse


def split_reference(text: str) -> tuple[str, str | None, str | None]:
    """Name, tag and digest, of text that need not be a valid reference."""
    rest, at, digest = text.partition("@")
    name, colon, tag = rest.rpartition(":")
    if not colon or "/" in tag:
        return rest, None, digest if at else None
    return name, tag, digest if at else None


def is_same_repository(name: str, other: Reference) -> bool:
    try:
        return _plain(Reference.parse(name)) == _plain(other)
    except ValueError:
        return False


def _plain(reference: Reference) -> Reference:
    """Normalise a reference for comparison: lower-case host, no `:443`, no tag or digest."""
    host = reference.registry.lower().removesuffix(":443")
    if host in DOCKER_HUB_HOSTS:
        return Reference.parse(f"{host}/{reference.repository}")
    return Reference(host, reference.repository)


def _spellings(reference: Reference) -> list[str]:
    """The ways to write a repository's name, with `:443` and Docker Hub's aliases."""
    plain = _plain(reference)
    hosts = DOCKER_HUB_HOSTS if plain.registry == DOCKER_HUB else [plain.registry]
    qualified = [f"{host}{port}/{plain.repository}" for host in hosts for port in ("", ":443")]
    return [*qualified, plain.name.removeprefix(f"{DOCKER_HUB}/")]


def with_line_feeds(text: str) -> str:
    """Replace each lone carriage return with a line feed, which keeps all offsets."""
    return re.sub(r"\r(?!\n)", "\n", text)


class TagKeys:
    """The keys that may hold an image's tag, as `TAG` or `vllmVersion` may for `VLLM_IMAGE`."""

    def __init__(self, keys: Iterable[str]):
        self._by_owner: dict[str, str] = {}
        for key in keys:
            if owner := re.fullmatch(r"(.*)(?:tag|version)", _stem(key)):
                self._by_owner.setdefault(owner[1], key)

    def of(self, image_key: str) -> str | None:
        """The key that may hold the tag for the image under `image_key`, if any."""
        return self._by_owner.get(_stem(image_key)) or self._by_owner.get("")


def _stem(key: str) -> str:
    """A key in lower case, without punctuation and the words `image` and `name`."""
    return re.sub(r"[\W_]|image|name", "", key.lower())


def blanked(pattern: re.Pattern[str], text: str) -> str:
    """Replace each match with spaces, keeping all offsets and line breaks."""
    return pattern.sub(lambda match: re.sub(r"[^\r\n]", " ", match[0]), text)
