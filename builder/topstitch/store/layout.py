"""An OCI image layout folder, as a source and as a destination."""

from collections.abc import Iterator
from pathlib import Path

from topstitch.errors import InputError, NotFoundError, OutsideError, Place
from topstitch.files.atomic import write_atomically
from topstitch.files.locks import locked
from topstitch.oci.compression import CHUNK
from topstitch.oci.digest import DIGEST, hex_of, short, verified
from topstitch.oci.image import Blob
from topstitch.oci.manifest import (
    LARGEST_DOCUMENT,
    OCI_INDEX,
    Descriptor,
    Json,
    Manifest,
    from_json,
    to_json,
)
from topstitch.oci.shape import MANIFEST
from topstitch.progress import SILENT, Progress, metered

REF_NAME = "org.opencontainers.image.ref.name"
LAYOUT_MARKER = to_json({"imageLayoutVersion": "1.0.0"})


class Layout:
    """An OCI layout folder, as a source and a destination of images."""

    origin = None
    blobs_at_once = 4

    def __init__(self, folder: Path, progress: Progress = SILENT):
        self.folder = folder
        self._progress = progress

    @property
    def attachments(self) -> "Layout":
        """A second layout inside this one, for what is stored beside its images.

        skopeo and crane refuse `oci:DIR` once its index has a second entry, and `umoci gc` deletes
        the blobs that the index does not lead to. So attachments cannot be in the layout itself.
        """
        return Layout(self.folder / "attestations")

    def manifest(self, tag_or_digest: str | None) -> Manifest:
        """Read a manifest by tag or digest, or the only one if neither is given."""
        if not (self.folder / "index.json").is_file():
            raise NotFoundError(
                f"{self.folder} is not an OCI layout: it has no index.json",
                "Correct the path; it is relative to the file that names it.",
            )
        digest = self._only_digest() if tag_or_digest is None else self.digest_of(tag_or_digest)
        if digest is None:
            raise NotFoundError(
                f"the layout {self.folder} holds no image {tag_or_digest}",
                f"Its tags: {', '.join(self.tags()) or 'none'}.",
            )
        if (path := self._path(digest)).is_file() and path.stat().st_size > LARGEST_DOCUMENT:
            raise OutsideError(
                f"the manifest {digest} is past the limit of {LARGEST_DOCUMENT >> 20} MiB",
                "Check that the digest is an image's, and not a layer's.",
            )
        return Manifest(b"".join(self._read(digest)))

    def blob(self, descriptor: Descriptor) -> Iterator[bytes]:
        """Yield a blob's chunks, and check its digest at the end."""
        return self._read(descriptor.digest)

    def part(self, descriptor: Descriptor, start: int, stop: int) -> bytes:
        """Read a byte range of a blob."""
        with self._existing(descriptor.digest).open("rb") as file:
            file.seek(start)
            return file.read(stop - start)

    def read_ahead(self, descriptor: Descriptor) -> None:
        """Do nothing: a local file needs no prefetching."""

    def tags(self) -> list[str]:
        return sorted(filter(None, map(_tag_of, self._index()["manifests"])))

    def digest_of(self, tag_or_digest: str) -> str | None:
        """Return the digest of a tag or manifest, or None if the layout lacks it."""
        if DIGEST.fullmatch(tag_or_digest):
            return tag_or_digest if self._path(tag_or_digest).is_file() else None
        tagged = [entry for entry in self._index()["manifests"] if _tag_of(entry) == tag_or_digest]
        return Descriptor.from_json(tagged[-1]).digest if tagged else None

    def put_blob(self, blob: Blob) -> None:
        """Write a blob into the layout, unless one of its digest and size is there."""
        digest, size = blob.descriptor.digest, blob.descriptor.size
        path = self._path(digest)
        if not (path.is_file() and path.stat().st_size == size):
            label = f"Writing {short(digest)}"
            write_atomically(path, metered(blob.chunks(), self._progress, label, size))

    def put_manifest(self, manifest: Manifest, tag: str | None = None) -> None:
        """Write a manifest into the layout, and point a tag at it if one is given."""
        write_atomically(self._path(manifest.digest), [manifest.raw])
        if tag is None:
            return
        marker = self.folder / "oci-layout"
        with locked(self.folder / ".index.lock", "the layout's index"):
            if not marker.exists():
                write_atomically(marker, [LAYOUT_MARKER])
            index = self._index()
            entry = {**manifest.descriptor.to_json(), "annotations": {REF_NAME: tag}}
            if entry not in index["manifests"]:
                others = [other for other in index["manifests"] if _tag_of(other) != tag]
                index["manifests"] = [*others, entry]
                write_atomically(self.folder / "index.json", [to_json(index)])

    def _only_digest(self) -> str:
        """The digest of the layout's default image: its only one, or else `latest`."""
        digests = {Descriptor.from_json(entry).digest for entry in self._index()["manifests"]}
        if len(digests) == 1:
            return digests.pop()
        if latest := self.digest_of("latest"):
            return latest
        raise InputError(
            f"the layout {self.folder} holds {len(digests)} images",
            f"Name one as oci:DIR:TAG. Its tags: {', '.join(self.tags()) or 'none'}.",
        )

    def _index(self) -> Json:
        """Read the layout's index.json, or return an empty index if there is none."""
        path = self.folder / "index.json"
        if not path.exists():
            return {"schemaVersion": 2, "mediaType": OCI_INDEX, "manifests": []}
        index = from_json(path.read_bytes(), str(path), MANIFEST)
        if "manifests" not in index:
            raise InputError("it is not an OCI layout's index", "Name another folder.", Place(path))
        return {**index, "manifests": index["manifests"] or []}

    def _path(self, digest: str) -> Path:
        """Return the path at which a blob is stored."""
        return self.folder / "blobs" / "sha256" / hex_of(digest)

    def _existing(self, digest: str) -> Path:
        """Return a blob's path, or raise NotFoundError if the layout lacks it."""
        path = self._path(digest)
        if not path.is_file():
            raise NotFoundError(
                f"the layout {self.folder} lacks the blob {digest}",
                "Copy the image into the layout again, with all of its layers.",
            )
        return path

    def _read(self, digest: str) -> Iterator[bytes]:
        """Yield a blob's chunks, and check its digest at the end."""
        with (path := self._existing(digest)).open("rb") as file:
            yield from verified(iter(lambda: file.read(CHUNK), b""), digest, str(path))


def _tag_of(entry: Json) -> str | None:
    """Return the tag in an index entry's annotations, or None."""
    tag: str | None = (entry.get("annotations") or {}).get(REF_NAME)
    return tag
