"""What was changed in a container, running or stopped. It needs no program in the image."""

import io
import posixpath
import tarfile
from collections.abc import Collection, Iterable, Iterator
from contextlib import closing, contextmanager
from enum import IntEnum
from pathlib import Path
from shutil import copyfileobj
from tempfile import NamedTemporaryFile

import docker.errors

from topstitch.engine.client import Engine, docker_errors
from topstitch.errors import InputError
from topstitch.files.changes import Write
from topstitch.files.view import Entry, Kind
from topstitch.oci.compression import CHUNK, ChunkReader

_XATTR = "SCHILY.xattr."
_TAR = ("tar", "--xattrs", "--xattrs-include=*", "--no-recursion", "-cf", "-", "-C", "/", "--")
_MOST_ARGUMENTS = 5000


class Difference(IntEnum):
    """How a path differs from the container's image. The numbers are those of Docker's API."""

    MODIFIED = 0
    ADDED = 1
    DELETED = 2


class ContainerFiles:
    """Copies files out of a container into the folder `spool`.

    A file over `largest` bytes gives only its metadata. The daemon starts a process for each path
    that it sends, so with `may_run_tar`, a running container that has GNU tar sends them all at
    once.
    """

    def __init__(
        self, engine: Engine, container: str, spool: Path, largest: int, may_run_tar: bool = False
    ):
        self._may_run_tar = may_run_tar
        self._api = engine.api
        self._spool = spool
        self._largest = largest
        with docker_errors(f"inspect the container {container}"):
            try:
                described = self._api.inspect_container(container)
            except (docker.errors.NotFound, docker.errors.NullResource):
                remedy = "`docker ps --all` lists them. One started with --rm goes when it stops."
                raise InputError(f"Docker has no container {container!r}", remedy) from None
        self._id: str = described["Id"]
        self.image_id: str = described["Image"]
        variables = (each.partition("=") for each in described["Config"].get("Env") or ())
        self.env = {name: value for name, _, value in variables}
        mounts = [each["Destination"] for each in described.get("Mounts") or ()]
        mounts += described["HostConfig"].get("Tmpfs") or ()
        self.mounts = frozenset(map(posixpath.normpath, mounts))

    def differences(self) -> dict[str, Difference]:
        """The paths in which the container differs from its image, as `docker diff` lists them.

        Folders above a change are listed too, and mounted files are not.
        """
        with docker_errors("list what changed in a container"):
            listed = self._api.diff(self._id) or ()
        return {each["Path"]: Difference(each["Kind"]) for each in listed if each["Path"] != "/"}

    def exists(self, path: str) -> bool:
        with docker_errors(f"look for {path} in a container"):
            return bool(self._api.head(self._archive_url, params={"path": path}).ok)

    def read(self, paths: Iterable[str], trees: Collection[str] = ()) -> dict[str, Write]:
        """Read the given paths, leaving out those that do not exist.

        A folder in `trees` is fetched in one request, with the wanted paths below it.
        """
        wanted, found = set(paths), dict[str, Write]()
        if self._may_run_tar and 1 < len(wanted) <= _MOST_ARGUMENTS:
            found = self._through_tar(wanted)
        for path in sorted(wanted):
            if path in found:
                continue
            with self._archive(path) as tar:
                for member in tar or ():
                    inner = posixpath.normpath(posixpath.join(posixpath.dirname(path), member.name))
                    # A hard link is asked for on its own, and then comes with its content.
                    if tar and inner in wanted and not member.islnk():
                        found[inner] = self._spooled(tar, member)
                    if path not in trees:
                        break
        return found

    def _through_tar(self, wanted: Collection[str]) -> dict[str, Write]:
        """Read the paths by running tar in the container. Empty if tar cannot be run."""
        command = [*_TAR, *(path.lstrip("/") for path in sorted(wanted))]
        with docker_errors("read files from a container"):
            try:
                process = self._api.exec_create(self._id, command, stderr=False, user="0")
                chunks = self._api.exec_start(process["Id"], stream=True)
                stream = io.BufferedReader(ChunkReader(chunks))
                with closing(chunks), tarfile.open(fileobj=stream, mode="r|") as tar:
                    members = (each for each in tar if not each.islnk())
                    sent = {f"/{each.name}": self._spooled(tar, each) for each in members}
            except (docker.errors.APIError, tarfile.TarError):
                self._may_run_tar = False
                return {}
        return {path: write for path, write in sent.items() if path in wanted}

    @property
    def _archive_url(self) -> str:
        return f"{self._api.base_url}/v{self._api.api_version}/containers/{self._id}/archive"

    @contextmanager
    def _archive(self, path: str) -> Iterator[tarfile.TarFile | None]:
        """Stream a path from the daemon as a tar. Yields None if it is absent or a socket."""
        # get_archive cannot hang up, and the container is locked until a whole folder is sent.
        url = self._archive_url
        with (
            docker_errors(f"read {path} from a container"),
            self._api.get(
                url, params={"path": path}, headers={"Accept-Encoding": "identity"}, stream=True
            ) as response,
        ):
            if response.status_code == 404:
                yield None
                return
            response.raise_for_status()
            stream = io.BufferedReader(ChunkReader(response.iter_content(1 << 16)))
            # A socket gives an empty archive.
            if not stream.peek(1).strip(b"\0"):
                yield None
                return
            with tarfile.open(fileobj=stream, mode="r|") as tar:
                yield tar

    def _spooled(self, tar: tarfile.TarFile, member: tarfile.TarInfo) -> Write:
        """Turn a tar member into a Write, saving a file's content in the spool folder."""
        entry = _entry(member)
        content = tar.extractfile(member) if member.isreg() else None
        if content is None or member.size > self._largest:
            return Write(entry)
        with NamedTemporaryFile(dir=self._spool, delete=False) as file:
            copyfileobj(content, file, CHUNK)
        return Write(entry, lambda: [Path(file.name).read_bytes()])


def _entry(member: tarfile.TarInfo) -> Entry:
    """Convert a tar member's kind, mode, owner and extended attributes to an Entry."""
    kinds = {Kind.FILE: member.isreg(), Kind.FOLDER: member.isdir(), Kind.SYMLINK: member.issym()}
    kind = next((kind for kind, is_it in kinds.items() if is_it), Kind.SPECIAL)
    xattrs = (
        (key.removeprefix(_XATTR), value)
        for key, value in sorted(member.pax_headers.items())
        if key.startswith(_XATTR) and not key.endswith("security.selinux")
    )
    mode = member.mode & 0o7777
    return Entry(kind, mode, member.uid, member.gid, member.size, member.linkname, tuple(xattrs))
