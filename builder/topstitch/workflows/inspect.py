"""`topstitch inspect`: show a built image's base, patches and tests."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from topstitch.bases.reader import BaseReader
from topstitch.bases.recovery import is_package_layer, own_layers
from topstitch.bases.sources import open_source, open_store
from topstitch.errors import CheckError, InputError, OutsideError, os_errors_as_outside
from topstitch.oci import labels
from topstitch.oci.image import Image, ImageSet, read_images
from topstitch.oci.manifest import Json
from topstitch.oci.reference import LayoutReference, Reference, parse_argument
from topstitch.progress import SILENT, Progress
from topstitch.publishing.attest.attestation import AttestationKind
from topstitch.publishing.attest.provenance import Provenance, read_provenance
from topstitch.publishing.attest.referrers import AttachedDocument, Referrers
from topstitch.publishing.attest.release import GitSource, HashedFile, PassedTest
from topstitch.publishing.attest.testing import read_tests
from topstitch.publishing.later_layers import replaced_files
from topstitch.registry.repository import Repository
from topstitch.store.cache import Cache
from topstitch.store.layout import Layout

T = TypeVar("T")
_REPLACED = "replaced"


@dataclass(frozen=True)
class InspectedPatch:
    name: str
    state: str
    upstream: tuple[str, ...]
    files: tuple[str, ...]
    # These two are None without provenance, and for a patch that came with the base.
    summary: str | None
    sha256: str | None


@dataclass(frozen=True)
class Inspection:
    """The result of `inspect`: what an image's labels and attestations say about it."""

    image: str  # name:tag@digest, as is the base.
    digest: str
    base: str
    platforms: tuple[str, ...]
    patches: tuple[InspectedPatch, ...]
    tested: bool | None  # None if no attestation records it.
    tests: tuple[PassedTest, ...]
    published: str | None  # RFC 3339.
    source: GitSource | None
    packages: tuple[str, ...]  # Such as `name 1.0 -> 2.0`, from the history.
    wheels: tuple[HashedFile, ...] | None  # None without provenance.
    run_layers: int | None  # How many layers `run` steps made. None if the number is unknown.

    @property
    def exit_code(self) -> int:
        """That of a failed check if a later layer replaced a patched file, or else 0."""
        return CheckError.exit_code if any(each.state == _REPLACED for each in self.patches) else 0


@os_errors_as_outside()
def inspect(image: str, *, progress: Progress = SILENT) -> Inspection:
    """Return what an image was made from and how it was tested.

    Only layers that another tool added on top are downloaded.
    """
    _refuse_local_path(image)
    reference = parse_argument(image)
    # Not a mirror, which may hold the image without what is attached to it.
    store = (
        open_store(reference, progress)
        if isinstance(reference, Reference | LayoutReference)
        else open_source(reference, Cache.default(), progress)
    )
    images = read_images(store, store.manifest(reference.digest or reference.tag))
    own = images.images[0].config.labels
    if not {labels.FORMAT, labels.BASE_NAME, labels.BASE_DIGEST} <= own.keys():
        raise CheckError(
            f"Topstitch did not build {reference}: no label names its base and patches",
            "Name an image that `topstitch publish` or `topstitch build` made.",
        )
    reader = BaseReader(Cache.default(), progress)
    replaced = {file for each in images.images for file in replaced_files(each, reader)}
    if replaced:
        progress.warn(f"another tool's later layers replaced {', '.join(sorted(replaced))}")
    provenance, tests, tested = None, None, None
    if isinstance(store, Repository | Layout):
        referrers = Referrers(store, images.root)
        attached = referrers.attached()
        provenance = _newest(
            AttestationKind.PROVENANCE, read_provenance, referrers, attached, progress
        )
        tests = _newest(AttestationKind.TESTS, read_tests, referrers, attached, progress)
        if tests or any(each.kind is AttestationKind.UNTESTED for each in attached):
            tested = bool(tests)
    return Inspection(
        image=str(reference.at(images.digest)),
        digest=images.digest,
        base=f"{own[labels.BASE_NAME]}@{own[labels.BASE_DIGEST]}",
        platforms=tuple(str(each.platform) for each in images.images),
        patches=_patches(images, provenance, replaced),
        tested=tested,
        tests=tests or (),
        published=provenance.published if provenance else None,
        source=provenance.source if provenance else None,
        packages=_packages(images),
        wheels=provenance.wheels if provenance else None,
        run_layers=_run_layers(images.images[0], provenance),
    )


def _packages(images: ImageSet) -> tuple[str, ...]:
    """List the package changes that Topstitch's own layers record in their history."""
    layers = (each for image in images.images for each in own_layers(image))
    changes = (each for layer in filter(is_package_layer, layers) for each in layer.split(", "))
    return tuple(dict.fromkeys(changes))


def _run_layers(image: Image, provenance: Provenance | None) -> int | None:
    """Count the layers that `run` steps made.

    Return None if provenance shows such steps, but the image has no history to count them from.
    """
    if not image.config.fields.get("history") and provenance and not provenance.reproducible:
        return None
    return own_layers(image).count("run")


def _refuse_local_path(image: str) -> None:
    """Refuse a recipe or a layout's folder, whose name would be looked for on Docker Hub."""
    if image.endswith((".yaml", ".yml")) and os.path.isfile(image):
        raise InputError(
            f"{image} is a recipe, not an image",
            "Name the image; the lock lists what was published.",
        )
    if os.path.isfile(os.path.join(image, "oci-layout")):
        raise InputError(f"{image} is a folder", f"To read the layout in it, write oci:{image}.")


def _newest(
    kind: AttestationKind,
    parse: Callable[[Json], T],
    referrers: Referrers,
    attached: Sequence[AttachedDocument],
    progress: Progress,
) -> T | None:
    """Return the newest readable attestation of a kind, parsed. Warn of unreadable ones."""
    for candidate in (each for each in attached if each.kind is kind):
        try:
            return parse(referrers.read(candidate))
        except OutsideError as error:
            reason = error.problems[0].message
        except (LookupError, TypeError, ValueError):
            reason = f"it is not a {kind} document"
        progress.warn(f"the attestation {candidate.digest} is left out: {reason}")
    return None


def _state(found: Sequence[labels.PatchLabel], replaced: set[str]) -> str:
    """Combine a patch's states on all platforms, or say that its files were replaced."""
    if any(replaced.intersection(each.files) for each in found):
        return _REPLACED
    return "applied" if any(each.state == "applied" for each in found) else found[0].state


def _patches(
    images: ImageSet, provenance: Provenance | None, replaced: set[str]
) -> tuple[InspectedPatch, ...]:
    """Collect the patches from the labels of all platforms, whose changed files may differ."""
    by_name: dict[str, list[labels.PatchLabel]] = {}
    for image in images.images:
        for label in labels.labelled_patches(image.config.labels):
            by_name.setdefault(label.name, []).append(label)
    return tuple(
        InspectedPatch(
            name=name,
            state=_state(found, replaced),
            upstream=found[0].upstream,
            files=tuple(sorted({file for each in found for file in each.files})),
            summary=provenance.summaries.get(name) if provenance else None,
            sha256=provenance.hashes.get(name) if provenance else None,
        )
        for name, found in by_name.items()
    )
