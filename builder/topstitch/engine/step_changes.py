"""Tell whether a layer really changes an image. `sed -i` rewrites a file even with no match."""

import hashlib
import io
import posixpath
import tarfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from docker.errors import APIError

from topstitch.engine.client import Engine, docker_errors
from topstitch.files.changes import WHITEOUT_PREFIX
from topstitch.oci.compression import CHUNK, ChunkReader


def changes_a_file(engine: Engine, image_id: str, layer: Path, ignored: str | None) -> bool:
    """Whether a gzip layer has any entry that differs from the image below it.

    The daemon is asked for the old files, because looking up a new file in the base would read all
    of its layers. `ignored` is a top-level folder whose removal does not count.
    """
    with docker_errors("compare a `run` step with its image"):
        container = engine.api.create_container(image_id, ["never-started"], entrypoint=[""])["Id"]
        try:
            return any(
                facts != _in_container(engine, container, path)
                for path, facts in _entries(layer, ignored)
            )
        finally:
            engine.api.remove_container(container, v=True, force=True)


def _entries(layer: Path, ignored: str | None) -> Iterator[tuple[str, object]]:
    """Yield the path and the `_facts` of each entry in a layer."""
    with tarfile.open(layer, "r|gz") as tar:
        for member in tar:
            path = posixpath.normpath(f"/{member.name}")
            if path != "/" and path.replace(WHITEOUT_PREFIX, "", 1) != ignored:
                yield path, _facts(tar, member)


def _in_container(engine: Engine, container: str, path: str) -> object:
    """The `_facts` of a path in a container, or None if the daemon cannot send it."""
    try:
        chunks, _ = engine.api.get_archive(container, path, chunk_size=1 << 14)
    except APIError:
        return None
    stream = io.BufferedReader(ChunkReader(chunks), CHUNK)
    with closing(chunks), tarfile.open(fileobj=stream, mode="r|") as tar:
        member = tar.next()
        return member and _facts(tar, member)


def _facts(tar: tarfile.TarFile, member: tarfile.TarInfo) -> object:
    """What is compared of a tar member: type, link, mode, owner, xattrs and content hash."""
    content = tar.extractfile(member) if member.isreg() else None
    digest = content and hashlib.file_digest(content, "sha256").digest()  # type: ignore[call-overload]
    xattrs = {key: text for key, text in member.pax_headers.items() if ".xattr." in key}
    attributes = member.mode & 0o7777, member.uid, member.gid, xattrs
    return member.type, member.linkname, attributes, digest
