"""A container's changed files and live output. None of it needs a program in the image."""

import io
import posixpath
import tarfile
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import IO

import docker.errors

from topstitch.errors import InputError
from topstitch.files.changes import Change, Changes, Removal, Write
from topstitch.files.view import Entry, Kind, ancestors
from topstitch.oci.compression import CHUNK, ChunkReader
from topstitch.runners.container import Container
from topstitch.runners.docker.client import Engine, docker_errors
from topstitch.runners.docker.containers import DockerContainer
from topstitch.runners.inspection import Printed

_ADDED, _DELETED = 1, 2
# Each request mounts the container's files, so a new folder with more than this comes whole.
_MANY_FILES = 30
_KINDS = {
    tarfile.REGTYPE: Kind.FILE,
    tarfile.DIRTYPE: Kind.FOLDER,
    tarfile.SYMTYPE: Kind.SYMLINK,
}


class DockerInspection:
    def __init__(self, engine: Engine, container: Container | str):
        name = container.name if isinstance(container, DockerContainer) else str(container).strip()
        self._engine = engine
        with docker_errors("inspect a container"):
            try:
                self._facts = engine.api.inspect_container(name)
            except (docker.errors.NotFound, docker.errors.NullResource):
                raise InputError(
                    f"Docker has no container {name!r}",
                    "`docker ps --all` lists them. One that ran with --rm is gone once it stops.",
                ) from None
        self._id: str = self._facts["Id"]

    @property
    def image(self) -> str:
        return str(self._facts["Image"])

    @property
    def diff_ids(self) -> Sequence[str]:
        found = self._engine.inspect_image(self.image) or {}
        return list((found.get("RootFS") or {}).get("Layers") or [])

    @cached_property
    def mounts(self) -> Sequence[str]:
        mounted = [mount["Destination"] for mount in self._facts.get("Mounts") or []]
        in_memory = (self._facts.get("HostConfig") or {}).get("Tmpfs") or {}
        return sorted(map(posixpath.normpath, {*mounted, *in_memory}))

    def changes(self, is_wanted: Callable[[str], bool]) -> Changes:
        with docker_errors("list a container's changes"):
            kinds = {each["Path"]: each["Kind"] for each in self._engine.api.diff(self._id) or []}
        mounts = set(self.mounts)
        above_mounts = {folder for mount in mounts for folder in ancestors(mount)}
        leading = above_mounts | {folder for path in kinds for folder in ancestors(path)}
        wanted = {
            path
            for path in sorted(kinds)
            if path not in leading
            and mounts.isdisjoint([path, *ancestors(path)])
            and is_wanted(path)
        }
        found: dict[str, Change] = {path: Removal() for path in wanted if kinds[path] == _DELETED}
        spool = _Spool()
        sizes = Counter(folder for path in wanted for folder in ancestors(path))
        for folder, size in sorted(sizes.items()):
            is_whole = kinds.get(folder) == _ADDED and folder not in above_mounts
            if is_whole and size > _MANY_FILES and folder not in found:
                found |= self._below(folder, wanted | sizes.keys(), spool)
        for path in sorted(wanted - found.keys()):
            found |= self._one(path, spool)
        return found

    def contents(self, paths: Iterable[str]) -> Mapping[str, bytes]:
        spool = _Spool()
        found = (each for path in paths for each in self._one(path, spool).items())
        return {path: write.data for path, write in found if write.entry.kind is Kind.FILE}

    @contextmanager
    def following(self) -> Iterator[Iterator[Printed]]:
        with docker_errors("follow a container's output"):
            frames = self._engine.api.attach(self._id, stream=True, demux=True)
        with closing(frames):
            yield _printed(frames)

    def _one(self, path: str, spool: "_Spool") -> dict[str, Write]:
        """Without its children if it is a folder, and nothing if it has gone meanwhile."""
        with self._archive(path) as tar:
            member = tar and tar.next()
            return {path: spool.keep(tar, member)} if tar and member else {}

    def _below(self, folder: str, wanted: set[str], spool: "_Spool") -> dict[str, Write]:
        found = {}
        with self._archive(folder) as tar:
            for member in tar or ():
                path = posixpath.normpath(posixpath.join(posixpath.dirname(folder), member.name))
                # A hard link holds no content here; asked for alone, it comes as a file.
                if tar and path in wanted and not member.islnk():
                    found[path] = spool.keep(tar, member)
        return found

    @contextmanager
    def _archive(self, path: str) -> Iterator[tarfile.TarFile | None]:
        api = self._engine.api
        # docker-py's `get_archive` cannot hang up early, and the daemon locks the container until
        # its answer is read.
        with (
            docker_errors(f"read {path} from a container"),
            api.get(
                f"{api.base_url}/v{api.api_version}/containers/{self._id}/archive",
                params={"path": path.encode(errors="surrogateescape")},
                headers={"Accept-Encoding": "identity"},
                stream=True,
                timeout=api.timeout,
            ) as answer,
        ):
            if answer.status_code == 404:
                yield None
                return
            answer.raise_for_status()
            stream = io.BufferedReader(ChunkReader(answer.iter_content(CHUNK)))
            with tarfile.open(fileobj=stream, mode="r|") as tar:
                yield tar


class _Spool:
    """Contents wait in one temporary file, which goes when the last of them is dropped."""

    def __init__(self) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115

    def __del__(self) -> None:
        self._file.close()

    def keep(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> Write:
        kind = _KINDS.get(member.type, Kind.SPECIAL)
        start = self._file.seek(0, io.SEEK_END)
        content = tar.extractfile(member) if kind is Kind.FILE else None
        while content and (chunk := content.read(CHUNK)):
            self._file.write(chunk)
        size = self._file.tell() - start
        entry = Entry(kind, member.mode & 0o7777, member.uid, member.gid, size, member.linkname)

        def chunks() -> Iterator[bytes]:
            for done in range(0, size, CHUNK):
                self._file.seek(start + done)
                yield self._file.read(min(CHUNK, size - done))

        return Write(entry, chunks)


def _printed(frames: Iterable[tuple[bytes | None, bytes | None]]) -> Iterator[Printed]:
    with docker_errors("follow a container's output"):
        for stdout, stderr in frames:
            yield Printed(stdout or stderr or b"", is_stderr=not stdout)
