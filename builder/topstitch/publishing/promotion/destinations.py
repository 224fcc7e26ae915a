"""What the arguments of `promote` name: a repository, a Docker daemon or a bundle."""

import re
from dataclasses import dataclass
from pathlib import Path

from topstitch.errors import InputError, Place
from topstitch.oci.reference import Reference

_DAEMON = "docker-daemon:"
_FORMS = "Name a repository such as registry.example.com/vllm, a FILE.tar, or docker-daemon:."
_OTHER_ARCHIVES = (".tgz", ".tar.gz", ".tar.zst", ".tar.xz", ".zip")


@dataclass(frozen=True)
class Daemon:
    """The daemon that DOCKER_HOST or the current Docker context names."""

    repository: Reference | None = None  # The image's name there, if it is not its own.


Destination = Reference | Daemon | Path


def is_bundle_name(text: str) -> bool:
    return text.lower().endswith(".tar")


def is_bundle_source(file: Path) -> bool:
    """Whether the source is a bundle, and not a recipe. Raise for what can be neither."""
    if is_bundle_name(file.name):
        return True
    if file.is_dir():
        remedy = "Name one recipe: each has a repository of its own at the destination."
        raise InputError("this is a folder, not a recipe or a bundle", remedy, Place(file))
    is_archive = file.name.lower().endswith(_OTHER_ARCHIVES) or ".tar." in file.name.lower()
    if is_archive and file.suffix not in (".yaml", ".yml"):
        remedy = "Uncompress, join or rename it, so that it is one FILE.tar."
        raise InputError("a bundle is read only from a plain .tar file", remedy, Place(file))
    return False


def parse_destination(text: str) -> Destination:
    """Parse the DESTINATION of `promote`: a repository, a bundle's file or the daemon."""
    if text.startswith(_DAEMON):
        if "://" in (name := text.removeprefix(_DAEMON)):
            raise InputError(f"{text} names a host", f"Set DOCKER_HOST={name}, and write {_DAEMON}")
        return Daemon(_repository(name) if name else None)
    if text.startswith(("oci:", "oci-archive:", "docker-archive:")):
        raise InputError(f"`promote` cannot write to {text}", _FORMS)
    if is_bundle_name(text):
        return Path(text)
    # A mistyped file name must not be taken for a repository on Docker Hub.
    if "/" not in text or text.lower().endswith(_OTHER_ARCHIVES) or re.match(r"[./~]", text):
        raise InputError(f"{text} is not a destination", _FORMS)
    return _repository(text)


def parse_base_repository(text: str) -> Reference:
    """The repository of `--base-from`. A tag or a digest after it makes no difference."""
    try:
        return Reference.parse(text.strip())
    except ValueError as error:
        raise InputError(f"--base-from {text}: {error}") from None


def _repository(text: str) -> Reference:
    """Parse a repository's name. Raise if it is invalid, or has a tag or a digest."""
    try:
        reference = Reference.parse(text.strip())
    except ValueError as error:
        raise InputError(str(error), _FORMS) from None
    if reference.tag or reference.digest:
        raise InputError(
            f"{text} is more than a repository",
            f"Pass {reference.name}; the image keeps the tags that it was published with.",
        )
    return reference
