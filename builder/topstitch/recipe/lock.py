"""The lock beside a recipe: what its names resolved to, and what was published."""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from operator import not_
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from topstitch.errors import InputError, Place
from topstitch.files.atomic import replacing
from topstitch.files.guard import FileChangedError, checksums_now
from topstitch.oci.digest import DIGEST
from topstitch.oci.reference import ImageReference, parse_reference

Digest = Annotated[str, Field(pattern=f"^{DIGEST.pattern}$")]


def _image_name(text: str) -> str:
    parse_reference(text, Path())
    return text


class _Record(BaseModel):
    # Keys that only another release knows are kept.
    model_config = ConfigDict(frozen=True, extra="allow", defer_build=True)


class LockedWheel(_Record):
    platform: str
    requirement: str  # As the recipe wrote it.
    filename: str
    sha256: str


class LockedHunk(_Record):
    """The Python function in which a hunk applied."""

    file: str
    hunk: str  # A hash that identifies the hunk.
    function: str  # A dotted name; empty for the top level of the module.
    # Other functions that had the same lines.
    twins: Annotated[tuple[str, ...], Field(exclude_if=not_)] = ()


class LockedBase(_Record):
    base: str  # The recipe's name for it, fully qualified.
    digest: Digest
    wheels: tuple[LockedWheel, ...] = ()
    hunks: Annotated[tuple[LockedHunk, ...], Field(exclude_if=not_)] = ()


class Publication(_Record):
    """A record of one published image: its digest, tags and base, and whether it was tested."""

    image: str
    digest: Digest
    tags: Annotated[tuple[str, ...], Field(min_length=1)]
    base: Annotated[str, AfterValidator(_image_name)]  # name:tag@digest
    tested: bool
    # The digest of the index of the base's layers, which is stored in the repository `image`.
    layer_index: Annotated[Digest | None, Field(exclude_if=not_)] = None
    # For `pin --offline`, which cannot read the image's label. None if they were not recorded.
    patched_files: Annotated[tuple[str, ...] | None, Field(exclude_if=lambda v: v is None)] = None


class Promotion(_Record):
    """A record that a published digest was promoted to a destination."""

    digest: Digest
    kind: str  # registry, bundle or daemon
    to: str  # A repository, a bundle's file name, or `docker-daemon:` and a remote host.


class Lock(_Record):
    version: Literal[1] = 1
    bases: tuple[LockedBase, ...] = ()
    published: tuple[Publication, ...] = ()  # Newest first.
    promoted: Annotated[tuple[Promotion, ...], Field(exclude_if=not_)] = ()  # Newest first.

    def base(self, reference: ImageReference) -> LockedBase | None:
        """Return the locked entry of a base, or None."""
        return next((entry for entry in self.bases if entry.base == str(reference)), None)

    def publication(self, image: str, digest: str) -> Publication | None:
        """Return the record of a digest that was published as this image, or None."""
        return next(
            (old for old in self.published if (old.image, old.digest) == (image, digest)), None
        )

    def layer_index(self, image: str, base: str) -> str | None:
        """The digest of the newest layer index published to `image` for this base.

        Falls back to the index for any other base, since bases share layers.
        """
        pins = [old for old in self.published if old.image == image and old.layer_index]
        own = [old for old in pins if old.base == base]
        return next((old.layer_index for old in own or pins), None)

    def promoted_to(self, destination: str) -> list[str]:
        """The digests promoted to a destination, newest first, once for each promotion."""
        return [each.digest for each in self.promoted if each.to == destination]

    def with_base(self, locked: LockedBase, current: list[ImageReference]) -> Self:
        """Return the lock with this base recorded, and without bases that are not in `current`."""
        entries = {entry.base: entry for entry in (*self.bases, locked)}
        kept = tuple(entries[name] for name in map(str, current) if name in entries)
        return self.model_copy(update={"bases": kept})

    def with_publication(self, publication: Publication) -> Self:
        """Return the lock with the publication recorded, merged with any of the same digest.

        It goes first in the list, unless it is already the newest for its base.
        """
        same = self.publication(publication.image, publication.digest)
        if same:
            tested = same.tested or publication.tested
            publication = same.model_copy(update={**dict(publication), "tested": tested})
        others = [old for old in self.published if old is not same]
        newest_for_base = next(
            (old for old in self.published if old.base == publication.base), None
        )
        if same is not None and same is newest_for_base:
            published = [publication if old is same else old for old in self.published]
        else:
            published = [publication, *others]
        return self.model_copy(update={"published": tuple(published)})

    def with_promotion(self, promotion: Promotion, series: Collection[str]) -> Self:
        """Return the lock with the promotion recorded.

        Nothing is added if, of the digests in `series`, it was already the last promoted there.
        """
        earlier = [digest for digest in self.promoted_to(promotion.to) if digest in series]
        if earlier[:1] == [promotion.digest]:
            return self
        return self.model_copy(update={"promoted": (promotion, *self.promoted)})

    def to_bytes(self) -> bytes:
        return (self.model_dump_json(indent=2) + "\n").encode()


def read_lock(file: Path) -> Lock:
    """Read a lock file, or return an empty lock if there is none. Raise if it is invalid."""
    if not file.exists():
        return Lock()
    remedy = "Restore it from Git, or delete it to resolve the base afresh."
    try:
        return Lock.model_validate(json.loads(file.read_bytes()))
    except json.JSONDecodeError as error:
        place = Place(file, error.lineno)
        raise InputError(f"the lock is not valid JSON: {error.msg}", remedy, place) from None
    except ValidationError as error:
        first = error.errors()[0]
        if first["loc"] == ("version",) and isinstance(first["input"], int) and first["input"] > 1:
            raise InputError(
                "a newer Topstitch wrote this lock", "Upgrade Topstitch.", Place(file)
            ) from None
        where = ".".join(map(str, first["loc"]))
        raise InputError(
            f"the lock is damaged at {where}: {first['msg']}", remedy, Place(file)
        ) from None
    except (ValueError, RecursionError):
        raise InputError("the lock is not JSON text", remedy, Place(file)) from None


def update_lock(file: Path, new_lock: Callable[[], Lock]) -> None:
    """Write the lock that `new_lock` returns, if it differs from the file.

    `new_lock` must read the file each time: it is called again after a concurrent write.
    """
    with pending_lock(file, new_lock):
        pass


@contextmanager
def pending_lock(file: Path, new_lock: Callable[[], Lock]) -> Iterator[None]:
    """Like `update_lock`, but write a temporary file before the block and rename it after."""
    as_read = checksums_now([file])
    lock = new_lock()
    if file.exists() and read_lock(file) == lock:
        yield
        return
    try:
        with replacing(file, as_read) as partial:
            partial.write_bytes(lock.to_bytes())
            yield
    except FileChangedError:
        if checksums_now([file]) == as_read:
            raise
        # Another command wrote the lock meanwhile, so its changes are read and kept.
        update_lock(file, new_lock)
