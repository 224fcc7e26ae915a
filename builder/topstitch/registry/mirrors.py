"""Read a base from its mirrors first, and then from its own registry."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import TypeVar

from topstitch.errors import NotFoundError, OutsideError
from topstitch.oci.manifest import Descriptor, Manifest
from topstitch.oci.reference import Reference
from topstitch.progress import Progress
from topstitch.registry.repository import Repository
from topstitch.registry.settings import read_settings
from topstitch.registry.transport import Hosts

T = TypeVar("T")


class MirroredRepository:
    """An `ImageSource` that tries a repository's mirrors before the repository itself.

    The image keeps its own name, so a mirror never changes a digest.
    """

    def __init__(self, reference: Reference, progress: Progress, hosts: Hosts):
        self._own = Repository(reference, progress, hosts)
        mirrors = read_settings().mirrors_of(reference)
        self._mirrors = [Repository(mirror, progress, hosts) for mirror in mirrors]
        self._progress = progress
        self.origin = self._own.origin

    def manifest(self, tag_or_digest: str | None) -> Manifest:
        """Fetch a manifest from the first mirror that gives a valid one, or else the registry."""

        def parsed(source: Repository) -> Manifest:
            """Fetch and parse the manifest from one source, so that a malformed one raises now."""
            # A mirror may answer with a login page, and status 200.
            manifest = source.manifest(tag_or_digest)
            _ = manifest.fields
            return manifest

        return self._first(parsed)

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        """Yield a blob's chunks from the first source that starts to send it."""

        def start(source: Repository) -> Iterator[bytes]:
            """Begin the download from one source, and read a chunk so that a failure raises now."""
            chunks = source.blob(descriptor)
            return chain([next(chunks, b"")], chunks)

        yield from filter(None, self._first(start))

    def part(self, descriptor: Descriptor, start: int, stop: int) -> bytes | None:
        """Read a byte range of a blob from the first source that has it."""
        return self._first(lambda source: source.part(descriptor, start, stop))

    def read_ahead(self, descriptor: Descriptor) -> None:
        """Begin to fetch a blob from the first source, in the background."""
        [*self._mirrors, self._own][0].read_ahead(descriptor)

    def _first(self, read: Callable[[Repository], T]) -> T:
        """Call `read` on each mirror, then on the repository, and return the first success.

        A mirror that fails, other than by lacking the item, is not asked again.
        """
        for mirror in self._mirrors:
            try:
                return read(mirror)
            except OutsideError as error:
                self._progress.warn(f"passing over a mirror: {error.problems[0].message}")
                if not isinstance(error, NotFoundError):
                    self._mirrors = [each for each in self._mirrors if each is not mirror]
        return read(self._own)
