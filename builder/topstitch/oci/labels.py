"""The labels in which an image says what it was made from. A stored format: only add to it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

from topstitch.errors import OutsideError
from topstitch.oci.manifest import to_json

BASE_NAME = "org.opencontainers.image.base.name"
BASE_DIGEST = "org.opencontainers.image.base.digest"
FORMAT = "topstitch.format"
PATCHES = "topstitch.patches"
_FORMAT_VERSION = "1"


@dataclass(frozen=True)
class PatchLabel:
    """A patch's record in the labels. It holds no prose, so rewording a patch keeps the digest."""

    name: str
    state: str
    upstream: tuple[str, ...]
    files: tuple[str, ...]


def base_labels(name: str, digest: str) -> dict[str, str]:
    """Return the labels that record a base's name and digest."""
    return {BASE_NAME: name, BASE_DIGEST: digest}


def patch_labels(patches: Sequence[PatchLabel]) -> dict[str, str]:
    """Return the labels that record an image's patches, and the format of that record."""
    listed = to_json([asdict(patch) for patch in patches]).decode()
    return {FORMAT: _FORMAT_VERSION, PATCHES: listed}


def labelled_patches(labels: Mapping[str, str]) -> list[PatchLabel]:
    """Read the list of patches back from an image's labels."""
    try:
        return [
            PatchLabel(item["name"], item["state"], tuple(item["upstream"]), tuple(item["files"]))
            for item in json.loads(labels.get(PATCHES) or "[]")
        ]
    except (KeyError, TypeError, ValueError):
        raise OutsideError(
            f"the image's {PATCHES} label is not in a form that this release reads",
            "Upgrade Topstitch, or rebuild the image without that label.",
        ) from None


def patched_files(images: Iterable[Mapping[str, str]]) -> set[str]:
    """The files that the patches changed, by the labels of each platform's image."""
    return {file for labels in images for each in labelled_patches(labels) for file in each.files}
