"""Read an image that only the Docker daemon holds."""

import json
import tempfile
import threading
from collections.abc import Iterable
from pathlib import Path

from topstitch.engine.client import Engine
from topstitch.engine.saving import saved
from topstitch.errors import NotFoundError
from topstitch.oci.digest import DIGEST, digest_of, hex_of
from topstitch.oci.manifest import Descriptor, Json, Manifest
from topstitch.oci.reference import Reference
from topstitch.progress import Progress
from topstitch.store.archive import DockerArchive
from topstitch.store.cache import Cache


class DaemonSource:
    """An `ImageSource` for an image in the Docker daemon.

    Saving an image is slow, so its manifest and config are cached, and with those cached it is
    saved only when a layer is read.
    """

    origin = None

    def __init__(self, image: Reference, cache: Cache, progress: Progress):
        self._image = image
        self._progress = progress
        self._engine = Engine()
        self._cache = cache
        self._record: Json = {}
        self._lock = threading.Lock()
        self._scratch = tempfile.TemporaryDirectory(prefix="topstitch-")

    def manifest(self, tag_or_digest: str | None) -> Manifest:
        """Return the manifest that is generated for the daemon's image, from the cache if
        possible.
        """
        if tag_or_digest and DIGEST.fullmatch(tag_or_digest):
            # Looked up by its digest, an image is still found after its tag has moved.
            self._record = self._remembered(tag_or_digest)
        else:
            self._record = self._tagged()
            self._remembered(digest_of(self._record["manifest"].encode()))
        return Manifest(self._record["manifest"].encode())

    def blob(self, descriptor: Descriptor) -> Iterable[bytes]:
        """Return the chunks of the image's config, or of a layer from the saved archive."""
        manifest = Manifest(self._record["manifest"].encode())
        digests = [layer["digest"] for layer in manifest.fields["layers"]]
        if descriptor.digest not in digests:
            return [self._record["config"].encode()]
        return self._archive(self._record["id"]).layer(digests.index(descriptor.digest), descriptor)

    def _remembered(self, digest: str) -> Json:
        """Return the cached record (ID, manifest and config) for a manifest digest.

        If there is none, cache the tagged image's record, provided that it has this digest.
        """

        def make(path: Path) -> None:
            """Write the image's record to the cache. Raise if the tag now names another image."""
            record = self._tagged()
            if digest_of(record["manifest"].encode()) != digest:
                raise NotFoundError(f"in Docker, {self._image} now names another image")
            path.write_text(json.dumps(record))

        file = self._cache.file("saved", f"manifest-{hex_of(digest)}.json", make)
        return dict(json.loads(file.read_bytes()))

    def _tagged(self) -> Json:
        """Return the record (ID, manifest and config) of the image that the tag names now."""
        found = self._engine.inspect_image(str(self._image))
        if found is None:
            raise NotFoundError(
                f"Docker has no image {self._image}", "Build, load or pull it first."
            )

        def make(path: Path) -> None:
            """Save the image, and write its ID, manifest and config to the cache."""
            archive = self._archive(found["Id"])
            manifest = archive.manifest(None)
            config = b"".join(archive.blob(Descriptor.from_json(manifest.fields["config"])))
            record = {
                "id": found["Id"],
                "manifest": manifest.raw.decode(),
                "config": config.decode(),
            }
            path.write_text(json.dumps(record))

        file = self._cache.file("saved", f"id-{hex_of(found['Id'])}.json", make)
        return dict(json.loads(file.read_bytes()))

    def _archive(self, image_id: str) -> DockerArchive:
        """Return the image as an archive, running `docker save` on first use."""
        file = Path(self._scratch.name, f"{hex_of(image_id)}.tar")
        with self._lock:
            if not file.exists():
                with file.with_suffix("").open("wb") as partial:
                    partial.writelines(saved(self._engine, image_id, self._progress))
                file.with_suffix("").rename(file)
        return DockerArchive(file, None, self._progress)
