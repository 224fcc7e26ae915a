"""The output of `docker save`, as a source of images."""

import hashlib
import json
import lzma
import posixpath
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from topstitch.errors import InputError, NotFoundError, Place
from topstitch.oci.compression import CHUNK, GZIP_MAGIC, decompressed, stored_gzip
from topstitch.oci.config import Config
from topstitch.oci.digest import DIGEST, short, verified
from topstitch.oci.manifest import (
    DOCKER_CONFIG,
    DOCKER_LAYER,
    DOCKER_MANIFEST,
    Descriptor,
    Json,
    Manifest,
)
from topstitch.oci.reference import Reference
from topstitch.progress import Progress, metered

_DAMAGE = (tarfile.TarError, EOFError, zlib.error, lzma.LZMAError)


class DockerArchive:
    """An image in an archive. Its manifest is generated, from the image's content alone."""

    origin = None

    def __init__(self, file: Path, image: Reference | None, progress: Progress):
        self._file = file
        self._image = image
        self._progress = progress

    def manifest(self, tag_or_digest: str | None) -> Manifest:
        """Return the generated manifest. Raise if a digest is asked for that it does not have."""
        if DIGEST.fullmatch(tag_or_digest or "") and tag_or_digest != self._manifest.digest:
            raise NotFoundError(f"{self._file} now holds another image")
        return self._manifest

    def blob(self, descriptor: Descriptor) -> Iterable[bytes]:
        """Return the chunks of the image's config, or of one of its layers."""
        if descriptor.digest == self._config.digest:
            return [self._config.raw]
        digests = [layer["digest"] for layer in self._manifest.fields["layers"]]
        return self.layer(digests.index(descriptor.digest), descriptor)

    def layer(self, position: int, descriptor: Descriptor) -> Iterable[bytes]:
        """Return the gzipped layer at this position, checked against its digest."""
        member = self._entry["Layers"][position]
        return verified(self._gzipped(member), descriptor.digest, f"{member} in {self._file}")

    @cached_property
    def _manifest(self) -> Manifest:
        """A Docker manifest generated from the archive's config and layers."""
        members = zip(self._entry["Layers"], self._config.diff_ids, strict=False)
        return Manifest.of(
            {
                "schemaVersion": 2,
                "mediaType": DOCKER_MANIFEST,
                "config": Descriptor.of(DOCKER_CONFIG, self._config.raw).to_json(),
                "layers": [self._describe(*member).to_json() for member in members],
            }
        )

    @cached_property
    def _config(self) -> Config:
        return Config(b"".join(self._read(self._entry["Config"])))

    @cached_property
    def _entry(self) -> Json:
        """The entry of the archive's manifest.json for the wanted image."""
        with self._reading():
            entries = [
                {
                    "Config": each["Config"],
                    "Layers": list(each["Layers"] or []),
                    "tags": each.get("RepoTags"),
                }
                for each in json.loads(b"".join(self._read("manifest.json")))
            ]
            named = {Reference.parse(tag): each for each in entries for tag in each["tags"] or []}
        if self._image is None and len(entries) == 1:
            return entries[0]
        for reference, entry in named.items():
            wanted = self._image and (self._image.name, self._image.tag or "latest")
            if (reference.name, reference.tag) == wanted:
                return entry
        raise InputError(
            f"the archive holds {', '.join(map(str, named)) or 'no tagged image'}",
            "Name one as docker-archive:FILE:REPOSITORY:TAG.",
            Place(self._file),
        )

    def _describe(self, member: str, diff_id: str) -> Descriptor:
        """Hash a layer as it is when gzipped, and return its descriptor."""
        hasher, size = hashlib.sha256(), 0
        for chunk in self._gzipped(member, f"Hashing layer {short(diff_id)}"):
            hasher.update(chunk)
            size += len(chunk)
        return Descriptor(DOCKER_LAYER, f"sha256:{hasher.hexdigest()}", size)

    def _gzipped(self, member: str, label: str | None = None) -> Iterator[bytes]:
        """Read a layer as gzip, which Docker's format and several tools require."""
        if next(self._read(member), b"").startswith(GZIP_MAGIC):
            return self._read(member, label)
        return stored_gzip(decompressed(self._read(member, label), f"{member} in {self._file}"))

    def _read(self, member: str, label: str | None = None) -> Iterator[bytes]:
        """Yield the content of one member of the archive, with progress if it has a label."""
        with self._reading(), tarfile.open(self._file) as tar:
            found = {posixpath.normpath(each.name): each for each in tar}[
                posixpath.normpath(member)
            ]
            content = tar.extractfile(found)  # It follows the links that stand for repeated layers.
            if content is None:
                raise KeyError(member)
            chunks = iter(lambda: content.read(CHUNK), b"")
            yield from metered(chunks, self._progress, label, found.size) if label else chunks

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """Turn a missing or damaged archive within the block into an error with a remedy."""
        try:
            yield
        except FileNotFoundError:
            raise NotFoundError(
                f"there is no archive {self._file}",
                "Correct the path; it is relative to the file that names it.",
            ) from None
        except (*_DAMAGE, KeyError, TypeError, ValueError) as error:
            reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise InputError(
                f"not a whole image archive: {reason.splitlines()[0]}",
                "Write it again with `docker save` (not `docker export`).",
                Place(self._file),
            ) from error
