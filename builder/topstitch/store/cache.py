"""A cache with a size limit, shared by processes. Entries appear whole or not at all."""

import errno
import logging
import os
import re
import secrets
import shutil
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

import platformdirs

from topstitch.errors import InputError, OutsideError
from topstitch.files.atomic import PARTIAL_SUFFIX
from topstitch.files.locks import locked
from topstitch.oci.digest import digest_of, hex_of

LIMIT = "TOPSTITCH_CACHE_LIMIT"
_DEFAULT_LIMIT = "10GB"
# Only folders that hold this are ever pruned, whatever TOPSTITCH_CACHE_DIR points at.
_MARKER = ".topstitch"
_LEASE_SECONDS = 3600
_CANNOT_WRITE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EACCES)
_SIZE = re.compile(r"(\d{1,15}(?:\.\d+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)

T = TypeVar("T")
Make = Callable[[Path], object]

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class CacheEntry:
    path: Path
    size: int
    used: float  # The time of last use. It is in the future while the entry is leased to a process.


def parse_size(text: str, what: str) -> int:
    """Parse a size such as 500MB or 2GiB into bytes, or raise InputError."""
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise InputError(f"{what} is {text!r}, which is not a size", "Write, say, 500MB or 2GiB.")
    power = " kmgt".index((match[2] or " ").lower())
    return int(float(match[1]) * (1024 if match[3] else 1000) ** power)


class Cache:
    """A folder of files in sections, which processes share and which is pruned to a size."""

    def __init__(self, root: Path, limit: int | None = None):
        self.root = root
        self.limit = parse_size(_DEFAULT_LIMIT, LIMIT) if limit is None else limit
        self._room = 0

    @classmethod
    def default(cls) -> Self:
        """Return the user's cache, with its folder and size limit from the environment."""
        chosen = os.environ.get("TOPSTITCH_CACHE_DIR")
        root = Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("topstitch")
        return cls(root, parse_size(os.environ.get(LIMIT) or _DEFAULT_LIMIT, LIMIT))

    def load(self, section: str, name: str, make: Make, read: Callable[[Path], T]) -> T:
        """Read an entry, making it first if needed. It may be pruned once `read` returns.

        `read` raises ValueError if the file is damaged; `make` then writes it anew.
        """
        path, started = self.root / section / name, time.monotonic()
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):
            loaded = read(_touched(path, 0))
            _log_use("hit", path, started)
            return loaded
        with self.scratch(section, name) as partial:
            # Another process may have made it while this one waited for the lock.
            with suppress(FileNotFoundError, ValueError):
                loaded = read(path)
                _log_use("hit", path, started)
                return loaded
            make(partial)
            loaded = read(partial)
            self.adopt(partial, name)
            _log_use("miss", path, started)
            return loaded

    def file(self, section: str, name: str, make: Make) -> Path:
        """The path of an entry, which `make` writes if it is absent or damaged.

        Pruning to the size limit spares it for an hour.
        """
        path, started, outcome = self.root / section / name, time.monotonic(), "hit"
        if not _is_whole(_touched(path, _LEASE_SECONDS)):
            with self.scratch(section, name) as partial:
                if not _is_whole(path):
                    make(partial)
                    _checksum_file(path).write_bytes(_checksum(partial))
                    self.adopt(_touched(partial, _LEASE_SECONDS), name)
                    outcome = "miss"
        _log_use(outcome, path, started)
        return path

    def path(self, section: str, name: str) -> Path:
        """The path of an entry that the caller writes and checks. Pruning spares it for an hour."""
        with self._write_errors():
            return _touched(self._section(section) / name, _LEASE_SECONDS)

    def keep(self, section: str, data: bytes) -> None:
        """Store bytes under their digest."""
        with self.scratch(section) as partial:
            partial.write_bytes(data)
            self.adopt(partial, hex_of(digest_of(data)))

    def kept(self, section: str, digest: str) -> bytes | None:
        """Read the bytes that `keep` stored under this digest. None if gone or damaged."""
        with suppress(OSError):
            data = _touched(self.root / section / hex_of(digest), 0).read_bytes()
            if digest_of(data) == digest:
                return data
        return None

    def has(self, section: str, name: str) -> bool:
        return os.path.exists(self.root / section / name)

    @contextmanager
    def scratch(self, section: str, name: str | None = None) -> Iterator[Path]:
        """A locked temporary path, whose file is deleted when the block ends."""
        with self._write_errors():
            partial = self._section(section) / f".{name or secrets.token_hex(8)}{PARTIAL_SUFFIX}"
            with locked(lock := partial.with_suffix(".lock"), "a cache entry"):
                try:
                    partial.unlink(missing_ok=True)
                    yield partial
                finally:
                    partial.unlink(missing_ok=True)
            # A named entry's lock file stays, since another process may be waiting on it.
            if name is None:
                lock.unlink(missing_ok=True)

    def adopt(self, scratch: Path, name: str) -> None:
        """Rename a finished scratch file into an entry, and prune the cache when that is due."""
        self._room -= scratch.stat().st_size
        scratch.replace(scratch.with_name(name))
        if self._room <= 0:
            # Set this first, or every thread that adds an entry meanwhile would prune too.
            self._room = self.limit // 100
            self.prune(self.limit)
            # Other processes add entries too, so measure again after at most 1% of the limit.
            free = self.limit - sum(entry.size for entry in self.entries())
            self._room = min(free, self.limit // 100)

    def entries(self) -> list[CacheEntry]:
        """All entries, least recently used first."""
        found = []
        for path in (path for section in self._sections() for path in section.glob("[!.]*")):
            with suppress(FileNotFoundError):
                found.append(CacheEntry(path, _size_of(path), path.lstat().st_mtime))
        return sorted(found, key=lambda entry: entry.used)

    def prune(self, limit: int, *, spare_leased: bool = True) -> list[CacheEntry]:
        """Remove what killed processes left, then the oldest entries until the rest fit."""
        self._remove_abandoned()
        entries, removed = self.entries(), []
        total = sum(entry.size for entry in entries)
        for entry in entries:
            if (limit and total <= limit) or (spare_leased and entry.used > time.time()):
                break
            _remove(entry.path)
            total -= entry.size
            removed.append(entry)
        return removed

    def _remove_abandoned(self) -> None:
        """Delete the partial entries that no running process locks."""
        from filelock import FileLock, Timeout

        for section in self._sections():
            for partial in section.glob(f".*{PARTIAL_SUFFIX}"):
                with suppress(Timeout), FileLock(partial.with_suffix(".lock"), timeout=0):
                    _delete(partial)

    def _sections(self) -> list[Path]:
        """List the cache's section folders, which a marker file identifies."""
        return [marker.parent for marker in self.root.glob(f"*/{_MARKER}")]

    def _section(self, name: str) -> Path:
        """Return a section's folder, creating and marking it if it is new."""
        folder = self.root / name
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / _MARKER).exists() and not any(folder.iterdir()):
            (folder / _MARKER).touch()
        return folder

    @contextmanager
    def _write_errors(self) -> Iterator[None]:
        """Report a failure to write to the cache as an OutsideError with a remedy."""
        try:
            yield
        except OSError as error:
            # Making an entry also reads other files, whose failures are not the cache's.
            if error.filename is None:
                own = error.errno in _CANNOT_WRITE
            else:
                file = Path(str(error.filename))
                own = file.is_relative_to(self.root) or file in self.root.parents
            if not own:
                raise
            raise OutsideError(
                f"cannot write to the cache in {self.root}: {error.strerror}",
                "Free some space, or set TOPSTITCH_CACHE_DIR to another folder.",
            ) from error


def _log_use(outcome: str, path: Path, started: float) -> None:
    """Log a use of the cache and how long it took, for `--verbose`."""
    seconds = time.monotonic() - started
    _log.debug("cache %s %s/%s in %.3f s", outcome, path.parent.name, path.name, seconds)


def _touched(path: Path, lease: int) -> Path:
    """Mark an entry as used until `lease` seconds from now, and return its path."""
    # A cache that is read-only, or another user's, still serves what it holds.
    with suppress(OSError):
        os.utime(path, (time.time(), time.time() + lease))
    return path


def _checksum_file(path: Path) -> Path:
    """Return the path of the hidden file that holds an entry's CRC-32."""
    return path.with_name(f".{path.name}.crc32")


def _checksum(path: Path) -> bytes:
    """Return a file's CRC-32, in hex."""
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return b"%08x" % checksum


def _is_whole(path: Path) -> bool:
    """Whether an entry matches its stored checksum."""
    try:
        return _checksum_file(path).read_bytes() == _checksum(path)
    except OSError:
        return False


def _size_of(path: Path) -> int:
    """Return the size in bytes of a file, or of all files below a folder."""
    size = 0 if path.is_dir() else path.lstat().st_size
    for folder, _, names in os.walk(path):
        for name in names:
            with suppress(FileNotFoundError):
                size += os.lstat(os.path.join(folder, name)).st_size
    return size


def _remove(path: Path) -> None:
    """Delete an entry, renaming it first so that a kill never leaves half a folder in use."""
    doomed = path.with_name(f".{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    with suppress(FileNotFoundError):
        _delete(path.rename(doomed))
    _checksum_file(path).unlink(missing_ok=True)


def _delete(path: Path) -> None:
    """Delete a file or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)
